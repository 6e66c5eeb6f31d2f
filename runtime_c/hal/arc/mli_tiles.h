/* Runs MLI's kernels on tensors that are not in XY memory, by copying tiles through windows there. */
#ifndef MLI_TILES_H
#define MLI_TILES_H

#include "alohac.h"

#ifdef ALOHAC_EMULATED
#include "mli_emulator.h"
#else
#include <mli_api.h>
#endif

/* A dense tensor of FX_8 or FX_16 with the sizes that follow. */
#define MLI_TENSOR(address, bytes, type, fraction, axes, ...)                                      \
    {.data = (void *)(address), .capacity = (bytes), .shape = {__VA_ARGS__}, .rank = (axes),       \
     .el_type = MLI_EL_##type, .el_params.fx.frac_bits = (fraction)}

typedef struct {
    /* One of these three. */
    mli_status (*convolution)(const mli_tensor *, const mli_tensor *, const mli_tensor *, const mli_conv2d_cfg *,
                              mli_tensor *);
    mli_status (*dense)(const mli_tensor *, const mli_tensor *, const mli_tensor *, mli_tensor *);
    mli_status (*pool)(const mli_tensor *, const mli_pool_cfg *, mli_tensor *);
    mli_pool_cfg window;
    bool relu, by_channel;                      /* `by_channel`: each output reads only its own input channel */
    uint32_t tile[3];                           /* of the result: channels, rows and columns */
    void *input_window, *output_window, *weight_window; /* NULL for a tensor that is used where it lies */
} mli_tiling;

typedef struct {
    uint32_t first[3], size[3];
} mli_box;

static inline uint32_t mli_least(uint32_t a, uint32_t b) { return a < b ? a : b; }
static inline uint32_t mli_element_bytes(const mli_tensor *t) { return t->el_type == MLI_EL_FX_8 ? 1 : 2; }

/* The box of `whole` as a tensor of its own: in the window, or without one in place, where it must be whole planes. */
static inline mli_tensor mli_part(const mli_tensor *whole, const mli_box *box, void *window) {
    mli_tensor part = *whole;
    const uint32_t plane = box->size[1] * box->size[2] * mli_element_bytes(whole);
    memcpy(part.shape, box->size, sizeof box->size);
    part.data = window ? window : (char *)whole->data + box->first[0] * plane;
    part.capacity = box->size[0] * plane;
    return part;
}

static inline void mli_copy_box(const mli_tensor *whole, const mli_box *box, char *window, bool to_window) {
    const uint32_t bytes = mli_element_bytes(whole), rows = box->size[2] == whole->shape[2] ? box->size[1] : 1;
    const uint32_t length = rows * box->size[2] * bytes;
    for (uint32_t channel = box->first[0]; channel < box->first[0] + box->size[0]; channel++) {
        for (uint32_t row = box->first[1]; row < box->first[1] + box->size[1]; row += rows, window += length) {
            char *at =
                (char *)whole->data + ((channel * whole->shape[1] + row) * whole->shape[2] + box->first[2]) * bytes;
            memcpy(to_window ? window : at, to_window ? at : window, length);
        }
    }
}

/* `count` kernels, or biases, from `first` on. They are copied to `*window` if that is set, which then advances. */
static inline mli_tensor mli_kernels(const mli_tensor *all, uint32_t first, uint32_t count, char **window) {
    mli_tensor part = *all;
    const uint32_t each = all->capacity / all->shape[0];
    part.data = (char *)all->data + first * each;
    part.shape[0] = count, part.capacity = count * each;
    if (*window) part.data = memcpy(*window, part.data, part.capacity), *window += part.capacity;
    return part;
}

/* Along one axis: the inputs that a tile's outputs read, and the padding that is left at each end. */
static inline void mli_halo(const mli_box *out, int axis, uint32_t size, int taps, int stride, mli_box *in,
                            uint8_t *before, uint8_t *after) {
    const int start = (int)out->first[axis] * stride - *before,
              end = start + ((int)out->size[axis] - 1) * stride + taps;
    *before = (uint8_t)(start < 0 ? -start : 0), *after = (uint8_t)(end > (int)size ? end - (int)size : 0);
    in->first[axis] = (uint32_t)(start + *before), in->size[axis] = (uint32_t)(end - *after) - in->first[axis];
}

static inline mli_status mli_run_tile(const mli_tiling *t, const mli_tensor *in, const mli_tensor tables[2],
                                      const mli_tensor *out, const mli_box *to) {
    mli_pool_cfg w = t->window;
    mli_box from = {{t->by_channel ? to->first[0] : 0},
                    {t->by_channel ? to->size[0] : in->shape[0], in->shape[1], in->shape[2]}};
    const bool is_whole_plane = to->size[1] == out->shape[1] && to->size[2] == out->shape[2];
    if (!is_whole_plane) {
        mli_halo(to, 1, in->shape[1], w.kernel_height, w.stride_height, &from, &w.padding_top, &w.padding_bottom);
        mli_halo(to, 2, in->shape[2], w.kernel_width, w.stride_width, &from, &w.padding_left, &w.padding_right);
    }
    const bool is_there = is_whole_plane && !t->by_channel && to->first[0];
    if (t->input_window && !is_there) mli_copy_box(in, &from, t->input_window, true);
    const mli_tensor x = mli_part(in, &from, t->input_window);
    mli_tensor y = mli_part(out, to, t->output_window);
    const mli_conv2d_cfg cfg = {{t->relu ? MLI_RELU_GEN : MLI_RELU_NONE}, w.stride_width, w.stride_height,
                                w.padding_left, w.padding_right, w.padding_top, w.padding_bottom};
    const mli_status status = t->pool    ? t->pool(&x, &w, &y)
                              : t->dense ? t->dense(&x, &tables[0], &tables[1], &y)
                                         : t->convolution(&x, &tables[0], &tables[1], &cfg, &y);
    if (t->output_window) mli_copy_box(out, to, t->output_window, false);
    return status;
}

/* `in` and `out` are [channel, row, column]. A pool has no weights and no bias. */
static inline mli_status mli_in_tiles(const mli_tiling *t, const mli_tensor *in, const mli_tensor *weights,
                                      const mli_tensor *bias, const mli_tensor *out) {
    mli_box to = {{0}, {0}};
    for (; to.first[0] < out->shape[0]; to.first[0] += t->tile[0]) {
        mli_tensor tables[2] = {*in, *in};
        char *window = t->weight_window;
        to.size[0] = mli_least(t->tile[0], out->shape[0] - to.first[0]);
        for (int i = 0; weights && i < 2; i++)
            tables[i] = mli_kernels(i ? bias : weights, to.first[0], to.size[0], &window);
        for (to.first[1] = 0; to.first[1] < out->shape[1]; to.first[1] += t->tile[1]) {
            for (to.first[2] = 0; to.first[2] < out->shape[2]; to.first[2] += t->tile[2]) {
                for (int axis = 1; axis < 3; axis++)
                    to.size[axis] = mli_least(t->tile[axis], out->shape[axis] - to.first[axis]);
                const mli_status status = mli_run_tile(t, in, tables, out, &to);
                if (status != MLI_STATUS_OK) return status;
            }
        }
    }
    return MLI_STATUS_OK;
}

typedef struct {
    /* One of these two. */
    mli_status (*lstm)(const mli_tensor *, const mli_tensor *, const mli_tensor *, const mli_tensor *,
                       const mli_rnn_cell_cfg *, mli_tensor *, mli_tensor *);
    mli_status (*rnn)(const mli_tensor *, const mli_tensor *, const mli_tensor *, const mli_tensor *,
                      const mli_rnn_cell_cfg *, mli_tensor *);
    bool sequence;      /* whether the result is every hidden state, or the last */
    uint8_t memory_fraction;
    uint32_t steps;     /* of one call */
    int16_t *window;    /* for six vectors of units, and then each step's input and hidden state */
    void *weight_window;
} mli_recurrence;

/* `in` is [time, input]. An RNN has no memories. */
static inline mli_status mli_recur(const mli_recurrence *r, const mli_tensor *in, const mli_tensor *all_weights,
                                   const mli_tensor *all_bias, const int16_t *first_hidden, const int16_t *first_memory,
                                   int16_t *hidden, int16_t *last_memory) {
    const uint32_t units = all_bias->shape[all_bias->rank - 1], width = in->shape[1], bytes = units * sizeof *hidden;
    int16_t *const inputs = r->window + 6 * units, *const outputs = inputs + r->steps * width;
    char *window = r->weight_window;
    const mli_tensor weights = mli_kernels(all_weights, 0, all_weights->shape[0], &window),
                     bias = mli_kernels(all_bias, 0, all_bias->shape[0], &window);
    const mli_tensor state = MLI_TENSOR(memcpy(r->window, first_hidden, bytes), bytes, FX_16, 15, 1, units);
    mli_tensor cell = MLI_TENSOR(r->window + units, bytes, FX_16, r->memory_fraction, 1, units);
    mli_tensor gates = MLI_TENSOR(r->window + 2 * units, 4 * bytes, FX_16, 0, 1, 4 * units);
    const mli_rnn_cell_cfg cfg = {r->sequence ? RNN_BATCH_TO_BATCH : RNN_BATCH_TO_LAST, RNN_ACT_TANH, &gates};
    if (r->lstm) memcpy(cell.data, first_memory, bytes);
    for (uint32_t time = 0; time < in->shape[0]; time += r->steps) {
        const uint32_t steps = mli_least(r->steps, in->shape[0] - time), kept = r->sequence ? steps : 1;
        char *to = (char *)inputs;
        const mli_tensor x = mli_kernels(in, time, steps, &to);
        mli_tensor y = MLI_TENSOR(outputs, kept * bytes, FX_16, 15, 2, kept, units);
        const mli_status status = r->lstm ? r->lstm(&x, &state, &weights, &bias, &cfg, &cell, &y)
                                          : r->rnn(&x, &state, &weights, &bias, &cfg, &y);
        if (status != MLI_STATUS_OK) return status;
        memcpy(state.data, outputs + (kept - 1) * units, bytes);
        memcpy(hidden + r->sequence * time * units, outputs, kept * bytes);
    }
    if (r->lstm) memcpy(last_memory, cell.data, bytes);
    return MLI_STATUS_OK;
}

#endif
