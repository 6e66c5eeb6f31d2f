/* Fixed-point layers on tensors [channel, row, column], with which the platforms' emulators compute. */
#ifndef ALOHAC_REF_PLANES_H
#define ALOHAC_REF_PLANES_H

#include <stdlib.h>

#include "ref_window.h"

typedef enum { REF_FLOOR, REF_HALF_UP, REF_HALF_EVEN } ref_rounding;

static inline int64_t ref_shifted(int64_t sum, int shift, ref_rounding rounding) {
    if (!shift || rounding == REF_FLOOR) return sum >> shift;
    const int64_t half = (int64_t)1 << (shift - 1);
    return (sum + half - (rounding == REF_HALF_EVEN && !(sum >> shift & 1))) >> shift;
}

static inline int64_t ref_clamped(int64_t x, int64_t low, int64_t high) { return x < low ? low : x > high ? high : x; }
static inline int64_t ref_highest(int bits) { return ((int64_t)1 << (bits - 1)) - 1; }

/* Signed integers of 1, 2 or 4 bytes. */
static inline int32_t ref_read(const void *array, size_t index, int bytes) {
    if (bytes == 4) return ((const int32_t *)array)[index];
    return bytes == 1 ? ((const int8_t *)array)[index] : ((const int16_t *)array)[index];
}

static inline void ref_write(void *array, size_t index, int bytes, int64_t value) {
    if (bytes == 1) ((int8_t *)array)[index] = (int8_t)value;
    else if (bytes == 2) ((int16_t *)array)[index] = (int16_t)value;
    else ((int32_t *)array)[index] = (int32_t)value;
}

/* A copy in 16 bits, which the caller frees. */
static inline int16_t *ref_widened(const void *array, size_t count, int bytes) {
    int16_t *wide = malloc(count * sizeof *wide);
    for (size_t i = 0; wide && i < count; i++) wide[i] = (int16_t)ref_read(array, i, bytes);
    return wide;
}

/* Adds the products of one input plane and one kernel to a plane of sums. */
static inline void ref_add_plane(ref_axis down, ref_axis across, const int16_t *plane, const int16_t *kernel,
                                 int64_t *sums) {
    for (int tap = 0; tap < down.taps * across.taps; tap++) {
        const int top = tap / across.taps - down.before, left = tap % across.taps - across.before;
        const int first = left < 0 ? (across.stride - 1 - left) / across.stride : 0;
        const int inside = (across.size - left + across.stride - 1) / across.stride;
        const int end = inside < across.outputs ? inside : across.outputs, weight = kernel[tap];
        for (int row = 0; weight && row < down.outputs; row++) {
            const int y = row * down.stride + top;
            if (y < 0 || y >= down.size) continue;
            int64_t *to = &sums[row * across.outputs];
            const int16_t *from = &plane[y * across.size];
            for (int column = first; column < end; column++) to[column] += weight * from[column * across.stride + left];
        }
    }
}

typedef struct {
    ref_axis down, across;
    int inputs, outputs, groups;
    int x_bytes, weight_bytes, bias_bytes, y_bytes;
    int bias_shift, shift, sum_bits;
    ref_rounding rounding;
    int32_t low, high;
} ref_fixed_conv;

static inline size_t ref_fixed_inputs(const ref_fixed_conv *c) {
    return (size_t)c->inputs * c->down.size * c->across.size;
}
static inline size_t ref_fixed_pixels(const ref_fixed_conv *c) { return (size_t)c->down.outputs * c->across.outputs; }
static inline size_t ref_fixed_depth(const ref_fixed_conv *c) {
    return (size_t)c->inputs / c->groups * c->down.taps * c->across.taps;
}

/* Weights are [output, input of the group, tap]. Returns what went wrong, or NULL. */
static inline const char *ref_fixed_convolve(const ref_fixed_conv *c, const void *x, const void *weights,
                                             const void *bias, void *y) {
    const size_t pixels = ref_fixed_pixels(c), depth = ref_fixed_depth(c), plane = ref_fixed_inputs(c) / c->inputs;
    const int per_group = c->inputs / c->groups;
    int16_t *planes = ref_widened(x, ref_fixed_inputs(c), c->x_bytes);
    int16_t *kernels = ref_widened(weights, c->outputs * depth, c->weight_bytes);
    int64_t *sums = malloc(pixels * sizeof *sums);
    const char *problem = planes && kernels && sums ? NULL : "the host is out of memory";
    for (int o = 0; !problem && o < c->outputs; o++) {
        const int16_t *group = &planes[o / (c->outputs / c->groups) * per_group * plane];
        for (size_t at = 0; at < pixels; at++)
            sums[at] = ref_read(bias, o, c->bias_bytes) * ((int64_t)1 << c->bias_shift);
        for (int i = 0; i < per_group; i++) {
            ref_add_plane(c->down, c->across, &group[i * plane], &kernels[o * depth + i * (depth / per_group)], sums);
        }
        for (size_t at = 0; at < pixels; at++) {
            if (llabs(sums[at]) > ref_highest(c->sum_bits)) problem = "a sum overflows the accumulator";
            ref_write(y, o * pixels + at, c->y_bytes,
                      ref_clamped(ref_shifted(sums[at], c->shift, c->rounding), c->low, c->high));
        }
    }
    free(planes), free(kernels), free(sums);
    return problem;
}

/* The maximum of each window, in which padding counts as `padding`. */
static inline void ref_max_planes(ref_axis down, ref_axis across, int channels, int bytes, int32_t padding,
                                  const void *x, void *y) {
    const ref_axis axes[3] = {{1, 1, 1, 1, 1, 0}, down, across};
    const int outputs = ref_outputs(axes);
    for (int at = 0; at < channels * outputs; at++) {
        int32_t largest = INT32_MIN;
        for (int tap = 0; tap < ref_taps(axes); tap++) {
            const int pixel = ref_pixel_under(axes, at % outputs, tap);
            const int32_t value = pixel < 0 ? padding : ref_read(x, at / outputs * ref_pixels(axes) + pixel, bytes);
            largest = value > largest ? value : largest;
        }
        ref_write(y, at, bytes, largest);
    }
}

#endif
