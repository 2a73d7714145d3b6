/* From the cells of a head to the arrays of Detections, in one call. */
#include "module.h"

#include <string.h>

#include "activations.h"
#include "select.h"

/* How the image lies on the canvas. */
typedef struct {
    float source[2], gain[2], offset[2];
} Letterbox;

/* Gives `object` as a plain array, which lives as long as the list `held` does. */
static PyObject *held_as(PyObject *object, int type, int rank, PyObject *held) {
    PyObject *array = is_plain(object, type, rank)
                          ? Py_NewRef(object)
                          : PyArray_FROMANY(object, type, rank, rank, NPY_ARRAY_IN_ARRAY | NPY_ARRAY_FORCECAST);
    if (!array) return NULL;
    int status = PyList_Append(held, array);
    Py_DECREF(array);
    return status < 0 ? NULL : array;
}

/* `cells` holds a pair of places and values for each output of each level. False if an exception is set. */
static bool read_level(const Head *head, PyObject *cells, Py_ssize_t index, PyObject *priors, PyObject *columns,
                       PyObject *held, Level *level) {
    level->columns = PyLong_AsSsize_t(columns);
    if (level->columns < 1 || !is_plain(priors, NPY_FLOAT32, 2) || side_of(priors, 1) * sizeof(float) != sizeof(Prior))
        return refuse("a level needs its priors and its width");
    level->priors = data_of(priors);
    level->anchors = side_of(priors, 0);
    for (int output = 0; output < head->outputs; output++) {
        PyObject *pair = PyList_GetItem(cells, index * head->outputs + output), *places, *values;
        if (!pair || !PyArg_ParseTuple(pair, "OO", &places, &values)) return false;
        if (output == 0) {
            if (!(places = held_as(places, NPY_INTP, 1, held))) return false;
            level->places = data_of(places);
            level->cells = side_of(places, 0);
        }
        if (!(values = held_as(values, NPY_FLOAT32, 2, held))) return false;
        if (side_of(values, 0) != level->cells || side_of(values, 1) != (int64_t)level->anchors * head->widths[output])
            return refuse("an output's cells do not have the shape that the head gives");
        level->values[output] = data_of(values);
    }
    return true;
}

static float to_source(float coordinate, int axis, const Letterbox *letterbox) {
    return (coordinate - letterbox->offset[axis]) * letterbox->gain[axis];
}

static PyObject *zeros_if(bool wanted, int rank, npy_intp *shape, int type) {
    return PyErr_Occurred() ? NULL : wanted ? PyArray_ZEROS(rank, shape, type, 0) : Py_NewRef(Py_None);
}

static PyObject *as_arrays(const Head *head, const Candidate *found, npy_intp count, const Letterbox *letterbox) {
    npy_intp landmarks = head->landmarks, of_boxes[] = {count, 4}, of_points[] = {count, landmarks, 2};
    bool scored = landmarks && head->parts[POINTS].count == 3 * landmarks;
    PyObject *boxes = zeros_if(true, 2, of_boxes, NPY_FLOAT32);
    PyObject *confidence = zeros_if(true, 1, &count, NPY_FLOAT32);
    PyObject *class_id = zeros_if(true, 1, &count, NPY_INTP);
    PyObject *points = zeros_if(landmarks > 0, 3, of_points, NPY_FLOAT32);
    PyObject *point_scores = zeros_if(scored, 2, of_points, NPY_FLOAT32);
    for (npy_intp i = 0; point_scores && i < count; i++) {
        float *box = (float *)data_of(boxes) + 4 * i;
        for (int side = 0; side < 4; side++)
            box[side] = at_most(at_least(to_source(found[i].box[side], side % 2, letterbox), 0),
                                letterbox->source[side % 2]);
        ((float *)data_of(confidence))[i] = found[i].confidence;
        ((npy_intp *)data_of(class_id))[i] = found[i].class_id;
        if (!landmarks) continue;
        float *coordinates = (float *)data_of(points) + 2 * landmarks * i;
        locate_points(head, &found[i].prediction, coordinates,
                      scored ? (float *)data_of(point_scores) + landmarks * i : NULL);
        for (npy_intp at = 0; at < 2 * landmarks; at++) coordinates[at] = to_source(coordinates[at], at % 2, letterbox);
    }
    /* Where one is NULL, this releases the others and passes on the exception. */
    return Py_BuildValue("NNNNN", boxes, confidence, class_id, points, point_scores);
}

/* Gives None where there are too many candidates, among which NumPy chooses faster. */
PyObject *postprocess(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *cells, *priors, *columns, *result = NULL;
    const char *packed, *wanted;
    Py_ssize_t packed_size, wanted_size, most_candidates, most_detections;
    Selection selection;
    Letterbox box;
    if (!PyArg_ParseTuple(arguments, "O!y#(O!O!)(ffffff)fffppz#nn", &PyList_Type, &cells, &packed, &packed_size,
                          &PyTuple_Type, &priors, &PyTuple_Type, &columns, box.source, box.source + 1, box.gain,
                          box.gain + 1, box.offset, box.offset + 1, &selection.least, &selection.confidence,
                          &selection.iou, &selection.every_class, &selection.agnostic, &wanted, &wanted_size,
                          &most_candidates, &most_detections))
        return NULL;
    Head head;
    if (packed_size != sizeof head) return refuse("the head is packed for another version");
    memcpy(&head, packed, sizeof head);
    Py_ssize_t level_count = PyTuple_Size(priors);
    if (!is_sound(&head) || PyTuple_Size(columns) != level_count || PyList_Size(cells) != level_count * head.outputs ||
        (wanted && wanted_size < head.parts[CLASSES].count))
        return refuse("the head does not agree with itself, or with its outputs");
    selection.wanted = (const uint8_t *)wanted;
    selection.most_candidates = most_candidates;
    selection.most_detections = most_detections;

    Level *levels = calloc((size_t)level_count + 1, sizeof *levels);
    PyObject *held = levels ? PyList_New(0) : PyErr_NoMemory();
    bool ready = held != NULL;
    for (Py_ssize_t i = 0; ready && i < level_count; i++)
        ready = read_level(&head, cells, i, PyTuple_GetItem(priors, i), PyTuple_GetItem(columns, i), held, levels + i);
    if (ready) {
        Candidate *found;
        ptrdiff_t count;
        Py_BEGIN_ALLOW_THREADS
        count = select_detections(&head, levels, level_count, &selection, &found);
        Py_END_ALLOW_THREADS
        result = count < 0 ? Py_NewRef(Py_None) : as_arrays(&head, found, count, &box);
        free(found);
    }
    Py_XDECREF(held);
    free(levels);
    return result;
}
