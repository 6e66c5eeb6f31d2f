/* The boundary between the Kryo cores and the Hexagon DSP, in FastRPC's manner: a session with a module on the DSP,
 * memory that both sides map, and numbered methods. It is alohac's own. Functions give 0 on success. */
#ifndef DSP_RPC_H
#define DSP_RPC_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { DSP_QUEUE_SLOTS = 64 };

typedef struct dsp_session dsp_session;

/* The DSP's side of a module: it runs one method on the shared memory. */
typedef int dsp_skeleton(unsigned method, unsigned char *memory);

/* With DSP_REMOTE the module is another processor's code, and only its name is known here. */
#ifdef DSP_REMOTE
#define DSP_MODULE(name) #name, NULL
#else
#define DSP_MODULE(name) #name, name
#endif

/* The memory is aligned to 128 bytes. */
int dsp_open(const char *module, dsp_skeleton *linked, size_t bytes, dsp_session **session, unsigned char **memory);
int dsp_close(dsp_session *session);

/* Methods run in the order of their calls. Only after a wait for one, or for a later one, are its results visible. */
int dsp_invoke(dsp_session *session, unsigned method);
int dsp_wait(dsp_session *session, unsigned method);

/* Votes for the power of the vector units, and for the clock. */
void dsp_power(dsp_session *session, bool on);
void dsp_clock(dsp_session *session, unsigned megahertz);

#ifdef __cplusplus
}
#endif

#endif
