/* detsdk/pipeline/select.py and nms.py, for a list of candidates. */
#ifndef DETSDK_SELECT_H
#define DETSDK_SELECT_H

#include "head.h"

/* One stride's cells. */
typedef struct {
    ptrdiff_t cells, anchors, columns;
    const intptr_t *places;
    const float *values[MOST_OUTPUTS]; /* each is (cell, anchor, value) */
    const Prior *priors;
} Level;

typedef struct {
    float least; /* for passes_screen */
    float confidence, iou;
    int every_class; /* that passes, as opposed to a prediction's best */
    int agnostic;
    const uint8_t *wanted; /* by class id, or NULL for all */
    ptrdiff_t most_candidates, most_detections;
} Selection;

typedef struct {
    float box[4], confidence;
    int class_id;
    ptrdiff_t order; /* in which it was found, which settles ties */
    Prediction prediction;
} Candidate;

/* Gives the number of detections, which stand best first in `*found`, for the caller to free. Gives -1 if there
are more than `most_candidates` to choose among, or there is no memory for them. */
ptrdiff_t select_detections(const Head *head, const Level *levels, ptrdiff_t level_count, const Selection *selection,
                            Candidate **found);

#endif
