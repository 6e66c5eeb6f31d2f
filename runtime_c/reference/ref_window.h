/* The geometry that the reference convolution and pools share. */
#ifndef ALOHAC_REF_WINDOW_H
#define ALOHAC_REF_WINDOW_H

#include "alohac.h"

/* A window's travel along one axis. Windows have three axes; an unused one is {1, 1, 1, 1, 1, 0}. */
typedef struct {
    int size, outputs, taps, stride, dilation, before;
} ref_axis;

static inline int ref_pixels(const ref_axis axes[3]) { return axes[0].size * axes[1].size * axes[2].size; }
static inline int ref_outputs(const ref_axis axes[3]) { return axes[0].outputs * axes[1].outputs * axes[2].outputs; }
static inline int ref_taps(const ref_axis axes[3]) { return axes[0].taps * axes[1].taps * axes[2].taps; }

/* The input pixel under `tap` of the window at `output`, or -1 in the padding. All three count row-major. */
static inline int ref_pixel_under(const ref_axis axes[3], int output, int tap) {
    int pixel = 0, stride = 1;
    for (int index = 2; index >= 0; index--) {
        const ref_axis *axis = &axes[index];
        const int at = output % axis->outputs * axis->stride + tap % axis->taps * axis->dilation - axis->before;
        if (at < 0 || at >= axis->size) return -1;
        pixel += at * stride;
        stride *= axis->size;
        output /= axis->outputs;
        tap /= axis->taps;
    }
    return pixel;
}

#endif
