/* Usage: decode_main IMAGE_WIDTH IMAGE_HEIGHT CONFIDENCE CAPACITY (STRIDE BYTES)... < blobs
 * Prints the count, the letterbox and the last class's name, then a detection a line. Every buffer is on the
 * heap at its exact size, so that the sanitizer sees any step outside it. */
#include <stdio.h>
#include <stdlib.h>

#define M_DECLARATIONS_ONLY
#include "m_decode.c"

int main(int count, char **words)
{
    if (count != 5 + 2 * M_HEADS)
        return 2;
    const int width = atoi(words[1]), height = atoi(words[2]), capacity = atoi(words[4]);
    m_head heads[M_HEADS];
    void *blobs[M_HEADS];
    for (int head = 0; head < M_HEADS; head++) {
        const size_t bytes = (size_t)atol(words[6 + 2 * head]);
        heads[head].stride = (size_t)atol(words[5 + 2 * head]);
        heads[head].data = blobs[head] = malloc(bytes);
        if (fread(blobs[head], 1, bytes, stdin) != bytes)
            exit(2);
    }
    m_workspace *workspace = malloc(sizeof *workspace);
    m_detection *found = malloc((size_t)capacity * sizeof *found);
    const int kept = m_decode(heads, width, height, strtof(words[3], NULL), 0.45f, workspace, found, capacity);
    const m_letterbox place = m_fit(width, height);
    printf("%d %d %d %d %d ", kept, place.left, place.top, place.width, place.height);
    for (const char *letter = m_class_names[M_CLASSES - 1]; *letter; letter++)
        printf("%02x", (unsigned char)*letter);
    for (const m_detection *one = found; one - found < kept; one++) {
        printf("\n%f %f %f %f %.8f %d", one->x1, one->y1, one->x2, one->y2, one->confidence, one->class_id);
#if M_LANDMARKS
        for (int point = 0; point < M_LANDMARKS; point++)
            printf(" %f %f", one->landmarks[point][0], one->landmarks[point][1]);
#endif
    }
    for (int head = 0; head < M_HEADS; head++)
        free(blobs[head]);
    free(workspace);
    free(found);
    return 0;
}
