/* detsdk/pipeline/activations.py, for one prediction's values. */
#ifndef DETSDK_ACTIVATIONS_H
#define DETSDK_ACTIVATIONS_H

/* In the order of detsdk.pipeline.fused._ACTIVATIONS. */
enum { NONE, SIGMOID, LOGIT, TANH, EXP, EXP_FIFTH, SOFTMAX, SOFTMAX_AFTER_BACKGROUND, BINS, ACTIVATION_COUNT };

/* `results` has room for `count`. Gives how many there are, which is fewer for the last two kinds. */
int activate(int kind, const float *values, int count, float *results);

/* As NumPy's minimum and maximum do, these keep a NaN in `value`. */
static inline float at_most(float value, float limit) { return value > limit ? limit : value; }
static inline float at_least(float value, float limit) { return value < limit ? limit : value; }

#endif
