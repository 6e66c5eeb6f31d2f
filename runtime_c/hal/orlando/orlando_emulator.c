/* Orlando without the chip: its arithmetic, its limits, its epochs and its power switches. */
#include "emulation.h"
#include "orlando.h"
#include "orlando_config.h"
#include "ref_planes.h"

enum { UNITS = 24, SUM_BITS = 40, MACS_PER_CA = 36, MACS_PER_DSP = 2, MAX_MODELS = 64 };

typedef struct {
    const OrlandoConvOptions *options;
    ref_fixed_conv layer;
    emulation_range reads[3], writes; /* input, weights and bias */
    uint32_t checksum;
} kernel;

typedef struct {
    kernel *conv;
    void (*task)(void);
} job;

emulation_counters orlando_ca_counters, orlando_dsp_counters; /* cycles are those of the multipliers alone */

static struct {
    kernel *kernels;
    unsigned first_id, count;
} models[MAX_MODELS];
static unsigned next_id;
static job epoch[UNITS];
static unsigned epoch_jobs;
static uint32_t busy_units, gated_units;
static const size_t bank_sizes[] = ORLANDO_BANK_BYTES;
enum { BANKS = sizeof bank_sizes / sizeof *bank_sizes };
static struct {
    emulation_range range;
    bool is_gated;
} banks[BANKS];
static const char *fault; /* of a call that cannot report it */

static bool accepted(const char *reason) { return !emulation_refuses("Orlando", reason); }

bool AllocateKernels(unsigned count, unsigned *first_id) {
    for (int model = 0; model < MAX_MODELS; model++) {
        if (models[model].kernels || !(models[model].kernels = calloc(count + 1, sizeof(kernel)))) continue;
        *first_id = models[model].first_id = next_id;
        models[model].count = count;
        next_id += count + 1;
        return true;
    }
    return accepted("there are no more identifiers");
}

void ReleaseKernels(unsigned first_id) {
    accepted(epoch_jobs ? "an epoch was never waited for" : NULL);
    epoch_jobs = busy_units = 0;
    for (int model = 0; model < MAX_MODELS; model++) {
        if (models[model].first_id == first_id) free(models[model].kernels), models[model].kernels = NULL;
    }
}

static kernel *kernel_of(unsigned id) {
    for (int model = 0; model < MAX_MODELS; model++) {
        const unsigned index = id - models[model].first_id;
        if (models[model].kernels && index < models[model].count) return &models[model].kernels[index];
    }
    return NULL;
}

bool ConfigureConv(unsigned id, const OrlandoConvOptions *options) {
    kernel *k = kernel_of(id);
    if (k) *k = (kernel){.options = options};
    return accepted(k ? NULL : "the identifier is not allocated");
}

static int count_units(uint32_t units) { return units ? (int)(units & 1) + count_units(units >> 1) : 0; }

static ref_axis axis(const OrlandoConvOptions *o, int index, unsigned size, unsigned stride) {
    const unsigned padded = o->pads[index] + size + o->pads[index + 2], taps = o->kernel[index];
    const unsigned outputs = stride && padded >= taps ? (padded - taps) / stride + 1 : 0;
    return (ref_axis){(int)size, (int)outputs, (int)taps, (int)stride, 1, (int)o->pads[index]};
}

static const char *broken_limit(const kernel *k, unsigned precision) {
    const OrlandoConvOptions *o = k->options;
    const ref_fixed_conv *layer = &k->layer;
    const int chain = count_units(o->units);
    if (!chain || o->units & ~ORLANDO_UNITS) return "there is no such unit";
    if (o->units & ORLANDO_ALL_DSPS && chain > 1) return "a DSP cannot be chained";
    if (chain > ORLANDO_MAX_CHAIN || chain > layer->inputs) return "the chain is too long";
    if (precision != 8 && precision != 16) return "the precision must be 8 or 16";
    if (o->weight_bits != 8 && o->weight_bits != (o->codebook ? 4 : precision))
        return "the weights have the wrong width";
    if (o->shift > 31 || o->bias_shift > 31) return "a shift is above 31";
    if (!layer->inputs || !layer->outputs || !layer->down.outputs || !layer->across.outputs)
        return "the result is empty";
    for (int i = 0; i < 4; i++) {
        if (o->pads[i] >= o->kernel[i % 2]) return "each pad must be smaller than the kernel";
    }
    if (o->depthwise && layer->inputs != layer->outputs) return "a depthwise layer has as many outputs as inputs";
    if (emulation_overlap(k->reads[0], k->writes)) return "input and output overlap";
    if ((uintptr_t)k->reads[0].start % layer->x_bytes || (uintptr_t)k->writes.start % layer->y_bytes)
        return "a tensor is misaligned";
    if (o->units & ORLANDO_ALL_DSPS) return NULL;
    if (o->depthwise) return "an accelerator has no depthwise convolution";
    if (o->kernel[0] > ORLANDO_MAX_TAPS || o->kernel[1] > ORLANDO_MAX_TAPS)
        return "the kernel is too large for an accelerator";
    if (layer->down.stride > ORLANDO_MAX_TAPS || layer->across.stride > ORLANDO_MAX_TAPS)
        return "the stride is too long";
    return layer->across.size > ORLANDO_LINE_PIXELS ? "a row does not fit the line buffer" : NULL;
}

bool InstantiateConv(unsigned id, void *input, void *output, void *weights, void *bias, unsigned stride,
                     unsigned inputs, unsigned outputs, unsigned height, unsigned width, unsigned precision) {
    kernel *k = kernel_of(id);
    if (!k || !k->options) return accepted("the kernel is not configured");
    const OrlandoConvOptions *o = k->options;
    const int bytes = precision == 8 ? 1 : 2, y_bytes = o->wide ? 4 : bytes;
    const int32_t high = (int32_t)ref_highest(8 * y_bytes);
    const ref_fixed_conv layer = {
        axis(o, 0, height, o->row_stride), axis(o, 1, width, stride), (int)inputs, (int)outputs,
        o->depthwise && inputs ? (int)inputs : 1, bytes, 2, 2, y_bytes, (int)o->bias_shift, (int)o->shift, SUM_BITS,
        REF_HALF_UP, o->relu ? 0 : -high - 1, high};
    k->layer = layer;
    k->reads[0] = (emulation_range){input, ref_fixed_inputs(&layer) * bytes};
    k->reads[1] = (emulation_range){weights, (outputs * ref_fixed_depth(&layer) * o->weight_bits + 7) / 8};
    k->reads[2] = (emulation_range){bias, outputs * sizeof(int16_t)};
    k->writes = (emulation_range){output, outputs * ref_fixed_pixels(&layer) * y_bytes};
    const char *reason = broken_limit(k, precision);
    if (reason) *k = (kernel){0};
    return accepted(reason);
}

static const char *start(uint32_t units, job started) {
    if (units & gated_units) return "the unit is switched off";
    if (units & busy_units) return "the unit is busy until the epoch ends";
    busy_units |= units;
    epoch[epoch_jobs++] = started;
    return NULL;
}

bool ExecuteConv(unsigned id) {
    kernel *k = kernel_of(id);
    if (!k || !k->writes.start) return accepted("the kernel is not instantiated");
    for (const job *other = epoch; other < epoch + epoch_jobs; other++) {
        if (other->conv && emulation_overlap(other->conv->writes, k->reads[0])) {
            return accepted("the input is the result of a job in the same epoch");
        }
    }
    k->checksum = emulation_checksum(k->reads, 3);
    emulation_poison(k->writes);
    return accepted(start(k->options->units, (job){k, NULL}));
}

bool DispatchTask(uint32_t dsp, void (*task)(void)) {
    if (count_units(dsp) != 1 || !(dsp & ORLANDO_ALL_DSPS & ORLANDO_UNITS)) return accepted("a task needs one DSP");
    return accepted(start(dsp, (job){NULL, task}));
}

static int16_t *expanded_weights(const kernel *k, size_t count) {
    const OrlandoConvOptions *o = k->options;
    if (!o->codebook) return ref_widened(k->reads[1].start, count, (int)o->weight_bits / 8);
    const uint8_t *codes = k->reads[1].start;
    int16_t *weights = malloc(count * sizeof *weights);
    for (size_t i = 0; weights && i < count; i++) {
        weights[i] = o->codebook[o->weight_bits == 8 ? codes[i] : codes[i / 2] >> i % 2 * 4 & 15];
    }
    return weights;
}

static const char *convolve(const kernel *k) {
    for (int bank = 0; bank < BANKS; bank++) {
        const bool is_used =
            emulation_overlap(banks[bank].range, k->reads[0]) || emulation_overlap(banks[bank].range, k->writes);
        if (is_used && banks[bank].is_gated) return "a tensor lies in a bank that is switched off";
    }
    if (emulation_checksum(k->reads, 3) != k->checksum) return "a job's input or weights changed while it was running";
    const size_t outputs = (size_t)k->layer.outputs, depth = ref_fixed_depth(&k->layer),
                 pixels = ref_fixed_pixels(&k->layer);
    int16_t *weights = expanded_weights(k, outputs * depth);
    if (!weights) return "the host is out of memory";
    const char *problem = ref_fixed_convolve(&k->layer, k->reads[0].start, weights, k->reads[2].start,
                                             (void *)(uintptr_t)k->writes.start);
    const bool on_dsp = k->options->units & ORLANDO_ALL_DSPS;
    emulation_counters *counters = on_dsp ? &orlando_dsp_counters : &orlando_ca_counters;
    counters->jobs++;
    counters->macs += emulation_used_weights(weights, outputs, depth, sizeof *weights) * pixels;
    counters->cycles += (uint64_t)outputs * depth * pixels / (on_dsp ? MACS_PER_DSP : MACS_PER_CA);
    counters->bytes_moved += k->reads[0].bytes + k->reads[1].bytes + k->writes.bytes;
    free(weights);
    return problem;
}

/* The last job runs first, so that one which needs an earlier one's result gives a wrong one. */
bool WaitEpoch(void) {
    const char *problem = fault;
    while (epoch_jobs) {
        const job *ended = &epoch[--epoch_jobs];
        if (ended->task) ended->task(), orlando_dsp_counters.jobs++;
        else if (!problem) problem = convolve(ended->conv);
    }
    busy_units = 0, fault = NULL;
    return accepted(problem);
}

void PowerUnits(uint32_t units, bool on) {
    if (!on && units & busy_units) fault = "a unit was switched off while it was busy";
    gated_units = on ? gated_units & ~units : gated_units | units;
}

void PowerBank(unsigned bank, bool on) {
    if (bank >= BANKS) {
        fault = "there is no such bank";
        return;
    }
    if (!on || banks[bank].is_gated) emulation_poison(banks[bank].range);
    banks[bank].is_gated = !on;
}

void SetOperatingPoint(uint32_t units, unsigned megahertz, unsigned millivolts) {
    static const unsigned points[][2] = ORLANDO_OPERATING_POINTS;
    bool is_offered = false;
    for (size_t i = 0; i < sizeof points / sizeof *points; i++)
        is_offered |= megahertz <= points[i][0] && millivolts == points[i][1];
    if (!is_offered) fault = "the voltage does not allow that frequency";
    if (units & busy_units) fault = "a unit's clock changed while it was busy";
}

bool EmulateBank(unsigned bank, void *start, size_t bytes) {
    if (bank >= BANKS || bytes > bank_sizes[bank]) return accepted("the tensors overflow their bank");
    banks[bank].range = (emulation_range){start, bytes};
    return true;
}
