/* Drives HLSinf through SAF. The state lies at the start of the arena, from model_init to model_deinit. */
#ifndef SELENE_STATE_H
#define SELENE_STATE_H

#include "alohac.h"
#include "hlsinf.h"
#include "hlsinf_config.h"
#include "saf.h"

#ifndef SELENE_MODE
#define SELENE_MODE SAF_INTERRUPT
#endif
#ifndef SELENE_CONFIGURATION
#define SELENE_CONFIGURATION "saf.conf"
#endif

typedef struct {
    SAF_Kernel *kernel;
    SAF_Buffer shared; /* the tensors, and then the weights */
} selene_state;

static inline int selene_open(selene_state *state, size_t bytes) {
    *state = (selene_state){0};
    return SAF_Init(SELENE_CONFIGURATION) || !(state->kernel = SAF_getKernel("k_conv2D")) ||
           SAF_bufferAlloc(&state->shared, bytes);
}

static inline void selene_close(selene_state *state) {
    if (state->shared.data) SAF_bufferFree(&state->shared);
    *state = (selene_state){0};
}

typedef struct {
    int32_t arguments[HLSINF_ARGUMENTS]; /* of the whole layer; a pointer is an offset in the shared buffer */
    float relu_factor;
    const uint8_t *shifts; /* of each block of outputs, in an integer configuration */
} selene_layer;

static inline int selene_launch(selene_state *state, const int32_t arguments[], float relu_factor) {
    for (unsigned index = 0; index < HLSINF_ARGUMENTS; index++) {
        const uint64_t address = state->shared.physical + (uint32_t)arguments[index];
        const void *value = index == HLSINF_RELU_FACTOR ? (const void *)&relu_factor : &arguments[index];
        if (HLSINF_IS_POINTER(index) ? SAF_setArg(state->kernel, index, &address, sizeof address)
                                     : SAF_setArg(state->kernel, index, value, 4))
            return 1;
    }
    return SAF_runKernel(state->kernel, SELENE_MODE);
}

/* One run for each band of rows that the engine holds, and for each stretch of output blocks with one shift. */
static inline int selene_start_layer(selene_state *state, const selene_layer *layer) {
    const int32_t *whole = layer->arguments;
    const int height = whole[HLSINF_H_IN], stride = whole[HLSINF_SH], blocks = whole[HLSINF_O] / HLSINF_CPO;
    const int pool = whole[HLSINF_ENABLE_MAXPOOLING] || whole[HLSINF_ENABLE_AVGPOOLING] ? 2 : 1,
              rows = whole[HLSINF_HO] * pool;
    int32_t a[HLSINF_ARGUMENTS];
    memcpy(a, whole, sizeof a);
    for (int row = 0; row < rows; row += HLSINF_HMAX) {
        const int band = rows - row < HLSINF_HMAX ? rows - row : HLSINF_HMAX;
        const int top = row * stride - whole[HLSINF_PT], bottom = top + (band - 1) * stride + 3;
        a[HLSINF_PT] = top < 0 ? -top : 0;
        a[HLSINF_PB] = bottom > height ? bottom - height : 0;
        a[HLSINF_ROWS] = bottom - top - a[HLSINF_PT] - a[HLSINF_PB];
        a[HLSINF_READ_OFFSET] = (top + a[HLSINF_PT]) * whole[HLSINF_W_IN];
        a[HLSINF_WRITE_OFFSET] = row / pool * whole[HLSINF_WO] * (whole[HLSINF_ENABLE_UPSIZE] ? 4 : 1);
        for (int first = 0, last = 0; first < blocks; first = ++last) {
            while (last + 1 < blocks && (!layer->shifts || layer->shifts[last + 1] == layer->shifts[first])) last++;
            a[HLSINF_O_ITER_FIRST] = first, a[HLSINF_O_ITER_LAST] = last;
            a[HLSINF_POS_SHIFT] = layer->shifts ? layer->shifts[first] : 0;
            if (selene_launch(state, a, layer->relu_factor)) return 1;
        }
    }
    return 0;
}

#endif
