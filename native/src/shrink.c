/* Bilinear resizing by a whole factor, as from 720p, 1080p or 4K to 640x360, with OpenCV's rounding.

A new pixel's centre then lies on an old pixel if the factor is odd, and midway between four if it is even. Plain C
is no faster than OpenCV at this, so it is done only where there is a SIMD form. */
#include "module.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>

/* Eight old pixels, with each channel of a pair summed: six sums in each lane. It reads 28 bytes. */
__attribute__((target("avx2"))) static inline __m256i pair_sums(const uint8_t *at, __m256i side_by_side) {
    __m128i left = _mm_loadu_si128((const __m128i *)at), right = _mm_loadu_si128((const __m128i *)(at + 12));
    __m256i pixels = _mm256_inserti128_si256(_mm256_castsi128_si256(left), right, 1);
    return _mm256_maddubs_epi16(_mm256_shuffle_epi8(pixels, side_by_side), _mm256_set1_epi8(1));
}

/* The commonest factor, eight new pixels at a time. It leaves the end of the row, and returns how many it made. */
__attribute__((target("avx2"))) static npy_intp halve_row(const uint8_t *upper, const uint8_t *lower, npy_intp ahead,
                                                          uint8_t *into, npy_intp width, bool reverse) {
    char red = reverse ? 0 : 2, blue = 2 - red;
    __m256i side_by_side = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(blue, 3 + blue, 1, 4, red, 3 + red, 6 + blue, 9 + blue, 7, 10, 6 + red, 9 + red, 0, 0, 0, 0));
    __m256i in_order = _mm256_setr_epi32(0, 1, 4, 5, 2, 3, 6, 7);
    __m256i without_gaps =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13, 0, 0, 0, 0));
    npy_intp x = 0;
    for (; x + 10 <= width; x += 8) { /* 28 bytes are written */
        /* The next two rows, one after the other: memory serves one stream faster than two. */
        const uint8_t *next = (2 * x < width ? upper + 12 * x : lower + (12 * x - 6 * width)) + ahead;
        __builtin_prefetch(next);
        __builtin_prefetch(next + 48);
        __m256i means[2];
        for (int half = 0; half < 2; half++) {
            npy_intp at = 6 * x + 24 * half;
            __m256i sums = _mm256_add_epi16(pair_sums(upper + at, side_by_side), pair_sums(lower + at, side_by_side));
            means[half] = _mm256_srli_epi16(_mm256_add_epi16(sums, _mm256_set1_epi16(2)), 2);
        }
        __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(means[0], means[1]), in_order);
        bytes = _mm256_shuffle_epi8(bytes, without_gaps);
        _mm_storeu_si128((__m128i *)(into + 3 * x), _mm256_castsi256_si128(bytes));
        _mm_storeu_si128((__m128i *)(into + 3 * x + 12), _mm256_extracti128_si256(bytes, 1));
    }
    return x;
}

/* Two pixels of 8 bytes each are read, and 8 bytes written, which must all lie inside their rows. */
#define PIXELS_LEFT_AT_THE_END 3

__attribute__((target("ssse3"))) static void shrink_row(const uint8_t *upper, const uint8_t *lower, npy_intp ahead,
                                                        uint8_t *into, npy_intp width, npy_intp factor, bool reverse) {
    char red = reverse ? 0 : 2, blue = 2 - red, right = factor % 2 ? 0 : 3;
    __m128i channels = _mm_setr_epi8(blue, blue, 1, 1, red, red, 8 + blue, 8 + blue, 9, 9, 8 + red, 8 + red, 0, 0, 0, 0);
    __m128i side_by_side = _mm_add_epi8(channels, _mm_set1_epi16((short)(right << 8)));
    npy_intp x = 0, step = 3 * factor;
    if (factor == 2 && __builtin_cpu_supports("avx2")) x = halve_row(upper, lower, ahead, into, width, reverse);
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
