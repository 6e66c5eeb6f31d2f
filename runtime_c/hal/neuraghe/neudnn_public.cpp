// Gives the API of neudnn.h through the public NEURAghe sources, whose names differ. Compile this file against those
// sources' headers, with -D_FIXED_, and the model with -DNEUDNN_PUBLIC.
#include "ConvLayer.h"
#include "linear_fp16.h"
#include "maxpool_fp16.h"
#include "neudnn_config.h"
#include "spatconv_hw.h"

static_assert(sizeof(DATA) == 2, "compile with -D_FIXED_, and without -D_FIXED8_");

namespace {
// The structures of neudnn.h.
struct Soc {
    int *ps7_slcr_addr;
    SOCMAP clusters[_NCLUSTER_];
};

struct Convolution : Spatconv {
    int pooling;
};

bool is_our_engine() {
#ifdef NEU_TCN
    return false;
#else
    return _N_ROW_ == NEU_NROW && _N_COL_ == NEU_NCOL && (USE_HW_POOL || !NEU_USES_POOLING);
#endif
}
}  // namespace

extern "C" {

// The driver allocates MAXMEM elements three times over, so the weights get a block of their own.
void adapted_init_soc(Soc **soc, DATA **weights, int words, int swap_words, char *bitstream_file) {
    *soc = nullptr;
    if (!is_our_engine()) {
        fprintf(stderr, "soc_drivers.h must select the %dx%d engine, without NEU_TCN and with USE_HW_POOL\n", NEU_NROW,
                NEU_NCOL);
        return;
    }
    Soc *opened = new Soc();
    init_soc(opened->clusters, weights, 2, swap_words, bitstream_file);
    opened->ps7_slcr_addr = opened->clusters[0]->ps7_slcr_addr;
    *weights = static_cast<DATA *>(neu_DDRmalloc((words + 2) * sizeof(DATA)));
    if (*weights) *soc = opened;
    else munmap_soc(opened->clusters), delete opened;
}

int adapted_munmap_soc(Soc **soc) {
    const int status = munmap_soc((*soc)->clusters);
    delete *soc;
    *soc = nullptr;
    return status;
}

void *adapted_neu_DDRmalloc(size_t bytes) { return neu_DDRmalloc(bytes ? bytes : 1); }
void adapted_neu_DDRfree(void *memory) { neu_DDRfree(memory); }

Convolution *adapted_spatconv_create(void) { return new Convolution(); }
RET adapted_spatconv_destroy(Convolution *conv) { return delete conv, OK; }

int convolution_hw(Convolution *conv, DATA *input, DATA *output, Soc *soc, SIZE in_s[3], SIZE out_s[3], SIZE stride[2],
                   SIZE pad[2], bool activate, int qf) {
    SOCMAP cluster = soc->clusters[0];
    if (!conv->pooling)
        return spatconv_forward_hw(conv, input, output, cluster, in_s, out_s, stride, pad, activate, qf, 0);
    return ConvLayer_exec(cluster, conv, input, output, in_s[1], in_s[2], activate, conv->pooling, qf, 0, pad[0] != 0);
}

RET convolution_wait(Soc *soc, int job_id) { return spatconv_wait(soc->clusters[0], job_id); }

RET fully_connected(LINEAR_FP16 lin, int16_t *input, int16_t *output, SIZE in_s, SIZE out_s) {
    return linear_fp16_forward(lin, input, output, in_s, out_s);
}

RET maxpool(int16_t *input, int16_t *output, SIZE in_s[3], SIZE out_s[3], SIZE kern_s[2], SIZE stride[2], SIZE pad[2]) {
    return maxpool_fp16_forward(input, output, in_s, out_s, kern_s, stride, pad);
}
}
