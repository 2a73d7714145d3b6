#include "select.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "activations.h"

#define FIRST_ROOM 64

typedef struct {
    Candidate *items;
    ptrdiff_t count, room;
} Candidates;

static bool append(Candidates *list, const Candidate *candidate) {
    if (list->count == list->room) {
        list->room = list->room ? 2 * list->room : FIRST_ROOM;
        Candidate *moved = realloc(list->items, (size_t)list->room * sizeof *moved);
        if (!moved) return false;
        list->items = moved;
    }
    list->items[list->count] = *candidate;
    list->items[list->count].order = list->count;
    list->count++;
    return true;
}

/* As NumPy's argmax: the first of equals, and a NaN before any number. */
static int best_class(const float *scores, int count) {
    int best = 0;
    for (int id = 1; id < count && !isnan(scores[best]); id++)
        if (!(scores[id] <= scores[best])) best = id;
    return best;
}

static bool add_candidates(const Head *head, const Prediction *prediction, const Selection *selection, float *scratch,
                           Candidates *list) {
    float *scores = scratch + head->parts[BOX].count;
    int count = score_classes(head, prediction, scores);
    int first = selection->every_class ? 0 : best_class(scores, count);
    int end = selection->every_class || !count ? count : first + 1;
    Candidate candidate = {.prediction = *prediction};
    bool located = false;
    for (int id = first; id < end; id++) {
        if (!(scores[id] > selection->confidence) || (selection->wanted && !selection->wanted[id])) continue;
        if (!located) locate_box(head, prediction, scratch, candidate.box);
        located = true;
        candidate.confidence = scores[id];
        candidate.class_id = id;
        if (list->count >= selection->most_candidates || !append(list, &candidate)) return false;
    }
    return true;
}

static bool add_level(const Head *head, const Level *level, const Selection *selection, float *scratch,
                      Candidates *list) {
    for (ptrdiff_t anchor = 0; anchor < level->anchors; anchor++)
        for (ptrdiff_t cell = 0; cell < level->cells; cell++) {
            Prediction prediction = {
                .prior = level->priors + anchor,
                .column = level->places[cell] % level->columns,
                .row = level->places[cell] / level->columns,
            };
            for (int output = 0; output < head->outputs; output++)
                prediction.values[output] =
                    level->values[output] + (cell * level->anchors + anchor) * head->widths[output];
            if (passes_screen(head, &prediction, selection->least) &&
                !add_candidates(head, &prediction, selection, scratch, list))
                return false;
        }
    return true;
}

static int surer_first(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    if (a->confidence != b->confidence) return a->confidence > b->confidence ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static float area(const float *box) { return (box[2] - box[0]) * (box[3] - box[1]); }

static float iou(const float *a, const float *b) {
    float width = at_most(a[2], b[2]) - at_least(a[0], b[0]), height = at_most(a[3], b[3]) - at_least(a[1], b[1]);
    float shared = at_least(width, 0) * at_least(height, 0);
    return shared / at_least(area(a) + area(b) - shared, FLT_MIN);
}

static bool is_beaten(const Candidate *candidate, const Candidate *kept, ptrdiff_t count, const Selection *selection) {
    for (const Candidate *rival = kept; rival < kept + count; rival++)
        if ((selection->agnostic || rival->class_id == candidate->class_id) &&
            iou(rival->box, candidate->box) > selection->iou)
            return true;
    return false;
}

ptrdiff_t select_detections(const Head *head, const Level *levels, ptrdiff_t level_count, const Selection *selection,
                            Candidate **found) {
    Candidates list = {0};
    float *scratch = calloc(scratch_size(head), sizeof *scratch);
    bool fits = scratch != NULL;
    for (ptrdiff_t level = 0; fits && level < level_count; level++)
        fits = add_level(head, levels + level, selection, scratch, &list);
    free(scratch);
    *found = list.items;
    if (!fits) return -1;
    if (list.count) qsort(list.items, (size_t)list.count, sizeof *list.items, surer_first);
    ptrdiff_t kept = 0;
    for (ptrdiff_t next = 0; next < list.count && kept < selection->most_detections; next++)
        if (selection->iou >= 1 || !is_beaten(list.items + next, list.items, kept, selection))
            list.items[kept++] = list.items[next];
    return kept;
}
