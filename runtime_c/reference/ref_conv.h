/* Reference convolution. A dense layer is the case with one tap. */
#ifndef ALOHAC_REF_CONV_H
#define ALOHAC_REF_CONV_H

#include "ref_window.h"

typedef struct {
    ref_axis axes[3];
    int inputs, outputs, groups;
    bool planar; /* x is [image, channel, pixel] instead of [image, pixel, channel] */
} ref_conv;

/* Weights are [output, tap, input of the group]. Computes the output pixels from `first` to before `end`. */
static inline void ref_conv_f32(const ref_conv *conv, const float *x, const float *weights, const float *bias,
                                float *y, int first, int end) {
    const int pixels = ref_pixels(conv->axes), outputs = ref_outputs(conv->axes), taps = ref_taps(conv->axes);
    const int depth = conv->inputs / conv->groups;
    const int pixel_stride = conv->planar ? 1 : conv->inputs, channel_stride = conv->planar ? pixels : 1;
    for (int at = first; at < end; at++) {
        const float *image = &x[at / outputs * pixels * conv->inputs];
        for (int o = 0; o < conv->outputs; o++) {
            const int first_input = o / (conv->outputs / conv->groups) * depth;
            float sum = bias[o];
            for (int tap = 0; tap < taps; tap++) {
                const int pixel = ref_pixel_under(conv->axes, at % outputs, tap);
                if (pixel < 0) continue;
                for (int i = 0; i < depth; i++) {
                    sum += image[pixel * pixel_stride + (first_input + i) * channel_stride] *
                           weights[(o * taps + tap) * depth + i];
                }
            }
            y[at * conv->outputs + o] = sum;
        }
    }
}

#endif
