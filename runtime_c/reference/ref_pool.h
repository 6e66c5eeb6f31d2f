/* Reference pooling of x [image, pixel, channel], for the output pixels from `first` to before `end`. */
#ifndef ALOHAC_REF_POOL_H
#define ALOHAC_REF_POOL_H

#include "ref_window.h"

/* With `divisors`, one for each output pixel of an image, it takes means; with NULL, maxima. */
static inline void ref_pool_f32(const ref_axis axes[3], int channels, const float *divisors, const float *x,
                                float *y, int first, int end) {
    const int outputs = ref_outputs(axes);
    for (int at = first; at < end; at++) {
        const float *image = &x[at / outputs * ref_pixels(axes) * channels];
        for (int c = 0; c < channels; c++) {
            float result = divisors ? 0.0f : -INFINITY;
            for (int tap = 0; tap < ref_taps(axes); tap++) {
                const int pixel = ref_pixel_under(axes, at % outputs, tap);
                if (pixel < 0) continue;
                const float value = image[pixel * channels + c];
                result = divisors ? result + value : value > result ? value : result;
            }
            y[at * channels + c] = divisors ? result / divisors[at % outputs] : result;
        }
    }
}

#endif
