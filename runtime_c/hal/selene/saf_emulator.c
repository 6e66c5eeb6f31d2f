/* SAF and HLSinf without the FPGA: the engine's arithmetic, its limits, and runs that end only when waited for. */
#include "emulation.h"
#include "hlsinf.h"
#include "hlsinf_config.h"
#include "saf.h"

#if HLSINF_INTEGER
typedef uint8_t data;
typedef int8_t weight;
typedef int32_t sum;
#define LOWEST_MAXIMUM 0
#else
typedef float data, weight, sum;
#define LOWEST_MAXIMUM -9999999
#endif

enum { TAPS = 9, MAX_PAD = 2, MAX_STRIDE = 2, CPI = HLSINF_CPI, CPO = HLSINF_CPO };
enum { INPUT, WEIGHTS, BIAS, NORM, ADDEND, OUTPUT, TENSORS };

#define PHYSICAL_MASK UINT64_C(0x5000000000000000) /* so that a virtual address is no physical one */

struct SAF_Kernel {
    int32_t n[HLSINF_ARGUMENTS];
    uint64_t addresses[HLSINF_ARGUMENTS], given;
    emulation_range tensors[TENSORS];
    uint32_t checksum;
    bool is_running;
};

emulation_counters hlsinf_counters; /* a cycle for each pixel of each pair of blocks: no transfers or set-up */
static emulation_heap memory = {HLSINF_SHARED_BYTES, NULL};
static SAF_Kernel engine;
static bool is_initialised;

static int refuse(const char *reason) { return emulation_refuses("SELENE", reason); }

static int conv_rows(const int32_t n[]) {
    return (n[HLSINF_ROWS] + n[HLSINF_PT] + n[HLSINF_PB] - 3 + n[HLSINF_SH]) / n[HLSINF_SH];
}
static int conv_columns(const int32_t n[]) {
    return (n[HLSINF_W_IN] + n[HLSINF_PL] + n[HLSINF_PR] - 3 + n[HLSINF_SW]) / n[HLSINF_SW];
}
static int pool_side(const int32_t n[]) { return n[HLSINF_ENABLE_MAXPOOLING] || n[HLSINF_ENABLE_AVGPOOLING] ? 2 : 1; }
static int upsize_side(const int32_t n[]) { return n[HLSINF_ENABLE_UPSIZE] ? 2 : 1; }
static size_t block_pixels(const int32_t n[]) {
    return (size_t)n[HLSINF_HO] * n[HLSINF_WO] * upsize_side(n) * upsize_side(n);
}

/* What a run writes of one block of outputs. */
static emulation_range band_of(const SAF_Kernel *k, int block) {
    const int32_t *n = k->n;
    const size_t pixels = (size_t)conv_rows(n) / pool_side(n) * n[HLSINF_WO] * upsize_side(n) * upsize_side(n);
    const data *blocks = k->tensors[OUTPUT].start;
    return (emulation_range){&blocks[(block * block_pixels(n) + n[HLSINF_WRITE_OFFSET]) * CPO],
                             pixels * CPO * sizeof(data)};
}

static const char *broken_shape(const int32_t n[]) {
    for (int i = HLSINF_PT; i <= HLSINF_PR; i++) {
        if (n[i] < 0 || n[i] > MAX_PAD) return "a pad must be 0 to 2";
    }
    if (n[HLSINF_SH] < 1 || n[HLSINF_SH] > MAX_STRIDE || n[HLSINF_SW] < 1 || n[HLSINF_SW] > MAX_STRIDE)
        return "a stride must be 1 or 2";
    if (n[HLSINF_I_ITER] < 1 || n[HLSINF_I] != n[HLSINF_I_ITER] * CPI || n[HLSINF_O] % CPO)
        return "channels must fill whole blocks";
    if (n[HLSINF_O_ITER_FIRST] < 0 || n[HLSINF_O_ITER_FIRST] > n[HLSINF_O_ITER_LAST] ||
        n[HLSINF_O_ITER_LAST] >= n[HLSINF_O] / CPO) {
        return "there are no such blocks of outputs";
    }
    const int rows = conv_rows(n), columns = conv_columns(n), side = pool_side(n);
    if (n[HLSINF_ROWS] < 1 || n[HLSINF_W_IN] < 1 || rows < 1 || columns < 1) return "the result is empty";
    if (n[HLSINF_W_IN] + n[HLSINF_PL] + n[HLSINF_PR] > HLSINF_WMAX) return "a row is wider than WMAX";
    if (rows > HLSINF_HMAX) return "a band is taller than HMAX";
    if (rows % side || columns % side) return "pooling needs even sizes";
    if (columns != n[HLSINF_WO] * side) return "WO is not the width of the result";
    const int64_t read_end = n[HLSINF_READ_OFFSET] + (int64_t)n[HLSINF_ROWS] * n[HLSINF_W_IN];
    const size_t written = (size_t)rows / side * n[HLSINF_WO] * upsize_side(n) * upsize_side(n);
    if (n[HLSINF_READ_OFFSET] < 0 || read_end > (int64_t)n[HLSINF_H_IN] * n[HLSINF_W_IN] ||
        n[HLSINF_WRITE_OFFSET] < 0 || n[HLSINF_WRITE_OFFSET] + written > block_pixels(n)) {
        return "the band leaves its image";
    }
    if (n[HLSINF_ENABLE_ADD] && n[HLSINF_ENABLE_UPSIZE] && n[HLSINF_WRITE_OFFSET])
        return "add and upsize need different offsets";
    if (HLSINF_INTEGER ? n[HLSINF_ENABLE_STM] : n[HLSINF_ENABLE_SHIFT]) return "this configuration lacks that stage";
    if (HLSINF_INTEGER && (n[HLSINF_ENABLE_AVGPOOLING] || n[HLSINF_ENABLE_BATCH_NORM]))
        return "that stage would wrap in 8 bits";
    return n[HLSINF_POS_SHIFT] < 0 || n[HLSINF_POS_SHIFT] > 31 ? "a shift must be 0 to 31" : NULL;
}

static const char *locate_tensors(SAF_Kernel *k) {
    const int32_t *n = k->n;
    const size_t outputs = (size_t)n[HLSINF_O];
    const int arguments[TENSORS] = {HLSINF_PTR_DATA, HLSINF_PTR_KERNEL,   HLSINF_PTR_BIAS,
                                    HLSINF_B_PTR,    HLSINF_PTR_DATA_ADD, HLSINF_PTR_OUT};
    const size_t bytes[TENSORS] = {
        (size_t)n[HLSINF_I] * n[HLSINF_H_IN] * n[HLSINF_W_IN] * sizeof(data),
        outputs * n[HLSINF_I] * TAPS * sizeof(weight),
        outputs * sizeof(sum),
        n[HLSINF_ENABLE_BATCH_NORM] ? outputs * 4 * sizeof(data) : 0,
        n[HLSINF_ENABLE_ADD] ? outputs * n[HLSINF_HO] * n[HLSINF_WO] * sizeof(data) : 0,
        outputs * block_pixels(n) * sizeof(data),
    };
    for (int i = 0; i < TENSORS; i++) {
        const uint64_t address = k->addresses[arguments[i]] ^ PHYSICAL_MASK;
        k->tensors[i] = (emulation_range){(void *)(uintptr_t)address, bytes[i]};
        if (bytes[i] && (address % 8 || !emulation_is_allocated(&memory, k->tensors[i]))) {
            return "tensors must lie in a SAF buffer, aligned, and be given by their physical address";
        }
    }
    return emulation_overlap(k->tensors[INPUT], k->tensors[OUTPUT]) ? "input and output overlap" : NULL;
}

/* The weights of one block of outputs are [block of inputs][output][input][tap]. As [tap][input][output]: */
static void unpack(const SAF_Kernel *k, int block, sum *by_tap) {
    const size_t inputs = (size_t)k->n[HLSINF_I];
    const weight *packed = (const weight *)k->tensors[WEIGHTS].start + block * inputs * CPO * TAPS;
    for (size_t at = 0; at < inputs * CPO * TAPS; at++) {
        const size_t input = at / (TAPS * CPI * CPO) * CPI + at / TAPS % CPI;
        by_tap[(at % TAPS * inputs + input) * CPO + at / (TAPS * CPI) % CPO] = packed[at];
    }
}

static void convolve(const SAF_Kernel *k, int block, const sum *by_tap, int row, int column, sum sums[CPO]) {
    const int32_t *n = k->n;
    const data *image = (const data *)k->tensors[INPUT].start + n[HLSINF_READ_OFFSET] * CPI;
    memcpy(sums, (const sum *)k->tensors[BIAS].start + block * CPO, CPO * sizeof *sums);
    for (int tap = 0; tap < TAPS; tap++) {
        const int y = row * n[HLSINF_SH] + tap / 3 - n[HLSINF_PT], x = column * n[HLSINF_SW] + tap % 3 - n[HLSINF_PL];
        if (y < 0 || y >= n[HLSINF_ROWS] || x < 0 || x >= n[HLSINF_W_IN]) continue;
        for (int group = 0; group < n[HLSINF_I_ITER]; group++) {
            const data *pixel = &image[(((size_t)group * n[HLSINF_H_IN] + y) * n[HLSINF_W_IN] + x) * CPI];
            const sum *weights = &by_tap[(tap * n[HLSINF_I] + group * CPI) * CPO];
            sum part[CPO] = {0};
            for (int i = 0; i < CPI; i++) {
                for (int o = 0; o < CPO; o++) part[o] += pixel[i] * weights[i * CPO + o];
            }
            for (int o = 0; o < CPO; o++) sums[o] += part[o];
        }
    }
}

/* In integers, ReLU does nothing, and what is not clipped wraps. */
static data activated(const int32_t n[], sum x) {
#if HLSINF_INTEGER
    const int shift = n[HLSINF_ENABLE_SHIFT] ? n[HLSINF_POS_SHIFT] : 0;
    x = n[HLSINF_DIR_SHIFT] == HLSINF_SHIFT_RIGHT ? x >> shift : (sum)((uint32_t)x << shift);
#endif
    const sum low = (sum)n[HLSINF_MIN_CLIP], high = (sum)n[HLSINF_MAX_CLIP];
    if (n[HLSINF_ENABLE_CLIPPING]) x = x < low ? low : x > high ? high : x;
#if !HLSINF_INTEGER
    float factor;
    memcpy(&factor, &n[HLSINF_RELU_FACTOR], sizeof factor);
    if (n[HLSINF_ENABLE_RELU] && x < 0) x *= factor;
    if (n[HLSINF_ENABLE_STM]) x *= tanhf(log1pf(expf(x)));
#endif
    return (data)x;
}

/* The stages after the activations, for one pixel of the pooled result. */
static void compute_pixel(const SAF_Kernel *k, int block, const sum *by_tap, int row, int column, data result[CPO]) {
    const int32_t *n = k->n;
    const int side = pool_side(n);
    for (int o = 0; o < CPO; o++) result[o] = n[HLSINF_ENABLE_MAXPOOLING] ? LOWEST_MAXIMUM : 0;
    for (int i = 0; i < side * side; i++) {
        sum sums[CPO];
        convolve(k, block, by_tap, row * side + i / 2, column * side + i % 2, sums);
        for (int o = 0; o < CPO; o++) {
            const data x = activated(n, sums[o]);
            result[o] = !n[HLSINF_ENABLE_MAXPOOLING] ? result[o] + x / (side * side) : x > result[o] ? x : result[o];
        }
    }
    const size_t pixel =
        (size_t)block * n[HLSINF_HO] * n[HLSINF_WO] + n[HLSINF_WRITE_OFFSET] + row * n[HLSINF_WO] + column;
    for (int o = 0; o < CPO; o++) {
        if (n[HLSINF_ENABLE_BATCH_NORM]) {
            const data *norm = (const data *)k->tensors[NORM].start + (block * CPO + o) * 4;
            result[o] = (data)(norm[1] * ((result[o] - norm[2]) / sqrtf(norm[3] + 1e-5f)) + norm[0]);
        }
        if (n[HLSINF_ENABLE_ADD]) result[o] += ((const data *)k->tensors[ADDEND].start)[pixel * CPO + o];
    }
}

static const char *execute(const SAF_Kernel *k) {
    if (emulation_checksum(k->tensors, OUTPUT) != k->checksum)
        return "a run's input or weights changed while it was running";
    const int32_t *n = k->n;
    const int width = n[HLSINF_WO], side = upsize_side(n), pixels = conv_rows(n) * conv_columns(n);
    const size_t depth = (size_t)n[HLSINF_I] * TAPS;
    sum *by_tap = malloc(depth * CPO * sizeof *by_tap);
    if (!by_tap) return "the host is out of memory";
    for (int block = n[HLSINF_O_ITER_FIRST]; block <= n[HLSINF_O_ITER_LAST]; block++) {
        data *band = (data *)(uintptr_t)band_of(k, block).start, result[CPO];
        unpack(k, block, by_tap);
        for (int at = 0; at < pixels / (pool_side(n) * pool_side(n)); at++) {
            compute_pixel(k, block, by_tap, at / width, at % width, result);
            for (int i = 0; i < side * side; i++) {
                memcpy(&band[((at / width * side + i / 2) * width * side + at % width * side + i % 2) * CPO], result,
                       sizeof result);
            }
        }
        hlsinf_counters.macs += emulation_used_weights(by_tap, depth, CPO, sizeof *by_tap) * pixels;
        hlsinf_counters.cycles += (uint64_t)n[HLSINF_I_ITER] * n[HLSINF_ROWS] * n[HLSINF_W_IN];
        hlsinf_counters.bytes_moved += band_of(k, block).bytes + depth * CPO * sizeof(weight) +
                                       (size_t)n[HLSINF_I] * n[HLSINF_ROWS] * n[HLSINF_W_IN] * sizeof(data);
    }
    hlsinf_counters.jobs++;
    free(by_tap);
    return NULL;
}

static int await_interrupt(void) {
    const bool was_running = engine.is_running;
    engine.is_running = false;
    return was_running && refuse(execute(&engine));
}

int SAF_Init(const char *configuration_file) {
    (void)configuration_file;
    is_initialised = true;
    return 0;
}

SAF_Kernel *SAF_getKernel(const char *name) {
    return refuse(!is_initialised            ? "SAF_Init comes first"
                  : strcmp(name, "k_conv2D") ? "there is no such kernel"
                                             : NULL)
               ? NULL
               : &engine;
}

int SAF_bufferAlloc(SAF_Buffer *buffer, size_t bytes) {
    unsigned char *start = emulation_allocate(&memory, bytes);
    *buffer = (SAF_Buffer){start, (uintptr_t)start ^ PHYSICAL_MASK, bytes};
    return refuse(start ? NULL : "the shared memory is full");
}

int SAF_setArg(SAF_Kernel *kernel, unsigned index, const void *value, size_t bytes) {
    if (index >= HLSINF_ARGUMENTS || bytes != (HLSINF_IS_POINTER(index) ? 8u : 4u))
        return refuse("there is no such argument");
    if (await_interrupt()) return 1;
    memcpy(HLSINF_IS_POINTER(index) ? (void *)&kernel->addresses[index] : (void *)&kernel->n[index], value, bytes);
    kernel->given |= UINT64_C(1) << index;
    return 0;
}

static unsigned char *item_of(const SAF_Buffer *buffer, size_t offset, size_t bytes) {
    const bool fits = buffer->data && offset <= buffer->bytes && bytes <= buffer->bytes - offset;
    return refuse(fits ? NULL : "the item lies outside its buffer") ? NULL : buffer->data + offset;
}

int SAF_bufferAddItem(SAF_Buffer *buffer, size_t offset, const void *item, size_t bytes) {
    unsigned char *to = item_of(buffer, offset, bytes);
    if (to) memcpy(to, item, bytes);
    return !to;
}

int SAF_runKernel(SAF_Kernel *kernel, SAF_Mode mode) {
    if (await_interrupt()) return 1;
    if (kernel->given + 1 != UINT64_C(1) << HLSINF_ARGUMENTS) return refuse("an argument has not been set");
    if (refuse(broken_shape(kernel->n)) || refuse(locate_tensors(kernel))) return 1;
    for (int block = kernel->n[HLSINF_O_ITER_FIRST]; block <= kernel->n[HLSINF_O_ITER_LAST]; block++)
        emulation_poison(band_of(kernel, block));
    kernel->checksum = emulation_checksum(kernel->tensors, OUTPUT);
    kernel->is_running = true;
    return mode == SAF_POLLING && await_interrupt();
}

void *SAF_bufferGetItem(SAF_Buffer *buffer, size_t offset, size_t bytes) {
    return await_interrupt() ? NULL : item_of(buffer, offset, bytes);
}

int SAF_bufferFree(SAF_Buffer *buffer) {
    const int status = refuse(engine.is_running ? "a run was never waited for" : NULL);
    engine.is_running = false;
    emulation_free(&memory, buffer->data);
    *buffer = (SAF_Buffer){0};
    return status;
}
