/* The part of embARC MLI 1.1 that generated code calls, under Synopsys' names, for the emulator to define. */
#ifndef MLI_EMULATOR_H
#define MLI_EMULATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    MLI_STATUS_OK,
    MLI_STATUS_BAD_TENSOR,
    MLI_STATUS_SHAPE_MISMATCH,
    MLI_STATUS_INCOMPATEBLE_TENSORS,
    MLI_STATUS_BAD_FUNC_CFG,
    MLI_STATUS_NOT_ENGH_MEM,
    MLI_STATUS_NOT_SUPPORTED,
    MLI_STATUS_SPEC_PARAM_MISMATCH
} mli_status;

typedef enum { MLI_EL_FX_8, MLI_EL_FX_16 } mli_element_type;

typedef struct {
    void *data;
    uint32_t capacity;     /* in bytes */
    int32_t mem_stride[4]; /* all zero for a dense tensor */
    uint32_t shape[4], rank;
    mli_element_type el_type;
    union {
        struct {
            uint8_t frac_bits;
        } fx;
    } el_params;
} mli_tensor;

typedef enum { MLI_RELU_NONE, MLI_RELU_GEN } mli_relu_type;

typedef struct {
    struct {
        mli_relu_type type;
    } relu;
    uint8_t stride_width, stride_height, padding_left, padding_right, padding_top, padding_bottom;
} mli_conv2d_cfg;

typedef struct {
    uint8_t kernel_width, kernel_height, stride_width, stride_height;
    uint8_t padding_left, padding_right, padding_top, padding_bottom;
} mli_pool_cfg;

typedef struct {
    enum { RNN_ONE_TO_ONE, RNN_BATCH_TO_BATCH, RNN_BATCH_TO_LAST } mode;
    enum { RNN_ACT_NONE, RNN_ACT_TANH, RNN_ACT_SIGM } act;
    mli_tensor *ir_tsr;
} mli_rnn_cell_cfg;

/* Each specialisation, with what it takes for granted: the kernel's side, the input channels and the stride, where
 * 0 is any, and the padding. */
enum { MLI_ANY_PADS, MLI_NO_PADS, MLI_SAME_PADS };

#define MLI_SQUARE(X, type, n)                                                  \
    X(conv2d_chw_##type##_k##n##x##n##_str1_krnpad, type, false, n, 0, 1, MLI_SAME_PADS)           \
    X(conv2d_chw_##type##_k##n##x##n##_ch1_str1_krnpad, type, false, n, 1, 1, MLI_SAME_PADS)       \
    X(depthwise_conv2d_chw_##type##_k##n##x##n##_str1_krnpad, type, true, n, 0, 1, MLI_SAME_PADS)  \
    X(depthwise_conv2d_chw_##type##_k##n##x##n##_str1_nopad, type, true, n, 0, 1, MLI_NO_PADS)

#define MLI_CONVOLUTIONS(X, type)                                                                \
    MLI_SQUARE(X, type, 2) MLI_SQUARE(X, type, 3) MLI_SQUARE(X, type, 4)                         \
    MLI_SQUARE(X, type, 5) MLI_SQUARE(X, type, 6) MLI_SQUARE(X, type, 7)                         \
    X(conv2d_chw_##type##_k1x1_str1_nopad, type, false, 1, 0, 1, MLI_NO_PADS)                    \
    X(conv2d_chw_##type##_k1x1_ch1_str1_nopad, type, false, 1, 1, 1, MLI_NO_PADS)                \
    X(conv2d_chw_##type##_k1x1_ch3_str1_nopad, type, false, 1, 3, 1, MLI_NO_PADS)                \
    X(conv2d_chw_##type##_k1x1_ch4_str1_nopad, type, false, 1, 4, 1, MLI_NO_PADS)                \
    X(conv2d_chw_##type##_k1x1_nopad, type, false, 1, 0, 0, MLI_NO_PADS)                         \
    X(conv2d_chw_##type##_k2x2_krnpad, type, false, 2, 0, 0, MLI_ANY_PADS)                       \
    X(conv2d_chw_##type##_k3x3_krnpad, type, false, 3, 0, 0, MLI_ANY_PADS)                       \
    X(conv2d_chw_##type##_ch1_str1, type, false, 0, 1, 1, MLI_ANY_PADS)                          \
    X(conv2d_chw_##type##_str1, type, false, 0, 0, 1, MLI_ANY_PADS)                              \
    X(conv2d_chw_##type##_generic, type, false, 0, 0, 0, MLI_ANY_PADS)                           \
    X(depthwise_conv2d_chw_##type##_str1_krnpad, type, true, 0, 0, 1, MLI_ANY_PADS)              \
    X(depthwise_conv2d_chw_##type##_generic, type, true, 0, 0, 0, MLI_ANY_PADS)

#define MLI_POOLS(X, type)                                          \
    X(maxpool_chw_##type##_k2x2_nopad, type, 2, MLI_NO_PADS)        \
    X(maxpool_chw_##type##_k3x3_nopad, type, 3, MLI_NO_PADS)        \
    X(maxpool_chw_##type##_k2x2, type, 2, MLI_ANY_PADS)             \
    X(maxpool_chw_##type##_k3x3, type, 3, MLI_ANY_PADS)             \
    X(maxpool_chw_##type##_generic, type, 0, MLI_ANY_PADS)

#define MLI_CONVOLUTION(name)                                                                          \
    mli_status mli_krn_##name(const mli_tensor *in, const mli_tensor *weights, const mli_tensor *bias, \
                              const mli_conv2d_cfg *cfg, mli_tensor *out)
#define MLI_POOL(name) mli_status mli_krn_##name(const mli_tensor *in, const mli_pool_cfg *cfg, mli_tensor *out)
#define MLI_DENSE(type)                                                                                                \
    mli_status mli_krn_fully_connected_##type(const mli_tensor *in, const mli_tensor *weights, const mli_tensor *bias, \
                                              mli_tensor *out)
#define MLI_CELL_INPUTS                                                                                  \
    const mli_tensor *in, const mli_tensor *prev_out, const mli_tensor *weights, const mli_tensor *bias, \
        const mli_rnn_cell_cfg *cfg
#define MLI_LSTM(type) mli_status mli_krn_lstm_cell_##type(MLI_CELL_INPUTS, mli_tensor *cell, mli_tensor *out)
#define MLI_RNN(type) mli_status mli_krn_basic_rnn_cell_##type(MLI_CELL_INPUTS, mli_tensor *out)

#define MLI_DECLARE_CONVOLUTION(name, ...) MLI_CONVOLUTION(name);
#define MLI_DECLARE_POOL(name, ...) MLI_POOL(name);
MLI_CONVOLUTIONS(MLI_DECLARE_CONVOLUTION, fx8)
MLI_CONVOLUTIONS(MLI_DECLARE_CONVOLUTION, fx16)
MLI_CONVOLUTIONS(MLI_DECLARE_CONVOLUTION, fx8w16d)
MLI_POOLS(MLI_DECLARE_POOL, fx8)
MLI_POOLS(MLI_DECLARE_POOL, fx16)
MLI_DENSE(fx8);
MLI_DENSE(fx16);
MLI_DENSE(fx8w16d);
MLI_LSTM(fx16);
MLI_LSTM(fx8w16d);
MLI_RNN(fx16);
MLI_RNN(fx8w16d);

/* Only the emulator has this: it cannot know from an address which bank that is. False if the bank is too small. */
typedef enum { MLI_XCCM, MLI_YCCM, MLI_DCCM, MLI_BANKS } mli_bank;
bool mli_emulate_bank(mli_bank bank, void *start, size_t bytes);

#endif
