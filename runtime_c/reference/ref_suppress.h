/* Non-maximum suppression. A box is its low corner and then its high one. */
#ifndef ALOHAC_REF_SUPPRESS_H
#define ALOHAC_REF_SUPPRESS_H

#include "alohac.h"

ALOHAC_INLINE bool ref_outranks(const float *scores, int32_t a, int32_t b) {
    return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
}

/* Sinks `box` from the place `at` of a heap whose root has the best score. */
static inline void ref_sink(const float *scores, int32_t *heap, int size, int at, int32_t box) {
    for (int child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && ref_outranks(scores, heap[child + 1], heap[child]);
        if (ref_outranks(scores, box, heap[child])) break;
        heap[at] = heap[child];
    }
    heap[at] = box;
}

ALOHAC_INLINE float ref_shared_side(float low, float high, float other_low, float other_high) {
    return (other_high < high ? other_high : high) - (other_low > low ? other_low : low);
}

/* Whether `box` overlaps one of `count` others too much. Each of their five columns is `stride` long. */
static inline bool ref_overlaps(const float *box, float area, const float *others, int stride, int count, float overlap) {
    enum { BLOCK = 8 }; /* without a branch, so that compilers use vectors */
    for (int first = 0; first < count; first += BLOCK) {
        int found = 0;
        for (int k = 0; k < BLOCK; k++) {
            const float *other = others + first + k;
            const float height = ref_shared_side(box[0], box[2], other[0], other[2 * stride]);
            const float width = ref_shared_side(box[1], box[3], other[stride], other[3 * stride]);
            const float shared = height * width;
            found |= (height > 0) & (width > 0) & (shared / (area + other[4 * stride] - shared) > overlap);
        }
        if (found) return true;
    }
    return false;
}

/* Writes the boxes that one class keeps to every third element of `kept`, and returns how many they are.
 * `heap` has room for `count` indices, and `others` for five columns of `stride`, a multiple of 8 from `limit` up. */
static inline int ref_suppress(const float *boxes, const float *scores, int count, int limit, float overlap,
                               float threshold, int32_t *heap, float *others, int stride, int64_t *kept) {
    int size = 0, found = 0;
    for (int box = 0; box < count; box++) {
        heap[size] = box;
        size += !(scores[box] <= threshold) && !isnan(scores[box]);
    }
    for (int at = size / 2 - 1; at >= 0; at--) ref_sink(scores, heap, size, at, heap[at]);
    while (size && found < limit) {
        const int32_t best = heap[0];
        const float *box = boxes + 4 * best, area = (box[2] - box[0]) * (box[3] - box[1]);
        size--, ref_sink(scores, heap, size, 0, heap[size]);
        if (ref_overlaps(box, area, others, stride, found, overlap)) continue;
        for (int column = 0; column < 5; column++) {
            if (found % 8 == 0) memset(others + column * stride + found, 0, 8 * sizeof *others); /* boxes without area */
            others[column * stride + found] = column < 4 ? box[column] : area;
        }
        kept[3 * found++] = best;
    }
    return found;
}

#endif
