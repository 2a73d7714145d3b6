#define IMPORTS_NUMPY
#include "module.h"

/* detsdk/native.py has the same number. Raise both when a function's arguments or results change. */
#define INTERFACE 1

PyObject *refuse(const char *reason) {
    PyErr_SetString(PyExc_ValueError, reason);
    return NULL;
}

static PyMethodDef functions[] = {
    {"shrink", shrink, METH_VARARGS, "See detsdk.media.pixels.resize_into."},
    {"cells_above", cells_above, METH_VARARGS, "See detsdk.backends.litert.cells."},
    {"dequantised_rows", dequantised_rows, METH_VARARGS, "See detsdk.backends.litert.cells."},
    {"patches_around", patches_around, METH_VARARGS, "See detsdk.backends.litert.cells."},
    {"postprocess", postprocess, METH_VARARGS, "See detsdk.pipeline.fused."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "detsdk_native",
    .m_doc = "Kernels that detsdk calls. They are not a public interface.",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit_detsdk_native(void) {
    import_array();
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "INTERFACE", INTERFACE) < 0) Py_CLEAR(module);
    return module;
}
