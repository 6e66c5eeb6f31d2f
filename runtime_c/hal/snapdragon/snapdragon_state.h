/* What a model holds of the DSP and the GPU between model_init and model_deinit. It lies at the start of the arena. */
#ifndef SNAPDRAGON_STATE_H
#define SNAPDRAGON_STATE_H

#include "dsp_rpc.h"
#include "gpu.h"

typedef struct {
    dsp_session *dsp;
    gpu_session *gpu;
    unsigned char *dsp_memory, *gpu_memory; /* the tensors, and then the weights */
} snapdragon_state;

#endif
