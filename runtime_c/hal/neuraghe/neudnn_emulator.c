/* NeuDNN without the board: the engine's arithmetic, its limits and its job queue, and the ARM cores' layers. */
#include "emulation.h"
#include "neudnn.h"
#include "neudnn_config.h"
#include "ref_planes.h"

enum { QUEUE_SLOTS = 15, SLOT_WORDS = 32, BIAS_WORD = 27, MAX_QF = 16, MAX_DIVISOR = 63, MAX_POOL_TAPS = 3 };

typedef struct {
    struct spatconv conv;
    const DATA *input;
    DATA *output;
    size_t height, width, out_height, out_width, stride, pad;
    bool activate;
    int qf;
    emulation_range watched[2]; /* what it reads and no earlier job writes */
    uint32_t checksum;
} job;

typedef struct {
    struct soc_map map;
    job queue[QUEUE_SLOTS];
    unsigned oldest, waiting;
    DATA *weights;
} emulated_soc;

#define SETUP_CYCLES 620 /* of the next pass, as the published rate of ResNet-18 suggests */

emulation_counters neudnn_counters; /* cycles are those of the passes alone: no transfers */
static emulation_heap ddr = {NEU_DDR_BYTES, NULL};
static const char *clock_fault; /* why the engine cannot run */
static bool has_wrong_divisors;

static RET refuse(const char *reason) { return emulation_refuses("NEURAghe", reason) ? ERR : OK; }

void *neu_DDRmalloc(size_t bytes) {
    void *memory = emulation_allocate(&ddr, bytes);
    if (!memory) refuse("the shared memory is full");
    return memory;
}

void neu_DDRfree(void *memory) { emulation_free(&ddr, memory); }

void init_soc(SOCMAP *socs, DATA **wPointer, int MAXMEM, int SWAPMEM, char *bitstream_file) {
    (void)SWAPMEM, (void)bitstream_file;
    *wPointer = neu_DDRmalloc((size_t)MAXMEM * sizeof(DATA));
    emulated_soc *soc = *wPointer ? calloc(1, sizeof *soc) : NULL;
    if (soc) soc->weights = *wPointer;
    else neu_DDRfree(*wPointer);
    *socs = (SOCMAP)soc;
    clock_fault = NULL;
}

int munmap_soc(SOCMAP *socs) {
    emulated_soc *soc = (emulated_soc *)*socs;
    const RET status = refuse(soc->waiting ? "a job was never waited for" : NULL);
    neu_DDRfree(soc->weights);
    free(soc);
    *socs = NULL;
    return status;
}

void start_fclk(int *ps7_slcr_addr) { (void)ps7_slcr_addr, clock_fault = NULL; }
void stop_fclk(int *ps7_slcr_addr) { (void)ps7_slcr_addr, clock_fault = "the engine's clock is stopped"; }

void set_fclk_div(int *ps7_slcr_addr, int div1, int div2) {
    (void)ps7_slcr_addr;
    has_wrong_divisors = div1 < 1 || div1 > MAX_DIVISOR || div2 < 1 || div2 > MAX_DIVISOR;
}

SPATCONV spatconv_create(void) { return calloc(1, sizeof(struct spatconv)); }

RET spatconv_destroy(SPATCONV sc) {
    free(sc);
    return OK;
}

/* A column of the engine takes three 3x3 kernels or one 5x5. */
static size_t inputs_per_pass(const job *j) { return NEU_NCOL * (j->conv.kern_s[2] == 3 ? 3 : 1); }
static size_t input_groups(const job *j) { return j->conv.pin / inputs_per_pass(j); }

static emulation_range words(const DATA *start, size_t count) { return (emulation_range){start, count * sizeof(DATA)}; }
static emulation_range input_of(const job *j) { return words(j->input, j->conv.pin * j->height * j->width); }
static emulation_range output_of(const job *j) { return words(j->output, j->conv.pout * j->out_height * j->out_width); }
static emulation_range weights_of(const job *j) {
    return words(j->conv.kernel, j->conv.pout * input_groups(j) * NEU_NCOL * SLOT_WORDS);
}

static bool is_shared(emulation_range range) {
    return emulation_is_allocated(&ddr, range) && (uintptr_t)range.start % 4 == 0;
}

static const char *broken_limit(const job *j, SIZE in_s[3], SIZE out_s[3], SIZE stride[2], SIZE pad[2]) {
    const struct spatconv *conv = &j->conv;
    const size_t taps = conv->kern_s[2];
    if ((taps != 3 && taps != 5) || conv->kern_s[3] != taps) return "the kernel must be 3x3 or 5x5";
    if (conv->dil[0] != 1 || conv->dil[1] != 1) return "the engine does not dilate";
    if (stride[0] != stride[1] || (j->stride != 1 && j->stride != 2 && j->stride != 4)) {
        return "both strides must be 1, 2 or 4";
    }
    if (conv->pooling && (conv->pooling >> 2 > NEU_POOL_SUBSAMPLE || (size_t)(conv->pooling & 3) + 1 != j->stride)) {
        return "the pooling code does not fit the stride";
    }
    if (pad[0] != pad[1] || (j->pad != 0 && j->pad != taps / 2)) return "padding must be none or half the kernel";
    if (j->qf < 0 || j->qf > MAX_QF) return "qf must be 0 to 16";
    if (!conv->pin || conv->pin % inputs_per_pass(j) || !conv->pout || conv->pout % NEU_NROW) {
        return "channels must fill whole passes";
    }
    if (in_s[0] != conv->pin || conv->kern_s[1] != conv->pin || out_s[0] != conv->pout ||
        conv->kern_s[0] != conv->pout) {
        return "the tensors' channels differ from the kernel's";
    }
    if (j->width % 2) return "the input width must be even";
    if (j->height < taps || j->width < taps) return "the input is smaller than the kernel";
    const size_t lost = taps - 1 - 2 * j->pad;
    if (j->out_height * j->stride != j->height - lost || j->out_width * j->stride != j->width - lost) {
        return "the output size is not the dense result divided by the stride";
    }
    if (!conv->maxog || conv->maxog * NEU_NROW * NEU_NCOL * SLOT_WORDS * sizeof(DATA) * 2 > NEU_WEIGHT_BYTES) {
        return "maxog groups of weights do not fit the weight memory twice";
    }
    if (inputs_per_pass(j) * taps * j->width * sizeof(DATA) * 2 > NEU_INPUT_BYTES ||
        conv->maxog * NEU_NROW * j->stride * j->width * sizeof(DATA) * 2 > NEU_OUTPUT_BYTES) {
        return "the rows under one window do not fit the local memory twice";
    }
    if (!is_shared(input_of(j)) || !is_shared(output_of(j)) || !is_shared(weights_of(j))) {
        return "tensors and weights must lie in neu_DDRmalloc memory, aligned to 4 bytes";
    }
    if (emulation_overlap(input_of(j), output_of(j))) return "input and output overlap";
    return has_wrong_divisors ? "the clock's divisors must be 1 to 63" : clock_fault;
}

int convolution_hw(SPATCONV sc, DATA *input, DATA *output, SOCMAP map, SIZE in_s[3], SIZE out_s[3],
                   SIZE stride[2], SIZE pad[2], bool activate, int qf) {
    emulated_soc *soc = (emulated_soc *)map;
    if (soc->waiting == QUEUE_SLOTS) return refuse("all 15 job slots are in use");
    job queued = {*sc, input, output, in_s[1], in_s[2], out_s[1], out_s[2], stride[0], pad[0], activate, qf, {{0}}, 0};
    if (refuse(broken_limit(&queued, in_s, out_s, stride, pad))) return ERR;
    queued.watched[0] = input_of(&queued), queued.watched[1] = weights_of(&queued);
    emulation_range unused = output_of(&queued);
    for (unsigned ahead = 0; ahead < soc->waiting; ahead++) {
        const job *earlier = &soc->queue[(soc->oldest + ahead) % QUEUE_SLOTS];
        if (emulation_overlap(output_of(earlier), queued.watched[0])) queued.watched[0].bytes = 0;
        if (emulation_overlap(input_of(earlier), unused)) unused.bytes = 0;
    }
    queued.checksum = emulation_checksum(queued.watched, 2);
    emulation_poison(unused);
    const unsigned slot = (soc->oldest + soc->waiting++) % QUEUE_SLOTS;
    soc->queue[slot] = queued;
    return (int)slot;
}

/* Slots are ordered [set of maxog groups][input group][row][column][group in the set]. */
static const DATA *weight_slot(const job *j, size_t output, size_t input_group, size_t column) {
    const size_t group = output / NEU_NROW, row = output % NEU_NROW;
    const size_t first = group - group % j->conv.maxog, left = j->conv.pout / NEU_NROW - first;
    const size_t in_set = left < j->conv.maxog ? left : j->conv.maxog;
    const size_t before = first * input_groups(j) * NEU_NROW * NEU_NCOL;
    const size_t slot = before + ((input_group * NEU_NROW + row) * NEU_NCOL + column) * in_set + group - first;
    return &j->conv.kernel[slot * SLOT_WORDS];
}

/* As [output, input, tap]. The caller frees them. */
static DATA *unpacked_weights(const job *j) {
    const size_t taps = j->conv.kern_s[2] * j->conv.kern_s[3], per_pass = inputs_per_pass(j);
    DATA *kernels = malloc(j->conv.pout * j->conv.pin * taps * sizeof *kernels);
    for (size_t at = 0; kernels && at < j->conv.pout * j->conv.pin; at++) {
        const size_t input = at % j->conv.pin, i = input % per_pass;
        const DATA *slot = weight_slot(j, at / j->conv.pin, input / per_pass, i % NEU_NCOL);
        memcpy(&kernels[at * taps], &slot[9 * (i / NEU_NCOL)], taps * sizeof *kernels);
    }
    return kernels;
}

/* The side of the squares that the pooling unit reads whole. Where it subsamples, the rest is not computed here. */
static size_t pooled_side(const job *j) {
    return j->conv.pooling && j->conv.pooling >> 2 != NEU_POOL_SUBSAMPLE ? j->stride : 1;
}
static size_t computed_pixels(const job *j) { return j->out_height * j->out_width * pooled_side(j) * pooled_side(j); }

static ref_axis axis(const job *j, size_t size, size_t outputs) {
    const int side = (int)pooled_side(j);
    return (ref_axis){(int)size, (int)outputs * side, (int)j->conv.kern_s[2], (int)j->stride / side, 1, (int)j->pad};
}

/* The engine floors and saturates after every group of inputs, and applies ReLU last. */
static void convolve(const job *j, size_t output, const DATA *kernels, int64_t *sums, int64_t *result) {
    const ref_axis down = axis(j, j->height, j->out_height), across = axis(j, j->width, j->out_width);
    const size_t per_pass = inputs_per_pass(j), pixels = computed_pixels(j), taps = (size_t)down.taps * across.taps;
    for (size_t at = 0; at < pixels; at++) result[at] = weight_slot(j, output, 0, 0)[BIAS_WORD];
    for (size_t first = 0; first < j->conv.pin; first += per_pass) {
        memset(sums, 0, pixels * sizeof *sums);
        for (size_t i = first; i < first + per_pass; i++) {
            ref_add_plane(down, across, &j->input[i * j->height * j->width],
                          &kernels[(output * j->conv.pin + i) * taps], sums);
        }
        const DATA lowest = j->activate && first + per_pass == j->conv.pin ? 0 : INT16_MIN;
        for (size_t at = 0; at < pixels; at++)
            result[at] = ref_clamped(result[at] + (sums[at] >> j->qf), lowest, INT16_MAX);
    }
}

static void pool(const job *j, const int64_t *plane, DATA *to) {
    const size_t side = pooled_side(j), columns = j->out_width * side;
    for (size_t at = 0; at < j->out_height * j->out_width; at++) {
        const int64_t *square = &plane[(at / j->out_width * columns + at % j->out_width) * side];
        int64_t largest = INT16_MIN, total = 0;
        for (size_t i = 0; i < side * side; i++) {
            const int64_t value = square[i / side * columns + i % side];
            largest = value > largest ? value : largest;
            total += value;
        }
        to[at] = (DATA)(j->conv.pooling >> 2 == NEU_POOL_MAX ? largest : total / (int64_t)(side * side));
    }
}

static void count(const job *j, const DATA *kernels) {
    const size_t groups = j->conv.pout / NEU_NROW, sets = (groups + j->conv.maxog - 1) / j->conv.maxog;
    const size_t depth = j->conv.pin * j->conv.kern_s[2] * j->conv.kern_s[3];
    neudnn_counters.jobs++;
    neudnn_counters.macs += emulation_used_weights(kernels, j->conv.pout, depth, sizeof(DATA)) * computed_pixels(j);
    const uint64_t streaming = j->height * j->width / 2; /* two pixels a cycle */
    neudnn_counters.cycles += groups * input_groups(j) * (streaming > SETUP_CYCLES ? streaming : SETUP_CYCLES);
    neudnn_counters.bytes_moved += sets * input_of(j).bytes + weights_of(j).bytes + output_of(j).bytes;
}

static const char *execute(const job *j) {
    if (emulation_checksum(j->watched, 2) != j->checksum)
        return "a job's input or weights changed while it was running";
    int64_t *sums = malloc(2 * computed_pixels(j) * sizeof *sums);
    DATA *kernels = sums ? unpacked_weights(j) : NULL;
    if (!kernels) return free(sums), "the host is out of memory";
    for (size_t output = 0; output < j->conv.pout; output++) {
        convolve(j, output, kernels, sums, sums + computed_pixels(j));
        pool(j, sums + computed_pixels(j), &j->output[output * j->out_height * j->out_width]);
    }
    count(j, kernels);
    free(kernels), free(sums);
    return clock_fault;
}

/* Jobs finish in order, so waiting for one finishes those before it. */
RET convolution_wait(SOCMAP map, int job_id) {
    emulated_soc *soc = (emulated_soc *)map;
    if (job_id < 0 || job_id >= QUEUE_SLOTS) return refuse("there is no such job");
    const unsigned ahead = ((unsigned)job_id + QUEUE_SLOTS - soc->oldest) % QUEUE_SLOTS;
    if (ahead >= soc->waiting) return OK;
    RET status = OK;
    for (unsigned done = 0; done <= ahead; done++) {
        if (refuse(execute(&soc->queue[soc->oldest]))) status = ERR;
        soc->oldest = (soc->oldest + 1) % QUEUE_SLOTS;
        soc->waiting--;
    }
    return status;
}

RET fully_connected(LINEAR_FP16 lin, int16_t *input, int16_t *output, SIZE in_s, SIZE out_s) {
    if (lin->in_s != in_s || lin->out_s != out_s) return refuse("the tensors' sizes differ from the layer's");
    const ref_axis one = {1, 1, 1, 1, 1, 0};
    const ref_fixed_conv layer = {one, one,     (int)in_s, (int)out_s, 1,         2,         2,        2,
                                  2,   lin->qf, lin->qf,   32,         REF_FLOOR, INT16_MIN, INT16_MAX};
    return refuse(ref_fixed_convolve(&layer, input, lin->weights, lin->bias, output));
}

RET maxpool(int16_t *input, int16_t *output, SIZE in_s[3], SIZE out_s[3], SIZE kern_s[2], SIZE stride[2], SIZE pad[2]) {
    if (kern_s[0] > MAX_POOL_TAPS || kern_s[1] > MAX_POOL_TAPS) return refuse("a pool's window is at most 3x3");
    ref_axis axes[2];
    for (int i = 0; i < 2; i++)
        axes[i] = (ref_axis){(int)in_s[i + 1], (int)out_s[i + 1], (int)kern_s[i], (int)stride[i], 1, (int)pad[i]};
    ref_max_planes(axes[0], axes[1], (int)in_s[0], sizeof *input, 0, input, output);
    return OK;
}
