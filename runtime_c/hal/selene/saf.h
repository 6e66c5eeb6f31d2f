/* The SELENE Acceleration Framework. Its eight names are published, but no prototypes: these are alohac's own.
 * Functions that return an int give 0 on success. */
#ifndef SAF_H
#define SAF_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct SAF_Kernel SAF_Kernel;

/* Contiguous memory that the cores share with the accelerator, which can reach no other. */
typedef struct {
    unsigned char *data;
    uint64_t physical; /* the accelerator's address of it */
    size_t bytes;
} SAF_Buffer;

/* SAF_POLLING spins until the run has ended. SAF_INTERRUPT returns at once; the next SAF_setArg, SAF_runKernel or
 * SAF_bufferGetItem then sleeps until the interrupt. */
typedef enum { SAF_POLLING, SAF_INTERRUPT } SAF_Mode;

int SAF_Init(const char *configuration_file);
SAF_Kernel *SAF_getKernel(const char *name);
int SAF_bufferAlloc(SAF_Buffer *buffer, size_t bytes);
int SAF_setArg(SAF_Kernel *kernel, unsigned index, const void *value, size_t bytes); /* a pointer is a uint64_t */
int SAF_bufferAddItem(SAF_Buffer *buffer, size_t offset, const void *item, size_t bytes);
int SAF_runKernel(SAF_Kernel *kernel, SAF_Mode mode);
void *SAF_bufferGetItem(SAF_Buffer *buffer, size_t offset, size_t bytes); /* in place, once complete; or NULL */
int SAF_bufferFree(SAF_Buffer *buffer);

#ifdef __cplusplus
}
#endif

#endif
