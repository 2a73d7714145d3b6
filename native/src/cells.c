/* Finds and copies cells of int8 maps, whose axes are batch, row, column and channel. */
#include "module.h"

#include <string.h>

#define BLOCK 256

static bool is_map(PyObject *object) { return is_plain(object, NPY_INT8, 4) && side_of(object, 3) > 0; }

static npy_intp cell_count(PyObject *map) { return side_of(map, 0) * side_of(map, 1) * side_of(map, 2); }

static bool are_cells_of(PyObject *places, PyObject *map) {
    if (!is_map(map) || !is_plain(places, NPY_INTP, 1)) return false;
    const npy_intp *place = data_of(places);
    for (npy_intp i = 0; i < side_of(places, 0); i++)
        if (place[i] < 0 || place[i] >= cell_count(map)) return false;
    return true;
}

static bool any_above(const int8_t *block, int8_t cutoff) {
    int8_t any = 0;
    for (int i = 0; i < BLOCK; i++) any |= block[i] > cutoff;
    return any;
}

/* (map, cutoff) -> the cells in which some channel is above it. */
PyObject *cells_above(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *map;
    int cutoff;
    if (!PyArg_ParseTuple(arguments, "Oi", &map, &cutoff)) return NULL;
    if (!is_map(map)) return refuse("cells_above takes an int8 map");
    const int8_t *values = data_of(map);
    npy_intp depth = side_of(map, 3), size = cutoff < INT8_MAX ? cell_count(map) * depth : 0, count = 0;
    npy_intp *found = malloc((size_t)(cell_count(map) + 1) * sizeof *found);
    if (!found) return PyErr_NoMemory();
    for (npy_intp at = 0; at < size;) {
        npy_intp end = at + BLOCK < size ? at + BLOCK : size;
        if (end - at == BLOCK && cutoff >= INT8_MIN && !any_above(values + at, (int8_t)cutoff)) at = end;
        while (at < end && values[at] <= cutoff) at++;
        if (at < end) {
            found[count] = at / depth;
            at = (found[count++] + 1) * depth;
        }
    }
    PyObject *places = PyArray_SimpleNew(1, &count, NPY_INTP);
    if (places) memcpy(data_of(places), found, (size_t)count * sizeof *found);
    free(found);
    return places;
}

/* (map, places, scale, zero) -> a float32 row for each place. */
PyObject *dequantised_rows(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *map, *places;
    float scale, zero;
    if (!PyArg_ParseTuple(arguments, "OOff", &map, &places, &scale, &zero)) return NULL;
    if (!are_cells_of(places, map)) return refuse("dequantised_rows takes an int8 map and cells of it");
    npy_intp count = side_of(places, 0), depth = side_of(map, 3);
    PyObject *rows = PyArray_SimpleNew(2, ((npy_intp[]){count, depth}), NPY_FLOAT32);
    if (!rows) return NULL;
    const npy_intp *place = data_of(places);
    float *row = data_of(rows);
    for (npy_intp i = 0; i < count; i++, row += depth) {
        const int8_t *cell = (int8_t *)data_of(map) + place[i] * depth;
        for (npy_intp channel = 0; channel < depth; channel++) row[channel] = (cell[channel] - zero) * scale;
    }
    return rows;
}

static npy_intp patch_start(npy_intp centre, npy_intp side, npy_intp extent) {
    npy_intp start = centre - side / 2;
    return start < 0 ? 0 : start > extent - side ? extent - side : start;
}

/* (map, places, side, batch) -> square patches, in whole batches, and where each place is among their cells. */
PyObject *patches_around(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *map, *places;
    Py_ssize_t side, batch;
    if (!PyArg_ParseTuple(arguments, "OOnn", &map, &places, &side, &batch)) return NULL;
    if (!are_cells_of(places, map) || side_of(map, 0) != 1)
        return refuse("patches_around takes one int8 map and cells of it");
    npy_intp count = side_of(places, 0), height = side_of(map, 1), width = side_of(map, 2), depth = side_of(map, 3);
    if (side < 1 || side > height || side > width || batch < 1) return refuse("the patches do not fit the map");

    npy_intp shape[] = {count / batch + (count % batch > 0), batch, side, side, depth};
    PyObject *patches = PyArray_ZEROS(5, shape, NPY_INT8, 0);
    PyObject *centres = patches ? PyArray_SimpleNew(1, &count, NPY_INTP) : NULL;
    if (!centres) {
        Py_XDECREF(patches);
        return NULL;
    }
    const npy_intp *place = data_of(places);
    npy_intp *centre = data_of(centres);
    int8_t *written = data_of(patches);
    for (npy_intp i = 0; i < count; i++) {
        npy_intp y = place[i] / width, x = place[i] % width;
        npy_intp top = patch_start(y, side, height), left = patch_start(x, side, width);
        for (npy_intp row = top; row < top + side; row++, written += side * depth)
            memcpy(written, (int8_t *)data_of(map) + (row * width + left) * depth, (size_t)(side * depth));
        centre[i] = (i * side + y - top) * side + x - left;
    }
    return Py_BuildValue("NN", patches, centres);
}
