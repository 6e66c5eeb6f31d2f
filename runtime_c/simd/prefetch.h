/* Asks for weights before they are needed. It is only a hint, so the index may lie beyond the table. */
#ifndef ALOHAC_PREFETCH_H
#define ALOHAC_PREFETCH_H

#include "alohac.h"

ALOHAC_INLINE void prefetch(const float *table, int index) {
#ifdef __GNUC__
    __builtin_prefetch((const void *)((uintptr_t)table + (uintptr_t)index * sizeof *table), 0, 2);
#else
    (void)table, (void)index;
#endif
}

#endif
