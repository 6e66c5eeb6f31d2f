/* Reference softmax of each row. */
#ifndef ALOHAC_REF_SOFTMAX_H
#define ALOHAC_REF_SOFTMAX_H

#include "alohac.h"

static inline void ref_softmax_f32(const float *x, float *y, int rows, int length) {
    for (int row = 0; row < rows; row++, x += length, y += length) {
        float largest = x[0];
        double sum = 0.0;
        for (int i = 1; i < length; i++) largest = x[i] > largest ? x[i] : largest;
        for (int i = 0; i < length; i++) sum += y[i] = expf(x[i] - largest);
        for (int i = 0; i < length; i++) y[i] /= (float)sum;
    }
}

#endif
