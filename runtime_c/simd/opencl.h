/* The kernel generator's float primitives in OpenCL C. To a C compiler, it makes OpenCL kernels plain functions. */
#ifndef ALOHAC_OPENCL_H
#define ALOHAC_OPENCL_H

#ifndef __OPENCL_VERSION__

#include "vectors128.h"

#define __kernel static
#define __global
extern size_t gpu_work_item[3];
#define get_global_id(dimension) gpu_work_item[dimension]

#else

#define ALOHAC_INLINE static inline
typedef float4 vf32;

#define vf32_splat(x) ((float4)(x))
#define vf32_load(from) vload4(0, from)
#define vf32_store(to, x) vstore4(x, 0, to)

ALOHAC_INLINE vf32 vf32_load_first(__global const float *from, int count) {
    return (float4)(from[0], from[count > 1], from[count > 2 ? 2 : 0], 0.0f);
}

ALOHAC_INLINE void vf32_store_first(__global float *to, vf32 x, int count) {
    to[0] = x.s0;
    if (count > 1) to[1] = x.s1;
    if (count > 2) to[2] = x.s2;
}

#define vf32_add(a, b) ((a) + (b))
#define vf32_sub(a, b) ((a) - (b))
#define vf32_mul(a, b) ((a) * (b))
#define vf32_div(a, b) ((a) / (b))
#define vf32_neg(x) (-(x))
#define vf32_fma mad
#define vf32_abs fabs
#define vf32_sqrt sqrt
#define vf32_exp exp
#define vf32_log log
#define vf32_log1p log1p
#define vf32_pow pow
#define vf32_whole_power(x, n) pown(x, (int4)(n))
#define vf32_tanh tanh
#define vf32_erf erf
#define vf32_floor floor
#define vf32_ceil ceil
#define vf32_round rint

ALOHAC_INLINE vf32 vf32_sigmoid(vf32 x) { return 1.0f / (1.0f + exp(-x)); }
ALOHAC_INLINE vf32 vf32_if_less(vf32 a, vf32 b, vf32 then, vf32 otherwise) { return select(otherwise, then, a < b); }

/* A NaN in `a` comes through. */
ALOHAC_INLINE vf32 vf32_min(vf32 a, vf32 b) { return vf32_if_less(b, a, b, a); }
ALOHAC_INLINE vf32 vf32_max(vf32 a, vf32 b) { return vf32_if_less(a, b, b, a); }

#endif
#endif
