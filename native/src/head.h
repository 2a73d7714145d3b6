/* A spec's head, as detsdk/pipeline/fused.py lays it out. It holds no formula of its own. */
#ifndef DETSDK_HEAD_H
#define DETSDK_HEAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MOST_STEPS 32
#define MOST_OUTPUTS 8 /* of a stride */

enum { BOX, OBJECTNESS, CLASSES, POINTS, ROLE_COUNT };

typedef struct {
    int32_t output, start, count; /* a part of no values is absent */
    int32_t first_activation, last_activation;
} Part;

/* A box code or a point code for one axis. Its registers are these, and then the result of each step. */
enum { FIRST_VALUE, SECOND_VALUE, CORNER, STRIDE, ANCHOR, CANVAS, SPREAD, GIVEN_REGISTERS };
enum { CONSTANT, ADD, MULTIPLY };
typedef struct {
    int32_t results[2], length;
    struct {
        int32_t operation, left, right;
        float constant;
    } steps[MOST_STEPS];
} Formula;

typedef struct {
    int32_t outputs, widths[MOST_OUTPUTS];
    Part parts[ROLE_COUNT];
    int32_t landmarks;
    float score_powers[2];
    Formula box_code, point_code;
} Head;

/* A row of detsdk.pipeline.decode.prior_tables. */
typedef struct {
    float unused[2], stride, anchor[2], canvas[2], spread[2];
} Prior;

/* One anchor of one cell. */
typedef struct {
    const float *values[MOST_OUTPUTS];
    const Prior *prior;
    ptrdiff_t column, row;
} Prediction;

/* Whether every index in it is in range. The other functions rely on that. */
bool is_sound(const Head *head);

/* How many floats `scratch` and `scores` must have room for. */
size_t scratch_size(const Head *head);

/* Whether the objectness, or without one some class, is not below `least` as it is stored. */
bool passes_screen(const Head *head, const Prediction *prediction, float least);

/* Gives the number of classes. */
int score_classes(const Head *head, const Prediction *prediction, float *scores);

/* Left, top, right and bottom, on the canvas. */
void locate_box(const Head *head, const Prediction *prediction, float *scratch, float box[4]);

/* `scores` is NULL unless a landmark has three values. */
void locate_points(const Head *head, const Prediction *prediction, float *points, float *scores);

#endif
