/* Asks for weights before they are needed. It is only a hint, so the 32-bit word may lie beyond the table. */
#ifndef ALOHAC_PREFETCH_H
#define ALOHAC_PREFETCH_H

#include "alohac.h"

ALOHAC_INLINE void prefetch(const void *table, int word) {
#ifdef __GNUC__
    __builtin_prefetch((const void *)((uintptr_t)table + (uintptr_t)word * 4), 0, 2);
#else
    (void)table, (void)word;
#endif
}

#endif
