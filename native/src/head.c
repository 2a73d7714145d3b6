#include "head.h"

#include <math.h>

#include "activations.h"

static bool is_below(int32_t index, int32_t limit) { return 0 <= index && index < limit; }

static bool is_sound_formula(const Formula *formula) {
    if (!is_below(formula->length, MOST_STEPS + 1)) return false;
    for (int i = 0; i < formula->length; i++)
        if (!is_below(formula->steps[i].left, GIVEN_REGISTERS + i) ||
            !is_below(formula->steps[i].right, GIVEN_REGISTERS + i))
            return false;
    return is_below(formula->results[0], GIVEN_REGISTERS + formula->length) &&
           is_below(formula->results[1], GIVEN_REGISTERS + formula->length);
}

bool is_sound(const Head *head) {
    if (head->outputs < 1 || head->outputs > MOST_OUTPUTS) return false;
    for (const Part *part = head->parts; part < head->parts + ROLE_COUNT; part++)
        if (!is_below(part->output, head->outputs) || part->start < 0 || part->count < 0 ||
            (int64_t)part->start + part->count > head->widths[part->output] ||
            !is_below(part->first_activation, ACTIVATION_COUNT) || !is_below(part->last_activation, ACTIVATION_COUNT))
            return false;
    int64_t points = head->parts[POINTS].count, landmarks = head->landmarks;
    return head->parts[BOX].count >= 4 && head->parts[CLASSES].count >= 1 &&
           (points == 2 * landmarks || points == 3 * landmarks) && is_sound_formula(&head->box_code) &&
           is_sound_formula(&head->point_code);
}

size_t scratch_size(const Head *head) { return (size_t)head->parts[BOX].count + (size_t)head->parts[CLASSES].count; }

static const float *stored(const Part *part, const Prediction *prediction) {
    return prediction->values[part->output] + part->start;
}

static void evaluate(const Formula *formula, const Prediction *at, int axis, float first, float second, float *results) {
    const Prior *prior = at->prior;
    float registers[GIVEN_REGISTERS + MOST_STEPS] = {
        [FIRST_VALUE] = first,
        [SECOND_VALUE] = second,
        [CORNER] = (float)(axis ? at->row : at->column) * prior->stride,
        [STRIDE] = prior->stride,
        [ANCHOR] = prior->anchor[axis],
        [CANVAS] = prior->canvas[axis],
        [SPREAD] = prior->spread[axis],
    };
    for (int i = 0; i < formula->length; i++) {
        float left = registers[formula->steps[i].left], right = registers[formula->steps[i].right];
        int operation = formula->steps[i].operation;
        registers[GIVEN_REGISTERS + i] = operation == ADD        ? left + right
                                         : operation == MULTIPLY ? left * right
                                                                 : formula->steps[i].constant;
    }
    for (int i = 0; i < 2; i++) results[i] = registers[formula->results[i]];
}

bool passes_screen(const Head *head, const Prediction *prediction, float least) {
    const Part *part = &head->parts[head->parts[OBJECTNESS].count ? OBJECTNESS : CLASSES];
    const float *values = stored(part, prediction);
    for (int i = 0; i < part->count; i++)
        if (!(values[i] < least)) return true;
    return false;
}

static float raised(float score, float power) { return power == 1 ? score : powf(score, power); }

int score_classes(const Head *head, const Prediction *prediction, float *scores) {
    const Part *classes = &head->parts[CLASSES], *part = &head->parts[OBJECTNESS];
    int count = activate(classes->first_activation, stored(classes, prediction), classes->count, scores);
    if (part->count) {
        float objectness = 0;
        activate(part->first_activation, stored(part, prediction), 1, &objectness);
        objectness = raised(objectness, head->score_powers[0]);
        for (int id = 0; id < count; id++) scores[id] = objectness * raised(scores[id], head->score_powers[1]);
    }
    return count;
}

void locate_box(const Head *head, const Prediction *prediction, float *scratch, float box[4]) {
    const Part *part = &head->parts[BOX];
    activate(part->first_activation, stored(part, prediction), part->count, scratch);
    if (part->last_activation != part->first_activation)
        activate(part->last_activation, stored(part, prediction) + 2, 2, scratch + 2);
    for (int axis = 0; axis < 2; axis++) {
        float centre_and_size[2];
        evaluate(&head->box_code, prediction, axis, scratch[axis], scratch[2 + axis], centre_and_size);
        box[axis] = centre_and_size[0] - centre_and_size[1] / 2;
        box[2 + axis] = centre_and_size[0] + centre_and_size[1] / 2;
    }
}

void locate_points(const Head *head, const Prediction *prediction, float *points, float *scores) {
    const Part *part = &head->parts[POINTS];
    const float *values = stored(part, prediction);
    for (int point = 0; point < head->landmarks; point++, values += scores ? 3 : 2) {
        float activated[2] = {0}, results[2];
        activate(part->first_activation, values, 2, activated);
        for (int axis = 0; axis < 2; axis++) {
            evaluate(&head->point_code, prediction, axis, activated[axis], 0, results);
            points[2 * point + axis] = results[0];
        }
        if (scores) activate(part->last_activation, values + 2, 1, scores + point);
    }
}
