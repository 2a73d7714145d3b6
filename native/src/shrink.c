/* Bilinear resizing by a whole factor, as from 720p, 1080p or 4K to 640x360, with OpenCV's rounding.

A new pixel's centre then lies on an old pixel if the factor is odd, and midway between four if it is even. Plain C
is no faster than OpenCV at this, so it is done only where there is a SIMD form. */
#include "module.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <tmmintrin.h>

/* Two pixels of 8 bytes each are read, and 8 bytes written, which must all lie inside their rows. */
#define PIXELS_LEFT_AT_THE_END 3

__attribute__((target("ssse3"))) static void shrink_row(const uint8_t *upper, const uint8_t *lower, npy_intp ahead,
                                                        uint8_t *into, npy_intp width, npy_intp factor, bool reverse) {
    char red = reverse ? 0 : 2, blue = 2 - red, right = factor % 2 ? 0 : 3;
    __m128i channels = _mm_setr_epi8(blue, blue, 1, 1, red, red, 8 + blue, 8 + blue, 9, 9, 8 + red, 8 + red, 0, 0, 0, 0);
    __m128i side_by_side = _mm_add_epi8(channels, _mm_set1_epi16((short)(right << 8)));
    npy_intp x = 0, step = 3 * factor;
    for (; x + PIXELS_LEFT_AT_THE_END <= width; x += 2) {
        __m128i sums = _mm_set1_epi16(2);
        for (int half = 0; half < 2; half++) {
            const uint8_t *at = (half ? lower : upper) + x * step;
            /* A frame comes from main memory, and the processor's own prefetching stops at each page. */
            __builtin_prefetch(at + ahead);
            __m128i pixels = _mm_unpacklo_epi64(_mm_loadl_epi64((const __m128i *)at),
                                                _mm_loadl_epi64((const __m128i *)(at + step)));
            sums = _mm_add_epi16(sums, _mm_maddubs_epi16(_mm_shuffle_epi8(pixels, side_by_side), _mm_set1_epi8(1)));
        }
        sums = _mm_srli_epi16(sums, 2);
        _mm_storel_epi64((__m128i *)(into + 3 * x), _mm_packus_epi16(sums, sums));
    }
    for (; x < width; x++)
        for (int channel = 0; channel < 3; channel++) {
            npy_intp at = x * step + (reverse ? 2 - channel : channel);
            into[3 * x + channel] = (uint8_t)((upper[at] + upper[at + right] + lower[at] + lower[at + right] + 2) / 4);
        }
}

static bool has_packed_pixels(PyArrayObject *image) {
    return PyArray_TYPE(image) == NPY_UINT8 && PyArray_NDIM(image) == 3 && PyArray_SIZE(image) > 0 &&
           PyArray_DIM(image, 2) == 3 && PyArray_STRIDE(image, 2) == 1 && PyArray_STRIDE(image, 1) == 3;
}

/* (image, into, reverse) -> whether it could. `reverse` swaps the first and the last channel. */
PyObject *shrink(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyArrayObject *image, *into;
    int reverse;
    if (!PyArg_ParseTuple(arguments, "O!O!p", &PyArray_Type, &image, &PyArray_Type, &into, &reverse)) return NULL;
    if (!__builtin_cpu_supports("ssse3") || !has_packed_pixels(image) || !has_packed_pixels(into) ||
        !PyArray_ISWRITEABLE(into))
        Py_RETURN_FALSE;
    npy_intp height = PyArray_DIM(into, 0), width = PyArray_DIM(into, 1), factor = PyArray_DIM(image, 0) / height;
    if (factor < 2 || PyArray_DIM(image, 0) != factor * height || PyArray_DIM(image, 1) != factor * width)
        Py_RETURN_FALSE;

    npy_intp step = PyArray_STRIDE(image, 0), margin = (factor - 1) / 2;
    Py_BEGIN_ALLOW_THREADS
    for (npy_intp y = 0; y < height; y++) {
        const uint8_t *upper = PyArray_GETPTR2(image, y * factor + margin, margin);
        npy_intp ahead = y + 1 < height ? factor * step : 0;
        shrink_row(upper, factor % 2 ? upper : upper + step, ahead, PyArray_GETPTR1(into, y), width, factor, reverse);
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_TRUE;
}

#else

PyObject *shrink(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) { Py_RETURN_FALSE; }

#endif
