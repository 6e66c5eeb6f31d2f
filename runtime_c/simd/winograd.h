/* The transforms of Winograd's 3x3 convolution, for tiles of `side` by `side` results, where that is 2 or 4.
 * They evaluate polynomials at 0, at +-1 or else at +-NEAR and +-FAR, and at infinity. Sizes are constants.
 * An instruction set's header comes first. */
#ifndef ALOHAC_WINOGRAD_H
#define ALOHAC_WINOGRAD_H

#define WINOGRAD_NEAR 0.625f
#define WINOGRAD_FAR 1.5f

/* Unrolled, so that the arrays below become registers. */
#if defined(__GNUC__) && defined(__OPTIMIZE__)
#define WINOGRAD_EACH(i, count) _Pragma("GCC unroll 6") for (int i = 0; i < (count); i++)
#else
#define WINOGRAD_EACH(i, count) for (int i = 0; i < (count); i++)
#endif

ALOHAC_INLINE vf32 winograd_plus(vf32 x, float factor, vf32 y) { return vf32_fma(vf32_splat(factor), y, x); }

/* From side + 2 inputs along a line to as many points. */
ALOHAC_INLINE void winograd_spread(int side, const vf32 *x, vf32 *to, int step) {
    const float a = WINOGRAD_NEAR, b = WINOGRAD_FAR;
    if (side == 2) {
        to[0] = vf32_sub(x[2], x[0]), to[step] = vf32_add(x[2], x[1]);
        to[2 * step] = vf32_sub(x[2], x[1]), to[3 * step] = vf32_sub(x[3], x[1]);
        return;
    }
    const vf32 near_even = winograd_plus(x[4], -b * b, x[2]), near_odd = winograd_plus(x[3], -b * b, x[1]);
    const vf32 far_even = winograd_plus(x[4], -a * a, x[2]), far_odd = winograd_plus(x[3], -a * a, x[1]);
    to[0] = winograd_plus(winograd_plus(x[4], -a * a - b * b, x[2]), a * a * b * b, x[0]);
    to[step] = winograd_plus(near_even, a, near_odd), to[2 * step] = winograd_plus(near_even, -a, near_odd);
    to[3 * step] = winograd_plus(far_even, b, far_odd), to[4 * step] = winograd_plus(far_even, -b, far_odd);
    to[5 * step] = winograd_plus(winograd_plus(x[5], -a * a - b * b, x[3]), a * a * b * b, x[1]);
}

/* From side + 2 points to `side` results along a line. */
ALOHAC_INLINE void winograd_collect(int side, const vf32 *x, vf32 *to, int step) {
    const float a = WINOGRAD_NEAR, b = WINOGRAD_FAR;
    const vf32 near_even = vf32_add(x[1], x[2]), near_odd = vf32_sub(x[1], x[2]);
    if (side == 2) {
        to[0] = vf32_add(x[0], near_even), to[step] = vf32_add(near_odd, x[3]);
        return;
    }
    const vf32 far_even = vf32_add(x[3], x[4]), far_odd = vf32_sub(x[3], x[4]);
    to[0] = vf32_add(vf32_add(x[0], near_even), far_even);
    to[step] = winograd_plus(vf32_mul(vf32_splat(a), near_odd), b, far_odd);
    to[2 * step] = winograd_plus(vf32_mul(vf32_splat(a * a), near_even), b * b, far_even);
    to[3 * step] = winograd_plus(winograd_plus(x[5], a * a * a, near_odd), b * b * b, far_odd);
}

/* Transforms `count` channels of the pixels under a tile. */
ALOHAC_INLINE void winograd_input(
    int side, const float *from, int row_stride, int column_stride, int count, float *to, int point_stride) {
    const int span = side + 2;
    vf32 line[6], across[6 * 6], points[6];
    WINOGRAD_EACH(row, span) {
        WINOGRAD_EACH(i, span) line[i] = vf32_load_first(from + row * row_stride + i * column_stride, count);
        winograd_spread(side, line, across + row, span);
    }
    WINOGRAD_EACH(column, span) {
        winograd_spread(side, across + column * span, points, 1);
        WINOGRAD_EACH(i, span) vf32_store(to + (i * span + column) * point_stride, points[i]);
    }
}

/* Gives a vector of channels of a tile's results, row by row. */
ALOHAC_INLINE void winograd_output(int side, const float *from, int point_stride, vf32 *results) {
    const int span = side + 2;
    vf32 line[6], down[4 * 6];
    WINOGRAD_EACH(column, span) {
        WINOGRAD_EACH(i, span) line[i] = vf32_load(from + (i * span + column) * point_stride);
        winograd_collect(side, line, down + column, span);
    }
    WINOGRAD_EACH(row, side) winograd_collect(side, down + row * span, results + row * side, 1);
}

#endif
