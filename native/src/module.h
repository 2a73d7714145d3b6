/* What the files of the extension share. Each function checks its arguments, and has a twin in NumPy. */
#ifndef DETSDK_MODULE_H
#define DETSDK_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL detsdk_numpy_api
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

PyObject *shrink(PyObject *module, PyObject *arguments);
PyObject *cells_above(PyObject *module, PyObject *arguments);
PyObject *dequantised_rows(PyObject *module, PyObject *arguments);
PyObject *patches_around(PyObject *module, PyObject *arguments);
PyObject *postprocess(PyObject *module, PyObject *arguments);

/* Sets ValueError, and gives NULL. */
PyObject *refuse(const char *reason);

/* Whether `object` is an aligned, C-contiguous array of this type and rank, in the machine's byte order. */
static inline bool is_plain(PyObject *object, int type, int rank) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_Check(object) && PyArray_EquivTypenums(PyArray_TYPE(array), type) &&
           PyArray_NDIM(array) == rank && PyArray_ISCARRAY_RO(array);
}

static inline npy_intp side_of(PyObject *array, int axis) { return PyArray_DIM((PyArrayObject *)array, axis); }

static inline void *data_of(PyObject *array) { return PyArray_DATA((PyArrayObject *)array); }

#endif
