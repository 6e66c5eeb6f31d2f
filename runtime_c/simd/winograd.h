/* What the transforms of Winograd's convolution need. */
#ifndef ALOHAC_WINOGRAD_H
#define ALOHAC_WINOGRAD_H

/* Unrolled, so that arrays of vectors become registers. */
#if defined(__GNUC__) && defined(__OPTIMIZE__)
#define WINOGRAD_EACH(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)
#else
#define WINOGRAD_EACH(i, count) for (int i = 0; i < (count); i++)
#endif

#endif
