#include "activations.h"

#include <math.h>
#include <string.h>

#define LARGEST_EXPONENT 80.0f

static float elementwise(int kind, float value) {
    switch (kind) {
    case SIGMOID:
        return 1 / (1 + expf(at_most(-value, LARGEST_EXPONENT)));
    case LOGIT:
        value = at_most(at_least(value, 1e-30f), (float)(1 - 1e-7));
        return logf(value / (1 - value));
    case TANH:
        return tanhf(value);
    case EXP:
        return expf(at_most(value, LARGEST_EXPONENT / 2));
    case EXP_FIFTH:
        return expf(at_most(value / 5, LARGEST_EXPONENT / 2));
    default:
        return value;
    }
}

static void softmax(const float *logits, int count, float *weights) {
    float highest = -INFINITY, sum = 0;
    for (int i = 0; i < count; i++) highest = at_least(highest, logits[i]);
    for (int i = 0; i < count; i++) sum += weights[i] = expf(logits[i] - highest);
    for (int i = 0; i < count; i++) weights[i] /= sum;
}

static void expected_bins(const float *logits, int bins, float *distances) {
    for (int side = 0; side < 4; side++) {
        float *weights = distances + side, mean = 0; /* the room that is not yet written serves as scratch */
        softmax(logits + side * bins, bins, weights);
        for (int bin = 0; bin < bins; bin++) mean += weights[bin] * (float)bin;
        distances[side] = mean;
    }
}

int activate(int kind, const float *values, int count, float *results) {
    switch (kind) {
    case SOFTMAX:
        softmax(values, count, results);
        return count;
    case SOFTMAX_AFTER_BACKGROUND:
        if (count < 1) return 0;
        softmax(values, count, results);
        memmove(results, results + 1, (size_t)(count - 1) * sizeof *results);
        return count - 1;
    case BINS:
        if (count < 4) return 0;
        expected_bins(values, count / 4, results);
        return 4;
    default:
        for (int i = 0; i < count; i++) results[i] = elementwise(kind, values[i]);
        return count;
    }
}
