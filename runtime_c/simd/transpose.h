/* Transposes four by four floats, in the vectors of SSE or NEON where gcc or clang has them. */
#ifndef ALOHAC_TRANSPOSE_H
#define ALOHAC_TRANSPOSE_H

#include "alohac.h"

#if defined(__GNUC__) && (defined(__SSE2__) || defined(__ARM_NEON))

typedef float square_row __attribute__((vector_size(16), aligned(4), may_alias));

#ifdef __clang__
#define SQUARE_PICK __builtin_shufflevector
#else
typedef int32_t square_lanes __attribute__((vector_size(16)));
#define SQUARE_PICK(a, b, ...) __builtin_shuffle(a, b, (square_lanes){__VA_ARGS__})
#endif

ALOHAC_INLINE void transpose_square(float *to, ptrdiff_t to_stride, const float *from, ptrdiff_t from_stride) {
    const square_row a = *(const square_row *)from, b = *(const square_row *)(from + from_stride);
    const square_row c = *(const square_row *)(from + 2 * from_stride), d = *(const square_row *)(from + 3 * from_stride);
    const square_row ab_low = SQUARE_PICK(a, b, 0, 4, 1, 5), ab_high = SQUARE_PICK(a, b, 2, 6, 3, 7);
    const square_row cd_low = SQUARE_PICK(c, d, 0, 4, 1, 5), cd_high = SQUARE_PICK(c, d, 2, 6, 3, 7);
    *(square_row *)to = SQUARE_PICK(ab_low, cd_low, 0, 1, 4, 5);
    *(square_row *)(to + to_stride) = SQUARE_PICK(ab_low, cd_low, 2, 3, 6, 7);
    *(square_row *)(to + 2 * to_stride) = SQUARE_PICK(ab_high, cd_high, 0, 1, 4, 5);
    *(square_row *)(to + 3 * to_stride) = SQUARE_PICK(ab_high, cd_high, 2, 3, 6, 7);
}

#else

ALOHAC_INLINE void transpose_square(float *to, ptrdiff_t to_stride, const float *from, ptrdiff_t from_stride) {
    for (int row = 0; row < 4; row++) {
        for (int column = 0; column < 4; column++) to[row * to_stride + column] = from[column * from_stride + row];
    }
}

#endif
#endif
