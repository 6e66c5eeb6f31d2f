/* NeuDNN, the API of the NEURAghe convolution engine, as far as generated code calls it.
 * The names are those of ALOHA's deliverable D4.1; the structures follow the public NEURAghe sources. */
#ifndef NEUDNN_H
#define NEUDNN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* With neudnn_public.cpp, which adapts the public sources. They use these names for other types. */
#ifdef NEUDNN_PUBLIC
#define init_soc adapted_init_soc
#define munmap_soc adapted_munmap_soc
#define neu_DDRmalloc adapted_neu_DDRmalloc
#define neu_DDRfree adapted_neu_DDRfree
#define spatconv_create adapted_spatconv_create
#define spatconv_destroy adapted_spatconv_destroy
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef int16_t DATA;
typedef const size_t SIZE;
typedef size_t VARSIZE;
typedef int RET;

#define OK 0
#define ERR (-1)

/* A pooling code is (method << 2) + size - 1, for a size of 2 or 4 that equals the stride. */
enum { NEU_POOL_MAX = 0, NEU_POOL_AVERAGE = 1, NEU_POOL_SUBSAMPLE = 2 };
#define NEU_POOLING(method, size) (((method) << 2) + (size) - 1)

typedef struct soc_map {
    int *ps7_slcr_addr; /* the clocks' registers; the rest is the driver's own */
} *SOCMAP;

typedef struct spatconv {
    DATA *kernel;      /* packed slots, bias included, in shared memory */
    DATA *bias;        /* only for convolutions on the ARM cores */
    VARSIZE pin, pout; /* input and output channels, rounded up to whole passes of the engine */
    VARSIZE kern_s[4]; /* outputs, inputs, height, width */
    VARSIZE maxog;     /* groups of outputs whose slots are interleaved */
    VARSIZE dil[2];
    int pooling; /* 0, or a code for the pooling unit; the driver's conv_setup takes it, but its struct lacks it */
} *SPATCONV;

/* Loads the bitstream and allocates MAXMEM elements for weights at *wPointer. *socs is NULL on failure. */
void init_soc(SOCMAP *socs, DATA **wPointer, int MAXMEM, int SWAPMEM, char *bitstream_file);
int munmap_soc(SOCMAP *socs);

/* The memory that the ARM cores share with the engine, which can reach no other. */
void *neu_DDRmalloc(size_t bytes);
void neu_DDRfree(void *memory);

SPATCONV spatconv_create(void);
RET spatconv_destroy(SPATCONV sc);

/* Queues a convolution of channel-first tensors, and returns its job id or ERR. `sc` is read at once.
 * `pad` is 0 or half the kernel, `activate` asks for ReLU, and products are shifted right by `qf`. */
int convolution_hw(SPATCONV sc, DATA *input, DATA *output, SOCMAP soc, SIZE in_s[3], SIZE out_s[3],
                   SIZE stride[2], SIZE pad[2], bool activate, int qf);
RET convolution_wait(SOCMAP soc, int job_id);

/* The engine's clock is 1000 MHz divided by both divisors. */
void set_fclk_div(int *ps7_slcr_addr, int div1, int div2);
void start_fclk(int *ps7_slcr_addr);
void stop_fclk(int *ps7_slcr_addr);

/* The layers below run on the ARM cores. */
typedef struct linear_fp16 {
    int16_t *weights, *bias; /* [output, input], and in the result's format */
    VARSIZE in_s, out_s;
    int qf;
} *LINEAR_FP16;

RET fully_connected(LINEAR_FP16 lin, int16_t *input, int16_t *output, SIZE in_s, SIZE out_s);

/* Padding counts as zeros. */
RET maxpool(int16_t *input, int16_t *output, SIZE in_s[3], SIZE out_s[3], SIZE kern_s[2], SIZE stride[2], SIZE pad[2]);

#ifdef __cplusplus
}
#endif

#endif
