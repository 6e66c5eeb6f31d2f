/* Reference convolution. A dense layer is the case with one tap. */
#ifndef ALOHAC_REF_CONV_H
#define ALOHAC_REF_CONV_H

#include "ref_window.h"

typedef struct {
    ref_axis axes[3];
    int inputs, outputs, groups;
    bool planar; /* x is [image, channel, pixel] instead of [image, pixel, channel] */
    int zero_point;
} ref_conv;

/* Defines a convolution for one set of types. Integer sums are unsigned, so that they wrap.
 * Weights are [output, tap, input of the group]. It computes the output pixels from `first` to before `end`. */
#define REF_DEFINE_CONV(name, x_type, weight_type, y_type, sum_type)                                              \
    static void name(const ref_conv *conv, const x_type *x, const weight_type *weights, const y_type *bias,       \
                     y_type *y, int first, int end) {                                                             \
        const int pixels = ref_pixels(conv->axes), outputs = ref_outputs(conv->axes);                             \
        const int taps = ref_taps(conv->axes), depth = conv->inputs / conv->groups;                               \
        const int pixel_stride = conv->planar ? 1 : conv->inputs, channel_stride = conv->planar ? pixels : 1;     \
        for (int at = first; at < end; at++) {                                                                    \
            const x_type *image = &x[at / outputs * pixels * conv->inputs];                                       \
            for (int o = 0; o < conv->outputs; o++) {                                                             \
                const int first_input = o / (conv->outputs / conv->groups) * depth;                               \
                sum_type sum = (sum_type)bias[o];                                                                 \
                for (int tap = 0; tap < taps; tap++) {                                                            \
                    const int pixel = ref_pixel_under(conv->axes, at % outputs, tap);                             \
                    for (int i = 0; pixel >= 0 && i < depth; i++) {                                               \
                        const x_type value = image[pixel * pixel_stride + (first_input + i) * channel_stride];    \
                        sum += (sum_type)(value - conv->zero_point) * (sum_type)weights[(o * taps + tap) * depth + i]; \
                    }                                                                                             \
                }                                                                                                 \
                y[at * conv->outputs + o] = (y_type)sum;                                                          \
            }                                                                                                     \
        }                                                                                                         \
    }

#endif
