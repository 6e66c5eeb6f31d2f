/* NeuDNN without the board: the engine's arithmetic, its limits and its job queue.
 * A job runs only when it is waited for, so a missing wait shows as a wrong result or an error.
 * Like the driver, it keeps global state: use it from one thread at a time. */
#include "neudnn_emulator.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "neudnn.h"
#include "neudnn_config.h"

enum { QUEUE_SLOTS = 15, SLOT_WORDS = 32, BIAS_WORD = 27, MAX_QF = 16, POISON = 0x5a };

typedef struct allocation {
    struct allocation *next;
    unsigned char *memory;
    size_t bytes;
} allocation;

typedef struct {
    struct spatconv conv;
    const DATA *input;
    DATA *output;
    size_t height, width, out_height, out_width, stride, pad;
    bool activate;
    int qf;
    uint32_t checksum; /* of what the job reads */
} job;

struct soc_map {
    job queue[QUEUE_SLOTS];
    unsigned oldest, waiting;
    DATA *weights;
};

static allocation *allocations;
static neudnn_counters counters;

neudnn_counters neudnn_emulator_counters(void) { return counters; }

static RET refuse(const char *reason) {
    fprintf(stderr, "NEURAghe emulator: %s\n", reason);
    return ERR;
}

void *neu_DDRmalloc(size_t bytes) {
    if (bytes > NEU_DDR_BYTES - counters.shared_bytes) return refuse("the shared memory is full"), NULL;
    allocation *entry = malloc(sizeof *entry);
    unsigned char *memory = malloc(bytes ? bytes : 1);
    if (!entry || !memory) return free(entry), free(memory), NULL;
    memset(memory, POISON, bytes);
    *entry = (allocation){allocations, memory, bytes};
    allocations = entry;
    counters.shared_bytes += bytes;
    return memory;
}

void neu_DDRfree(void *memory) {
    for (allocation **link = &allocations; *link; link = &(*link)->next) {
        allocation *entry = *link;
        if (entry->memory != memory) continue;
        *link = entry->next;
        counters.shared_bytes -= entry->bytes;
        free(memory);
        free(entry);
        return;
    }
}

static bool is_shared(const DATA *data, size_t words) {
    for (const allocation *entry = allocations; entry; entry = entry->next) {
        const uintptr_t offset = (uintptr_t)data - (uintptr_t)entry->memory;
        if (offset <= entry->bytes && words * sizeof(DATA) <= entry->bytes - offset) return offset % 4 == 0;
    }
    return false;
}

void init_soc(SOCMAP *socs, DATA **wPointer, int MAXMEM, int SWAPMEM, char *bitstream_file) {
    (void)SWAPMEM, (void)bitstream_file;
    *wPointer = neu_DDRmalloc((size_t)MAXMEM * sizeof(DATA));
    *socs = *wPointer ? calloc(1, sizeof **socs) : NULL;
    if (*socs) (*socs)->weights = *wPointer;
    else neu_DDRfree(*wPointer);
}

int munmap_soc(SOCMAP *socs) {
    const RET status = (*socs)->waiting ? refuse("a job was never waited for") : OK;
    neu_DDRfree((*socs)->weights);
    free(*socs);
    *socs = NULL;
    return status;
}

SPATCONV spatconv_create(void) { return calloc(1, sizeof(struct spatconv)); }

RET spatconv_destroy(SPATCONV sc) {
    free(sc);
    return OK;
}

/* A column of the engine takes three 3x3 kernels or one 5x5. */
static size_t inputs_per_pass(const job *j) { return NEU_NCOL * (j->conv.kern_s[2] == 3 ? 3 : 1); }
static size_t input_groups(const job *j) { return j->conv.pin / inputs_per_pass(j); }
static size_t input_words(const job *j) { return j->conv.pin * j->height * j->width; }
static size_t output_words(const job *j) { return j->conv.pout * j->out_height * j->out_width; }
static size_t weight_words(const job *j) { return j->conv.pout * input_groups(j) * NEU_NCOL * SLOT_WORDS; }

static uint32_t add_to_checksum(uint32_t sum, const DATA *data, size_t words) {
    for (size_t i = 0; i < words; i++) sum += (uint32_t)(uint16_t)data[i] * (uint32_t)(2 * i + 1);
    return sum;
}

static uint32_t checksum(const job *j) {
    return add_to_checksum(add_to_checksum(0, j->input, input_words(j)), j->conv.kernel, weight_words(j));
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
    if (in_s[0] != conv->pin || conv->kern_s[1] != conv->pin || out_s[0] != conv->pout || conv->kern_s[0] != conv->pout) {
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
    if (!is_shared(j->input, input_words(j)) || !is_shared(j->output, output_words(j)) ||
        !is_shared(conv->kernel, weight_words(j))) {
        return "tensors and weights must lie in neu_DDRmalloc memory, aligned to 4 bytes";
    }
    const uintptr_t input = (uintptr_t)j->input, output = (uintptr_t)j->output;
    if (input < output + output_words(j) * sizeof(DATA) && output < input + input_words(j) * sizeof(DATA)) {
        return "input and output overlap";
    }
    return NULL;
}

int convolution_hw(SPATCONV sc, DATA *input, DATA *output, SOCMAP soc, SIZE in_s[3], SIZE out_s[3],
                   SIZE stride[2], SIZE pad[2], bool activate, int qf) {
    if (soc->waiting == QUEUE_SLOTS) return refuse("all 15 job slots are in use");
    job queued = {*sc, input, output, in_s[1], in_s[2], out_s[1], out_s[2], stride[0], pad[0], activate, qf, 0};
    const char *reason = broken_limit(&queued, in_s, out_s, stride, pad);
    if (reason) return refuse(reason);
    queued.checksum = checksum(&queued);
    memset(output, POISON, output_words(&queued) * sizeof(DATA));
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

static size_t dense_width(const job *j) { return j->out_width * j->stride; }

/* Adds one input plane's products to a row of sums. */
static void add_plane(const job *j, const DATA *plane, const DATA *kernel, size_t row, int64_t *sums) {
    const size_t taps = j->conv.kern_s[2], columns = dense_width(j);
    for (size_t tap = 0; tap < taps * taps; tap++) {
        const size_t y = row + tap / taps - j->pad; /* wraps around in the padding */
        if (!kernel[tap] || y >= j->height) continue;
        for (size_t column = 0; column < columns; column++) {
            const size_t x = column + tap % taps - j->pad;
            if (x < j->width) sums[column] += (int32_t)plane[y * j->width + x] * kernel[tap];
        }
    }
}

/* The engine floors and saturates after every group of inputs, and applies ReLU last. */
static void convolve_row(const job *j, size_t output, size_t row, int64_t *sums, int64_t *result) {
    const size_t per_pass = inputs_per_pass(j), columns = dense_width(j);
    for (size_t column = 0; column < columns; column++) result[column] = weight_slot(j, output, 0, 0)[BIAS_WORD];
    for (size_t group = 0; group < input_groups(j); group++) {
        memset(sums, 0, columns * sizeof *sums);
        for (size_t i = 0; i < per_pass; i++) {
            const DATA *plane = &j->input[(group * per_pass + i) * j->height * j->width];
            add_plane(j, plane, weight_slot(j, output, group, i % NEU_NCOL) + 9 * (i / NEU_NCOL), row, sums);
        }
        const DATA lowest = j->activate && group + 1 == input_groups(j) ? 0 : INT16_MIN;
        for (size_t column = 0; column < columns; column++) {
            const int64_t total = result[column] + (sums[column] >> j->qf);
            result[column] = total < lowest ? lowest : total > INT16_MAX ? INT16_MAX : total;
        }
    }
}

/* The pooling unit turns each square of the dense result into one value. */
static void compute_row(const job *j, size_t output, size_t row, int64_t *work) {
    const int method = j->conv.pooling ? j->conv.pooling >> 2 : NEU_POOL_SUBSAMPLE;
    const size_t side = method == NEU_POOL_SUBSAMPLE ? 1 : j->stride, columns = dense_width(j);
    int64_t *dense = work + columns;
    for (size_t y = 0; y < side; y++) convolve_row(j, output, row * j->stride + y, work, dense + y * columns);
    for (size_t column = 0; column < j->out_width; column++) {
        int64_t largest = INT16_MIN, total = 0;
        for (size_t i = 0; i < side * side; i++) {
            const int64_t value = dense[i / side * columns + column * j->stride + i % side];
            largest = value > largest ? value : largest;
            total += value;
        }
        const int64_t pooled = method == NEU_POOL_MAX ? largest : total / (int64_t)(side * side);
        j->output[(output * j->out_height + row) * j->out_width + column] = (DATA)pooled;
    }
}

static RET execute(const job *j) {
    if (checksum(j) != j->checksum) return refuse("a job's input or weights changed while it was running");
    int64_t *work = malloc((1 + j->stride) * dense_width(j) * sizeof *work);
    if (!work) return refuse("the host is out of memory");
    for (size_t output = 0; output < j->conv.pout; output++) {
        for (size_t row = 0; row < j->out_height; row++) compute_row(j, output, row, work);
    }
    free(work);
    const size_t groups = j->conv.pout / NEU_NROW, sets = (groups + j->conv.maxog - 1) / j->conv.maxog;
    counters.jobs++;
    counters.cycles += (uint64_t)groups * input_groups(j) * j->height * j->width / 2; /* two pixels a cycle */
    counters.bytes_moved += (sets * input_words(j) + weight_words(j) + output_words(j)) * sizeof(DATA);
    return OK;
}

/* Jobs finish in order, so waiting for one finishes those before it. */
RET convolution_wait(SOCMAP soc, int job_id) {
    if (job_id < 0 || job_id >= QUEUE_SLOTS) return refuse("there is no such job");
    const unsigned ahead = ((unsigned)job_id + QUEUE_SLOTS - soc->oldest) % QUEUE_SLOTS;
    if (ahead >= soc->waiting) return OK;
    RET status = OK;
    for (unsigned done = 0; done <= ahead; done++) {
        if (execute(&soc->queue[soc->oldest]) != OK) status = ERR;
        soc->oldest = (soc->oldest + 1) % QUEUE_SLOTS;
        soc->waiting--;
    }
    return status;
}
