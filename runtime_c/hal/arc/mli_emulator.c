/* embARC MLI 1.1 without an ARC core: its arithmetic, the checks of its debug build, and the rules of XY memory. */
#include "mli_emulator.h"

#include "emulation.h"
#include "mli_banks.h"
#include "ref_planes.h"

emulation_counters mli_counters; /* the dual multiplier stalls on operands in one bank */
static emulation_range banks[MLI_BANKS];

typedef struct {
    int data_bytes, weight_bytes, sum_bits;
} arithmetic;
static const arithmetic fx8 = {1, 1, 32}, fx16 = {2, 2, 40}, fx8w16d = {2, 1, 32};

#define REQUIRE(holds, status, reason) \
    if (emulation_refuses("MLI", (holds) ? NULL : reason)) return MLI_STATUS_##status
#define TRY(call)                         \
    do {                                  \
        const mli_status status = (call); \
        if (status) return status;        \
    } while (0)

bool mli_emulate_bank(mli_bank bank, void *start, size_t bytes) {
    static const size_t sizes[MLI_BANKS] = MLI_BANK_BYTES;
    banks[bank] = (emulation_range){start, bytes};
    return !emulation_refuses("MLI", bytes > sizes[bank] ? "the tensors overflow their bank" : NULL);
}

static size_t elements(const mli_tensor *t) {
    size_t count = 1;
    for (uint32_t axis = 0; axis < t->rank && axis < 4; axis++) count *= t->shape[axis];
    return count;
}

static int frac(const mli_tensor *t) { return t->el_params.fx.frac_bits; }
static emulation_range range_of(const mli_tensor *t) {
    return (emulation_range){t->data, elements(t) << (t->el_type == MLI_EL_FX_16)};
}

static int bank_of(const mli_tensor *t) {
    int bank = 0;
    while (bank < MLI_BANKS && !emulation_contains(banks[bank], range_of(t))) bank++;
    return bank;
}

static mli_status check_tensor(const mli_tensor *t, int bytes, bool needs_xy) {
    REQUIRE(t->data && t->rank <= 4 && elements(t) && (uintptr_t)t->data % bytes == 0, BAD_TENSOR,
            "a tensor is empty or misaligned");
    REQUIRE(t->el_type == (bytes == 1 ? MLI_EL_FX_8 : MLI_EL_FX_16), NOT_SUPPORTED, "a tensor has the wrong type");
    REQUIRE(!(t->mem_stride[0] | t->mem_stride[1] | t->mem_stride[2] | t->mem_stride[3]), INCOMPATEBLE_TENSORS,
            "tensors must be dense");
    REQUIRE(range_of(t).bytes <= t->capacity, NOT_ENGH_MEM, "a tensor's capacity is too small");
    REQUIRE(!(MLI_HAS_XY && needs_xy) || bank_of(t) < MLI_BANKS, BAD_TENSOR, "an operand lies outside the XY memories");
    return MLI_STATUS_OK;
}

/* As MLI's kernels do, this gives the result its shape and type. */
static mli_status shape_result(mli_tensor *out, const mli_tensor *in, uint32_t rank, const uint32_t shape[],
                               bool needs_xy) {
    out->rank = rank, out->el_type = in->el_type;
    memcpy(out->shape, shape, rank * sizeof *shape);
    TRY(check_tensor(out, in->el_type == MLI_EL_FX_8 ? 1 : 2, needs_xy));
    REQUIRE(!emulation_overlap(range_of(in), range_of(out)), BAD_TENSOR, "input and output overlap");
    return MLI_STATUS_OK;
}

static mli_status check_layer(arithmetic a, const mli_tensor *in, const mli_tensor *weights, const mli_tensor *bias) {
    TRY(check_tensor(in, a.data_bytes, true));
    TRY(check_tensor(weights, a.weight_bytes, true));
    TRY(check_tensor(bias, a.weight_bytes, true));
    const int bias_shift = frac(in) + frac(weights) - frac(bias);
    REQUIRE(bias_shift >= 0 && bias_shift < 32, INCOMPATEBLE_TENSORS,
            "the bias is finer than the products, or far coarser");
    return MLI_STATUS_OK;
}

/* What Synopsys' published cycles suggest that its loops add to the multiplier's own. */
enum { CYCLES_PER_SUM = 13, BORDER_PERCENT = 12, POOL_CYCLES_PER_TEN_TAPS = 34 };

static void count(uint64_t macs, uint64_t border_macs, uint64_t sums, const mli_tensor *in, const mli_tensor *weights) {
    mli_counters.jobs++;
    mli_counters.macs += macs;
    mli_counters.cycles += MLI_HAS_XY && bank_of(in) == bank_of(weights) ? macs : macs / 2;
    mli_counters.cycles += sums * CYCLES_PER_SUM + border_macs * BORDER_PERCENT / 100;
}

static bool meets_padding(ref_axis axis, int output) {
    const int first = output * axis.stride - axis.before;
    return first < 0 || first + axis.taps > axis.size;
}

static mli_status window_axes(const mli_tensor *in, const mli_pool_cfg *w, int side, int padding, ref_axis axes[2]) {
    const int taps[] = {w->kernel_height, w->kernel_width}, strides[] = {w->stride_height, w->stride_width};
    const int before[] = {w->padding_top, w->padding_left}, after[] = {w->padding_bottom, w->padding_right};
    REQUIRE(in->rank == 3, SHAPE_MISMATCH, "the input must be [channel, row, column]");
    for (int i = 0; i < 2; i++) {
        const int size = (int)in->shape[i + 1], padded = before[i] + size + after[i];
        REQUIRE(strides[i] && padded >= taps[i], BAD_FUNC_CFG, "the window does not fit the input");
        REQUIRE(before[i] < taps[i] && after[i] < taps[i], BAD_FUNC_CFG, "each pad must be smaller than the kernel");
        const bool is_same = before[i] == (taps[i] - 1) / 2 && after[i] == taps[i] / 2;
        const bool pads_fit = padding == MLI_SAME_PADS ? is_same : padding == MLI_ANY_PADS || padded == size;
        REQUIRE(pads_fit && (!side || taps[i] == side), SPEC_PARAM_MISMATCH,
                "the specialisation is for another window");
        axes[i] = (ref_axis){size, (padded - taps[i]) / strides[i] + 1, taps[i], strides[i], 1, before[i]};
    }
    return MLI_STATUS_OK;
}

static mli_status multiply(arithmetic a, const ref_axis axes[2], int inputs, int groups, bool relu,
                           const mli_tensor *in, const mli_tensor *weights, const mli_tensor *bias,
                           const mli_tensor *out) {
    const int products = frac(in) + frac(weights), shift = products - frac(out);
    const int32_t high = (int32_t)ref_highest(8 * a.data_bytes);
    REQUIRE(bias->rank == 1 && bias->shape[0] == weights->shape[0], SHAPE_MISMATCH,
            "the bias does not fit the weights");
    REQUIRE(shift >= 0 && shift < 32, INCOMPATEBLE_TENSORS, "the result is finer than the products, or far coarser");
    const ref_fixed_conv layer = {
        axes[0],      axes[1],        inputs,         (int)weights->shape[0], groups,
        a.data_bytes, a.weight_bytes, a.weight_bytes, a.data_bytes,           products - frac(bias),
        shift,        a.sum_bits,     REF_HALF_EVEN,  relu ? 0 : -high - 1,   high};
    const char *problem = ref_fixed_convolve(&layer, in->data, weights->data, bias->data, out->data);
    REQUIRE(!problem, INCOMPATEBLE_TENSORS, problem);
    const uint64_t pixels = ref_fixed_pixels(&layer);
    uint64_t border = 0;
    for (int at = 0; at < (int)pixels; at++)
        border += meets_padding(axes[0], at / axes[1].outputs) || meets_padding(axes[1], at % axes[1].outputs);
    count(elements(weights) * pixels, elements(weights) * border, weights->shape[0] * pixels, in, weights);
    return MLI_STATUS_OK;
}

typedef struct {
    bool depthwise;
    uint32_t side, channels, stride;
    int padding;
} specialisation;

static mli_status convolve(arithmetic a, specialisation s, const mli_tensor *in, const mli_tensor *weights,
                           const mli_tensor *bias, const mli_conv2d_cfg *cfg, mli_tensor *out) {
    TRY(check_layer(a, in, weights, bias));
    const uint32_t channels = in->shape[0], *kernels = weights->shape;
    const bool fits = s.depthwise ? kernels[0] == channels && kernels[1] == 1 : kernels[1] == channels;
    REQUIRE(weights->rank == 4 && fits && (kernels[2] | kernels[3]) < 256, SHAPE_MISMATCH,
            "the weights do not fit the input");
    const bool strides_fit = !s.stride || (cfg->stride_width == s.stride && cfg->stride_height == s.stride);
    REQUIRE(strides_fit && (!s.channels || channels == s.channels), SPEC_PARAM_MISMATCH,
            "the specialisation is for another layer");
    const mli_pool_cfg window = {(uint8_t)kernels[3], (uint8_t)kernels[2], cfg->stride_width, cfg->stride_height,
                                 cfg->padding_left, cfg->padding_right, cfg->padding_top, cfg->padding_bottom};
    ref_axis axes[2];
    TRY(window_axes(in, &window, (int)s.side, s.padding, axes));
    TRY(shape_result(out, in, 3, (uint32_t[]){kernels[0], (uint32_t)axes[0].outputs, (uint32_t)axes[1].outputs},
                     false));
    return multiply(a, axes, (int)channels, s.depthwise ? (int)channels : 1, cfg->relu.type == MLI_RELU_GEN, in,
                    weights, bias, out);
}

static mli_status connect(arithmetic a, const mli_tensor *in, const mli_tensor *weights, const mli_tensor *bias,
                          mli_tensor *out) {
    const ref_axis axes[2] = {{1, 1, 1, 1, 1, 0}, {1, 1, 1, 1, 1, 0}};
    TRY(check_layer(a, in, weights, bias));
    REQUIRE(weights->rank == 2 && weights->shape[1] == elements(in), SHAPE_MISMATCH,
            "the weights do not fit the input");
    TRY(shape_result(out, in, 1, weights->shape, false));
    return multiply(a, axes, (int)elements(in), 1, false, in, weights, bias, out);
}

static mli_status pool(arithmetic a, int side, int padding, const mli_tensor *in, const mli_pool_cfg *cfg,
                       mli_tensor *out) {
    ref_axis axes[2];
    TRY(check_tensor(in, a.data_bytes, true));
    TRY(window_axes(in, cfg, side, padding, axes));
    TRY(shape_result(out, in, 3, (uint32_t[]){in->shape[0], (uint32_t)axes[0].outputs, (uint32_t)axes[1].outputs},
                     true));
    out->el_params = in->el_params;
    ref_max_planes(axes[0], axes[1], (int)in->shape[0], a.data_bytes, INT32_MIN, in->data, out->data);
    mli_counters.jobs++;
    mli_counters.cycles += elements(out) * (size_t)(axes[0].taps * axes[1].taps) * POOL_CYCLES_PER_TEN_TAPS / 10;
    return MLI_STATUS_OK;
}

enum { GATE_FRACTION = 12, STATE_FRACTION = 15 };

static int16_t stored(int64_t sum, int shift) {
    return (int16_t)ref_clamped(ref_shifted(sum, shift, REF_HALF_EVEN), INT16_MIN, INT16_MAX);
}

/* MLI interpolates tables of the sigmoid in steps of 1/8, and of tanh in steps of 1/16. */
static int32_t activated(bool is_tanh, int32_t x, int fraction) {
    const int bits = is_tanh ? 4 : 3, half = is_tanh ? 89 : 90, shift = fraction - bits;
    int64_t entries[2];
    for (int i = 0; i < 2; i++) {
        const double at = (double)(ref_clamped(x >> shift, -half, half - 2) + i) / (1 << bits);
        entries[i] = ref_clamped(llrint(32768 * (is_tanh ? tanh(at) : 1 / (1 + exp(-at)))), -32767, 32767);
    }
    return (int32_t)(entries[0] -
                     ref_shifted((entries[0] - entries[1]) * (x & ((1 << shift) - 1)), shift, REF_HALF_EVEN));
}

static mli_status gate_sums(arithmetic a, const mli_tensor *in, const int16_t *x, const int16_t *state,
                            const mli_tensor *weights, const mli_tensor *bias, int16_t *gates) {
    const size_t width = in->shape[1], length = weights->shape[weights->rank - 1];
    for (size_t row = 0; row < elements(bias); row++) {
        int64_t sum =
            ref_read(bias->data, row, a.weight_bytes) * ((int64_t)1 << (frac(in) + frac(weights) - frac(bias)));
        for (size_t i = 0; i < length; i++) {
            if (i == width) sum *= (int64_t)1 << (STATE_FRACTION - frac(in));
            sum += (i < width ? x[i] : state[i - width]) * ref_read(weights->data, row * length + i, a.weight_bytes);
            REQUIRE(llabs(sum) <= ref_highest(a.sum_bits), INCOMPATEBLE_TENSORS, "a sum overflows the accumulator");
        }
        gates[row] = stored(sum, STATE_FRACTION + frac(weights) - GATE_FRACTION);
    }
    return MLI_STATUS_OK;
}

/* An LSTM if there is a `cell`. */
static mli_status recur(arithmetic a, MLI_CELL_INPUTS, mli_tensor *cell, mli_tensor *out) {
    TRY(check_layer(a, in, weights, bias));
    TRY(check_tensor(prev_out, 2, true));
    const bool is_emulated = cfg->act == RNN_ACT_TANH && cfg->mode != RNN_ONE_TO_ONE && in->rank == 2 &&
                             frac(in) <= STATE_FRACTION && frac(prev_out) == STATE_FRACTION &&
                             (!cell || (frac(cell) > 4 && frac(cell) <= STATE_FRACTION));
    REQUIRE(is_emulated && cfg->ir_tsr, NOT_SUPPORTED,
            "only sequences through tanh, with a state of 15 fraction bits, are emulated");
    const uint32_t units = prev_out->shape[0], steps = in->shape[0], rank = cell ? 3 : 2, rows = (cell ? 4 : 1) * units;
    const bool fits = weights->rank == rank && bias->rank == rank - 1 && elements(bias) == rows && prev_out->rank == 1;
    REQUIRE(fits && elements(weights) == rows * (in->shape[1] + units), SHAPE_MISMATCH,
            "the weights do not fit the input");
    TRY(shape_result(cfg->ir_tsr, in, 1, &rows, true));
    const bool keeps_all = cfg->mode == RNN_BATCH_TO_BATCH;
    TRY(shape_result(out, in, keeps_all ? 2 : 1, keeps_all ? (uint32_t[]){steps, units} : &units, true));
    if (cell) {
        TRY(check_tensor(cell, 2, true));
        REQUIRE(elements(cell) == units, SHAPE_MISMATCH, "the cell does not fit the state");
    }
    out->el_params.fx.frac_bits = STATE_FRACTION;
    int16_t *gates = cfg->ir_tsr->data, *memory = cell ? cell->data : NULL;
    const int16_t *state = prev_out->data;
    for (uint32_t step = 0; step < steps; step++) {
        int16_t *next = (int16_t *)out->data + keeps_all * step * units;
        TRY(gate_sums(a, in, (const int16_t *)in->data + step * in->shape[1], state, weights, bias, gates));
        for (uint32_t u = 0; u < units; u++) {
            next[u] = (int16_t)activated(true, gates[cell ? units + u : u], GATE_FRACTION);
            if (!cell) continue;
            const int64_t added = ref_shifted(activated(false, gates[u], GATE_FRACTION) * next[u],
                                              STATE_FRACTION - frac(cell), REF_HALF_EVEN);
            memory[u] =
                stored(added + activated(false, gates[2 * units + u], GATE_FRACTION) * memory[u], STATE_FRACTION);
            next[u] =
                stored(activated(true, memory[u], frac(cell)) * activated(false, gates[3 * units + u], GATE_FRACTION),
                       STATE_FRACTION);
        }
        state = next;
    }
    count(elements(weights) * steps, 0, 2 * elements(bias) * steps, in, weights);
    return MLI_STATUS_OK;
}

#define DEFINE_CONVOLUTION(name, type, ...) \
    MLI_CONVOLUTION(name) { return convolve(type, (specialisation){__VA_ARGS__}, in, weights, bias, cfg, out); }
#define DEFINE_POOL(name, type, side, padding) \
    MLI_POOL(name) { return pool(type, side, padding, in, cfg, out); }
#define DEFINE_LAYERS(type)                     \
    MLI_CONVOLUTIONS(DEFINE_CONVOLUTION, type)  \
    MLI_DENSE(type) { return connect(type, in, weights, bias, out); }
#define DEFINE_CELLS(type)                                                              \
    MLI_LSTM(type) { return recur(type, in, prev_out, weights, bias, cfg, cell, out); } \
    MLI_RNN(type) { return recur(type, in, prev_out, weights, bias, cfg, NULL, out); }

DEFINE_LAYERS(fx8)
DEFINE_LAYERS(fx16)
DEFINE_LAYERS(fx8w16d)
MLI_POOLS(DEFINE_POOL, fx8)
MLI_POOLS(DEFINE_POOL, fx16)
DEFINE_CELLS(fx16)
DEFINE_CELLS(fx8w16d)
