/* The DSP without the chip. A method runs only when it is waited for: in this process on HVX's plain twin, or with
 * DSP_REMOTE as real HVX code in a qemu-hexagon process, which is called over pipes. */
#define _GNU_SOURCE

#include "dsp_config.h"
#include "dsp_rpc.h"
#include "emulation.h"

struct dsp_session {
    dsp_skeleton *linked;
    unsigned char *memory;
    size_t bytes;
    unsigned queue[DSP_QUEUE_SLOTS], oldest, waiting;
    bool is_gated;
    const char *fault; /* of a call that cannot report it */
    int process, requests, replies;
};

emulation_counters dsp_counters; /* MACs are counted by the twin, and cycles are packets under QEMU */
uint64_t hvx_products;

static int refuse(const char *reason) { return emulation_refuses("Hexagon", reason); }

#ifndef DSP_REMOTE

static emulation_heap shared = {DSP_SHARED_BYTES, NULL};

static const char *attach(dsp_session *session, const char *module) {
    (void)module;
    session->memory = emulation_allocate(&shared, session->bytes);
    return session->memory ? NULL : "the shared memory is full";
}

static void detach(dsp_session *session) { emulation_free(&shared, session->memory); }

static const char *call(dsp_session *session, unsigned method) {
    const int status = session->linked(method, session->memory);
    dsp_counters.macs = hvx_products;
    return status ? "the module has no such method" : NULL;
}

#else

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef DSP_FOLDER
#define DSP_FOLDER "obj" /* of the modules */
#endif

/* A request is one word: first the size of the memory, and then a method. The reply is a status and a count. */
static bool exchange(dsp_session *session, uint32_t request, uint32_t reply[2]) {
    void (*const usual)(int) = signal(SIGPIPE, SIG_IGN);
    const bool is_sent = write(session->requests, &request, sizeof request) == sizeof request;
    signal(SIGPIPE, usual);
    return is_sent && read(session->replies, reply, 2 * sizeof *reply) == 2 * sizeof *reply;
}

static void detach(dsp_session *session) {
    close(session->requests), close(session->replies);
    if (session->process > 0) waitpid(session->process, NULL, 0);
    if (session->memory != MAP_FAILED) munmap(session->memory, session->bytes);
}

/* The process reads requests from its file 0, replies on 1, and maps 3. */
static const char *attach(dsp_session *session, const char *module) {
    int requests[2], replies[2];
    char path[sizeof DSP_FOLDER + 64];
    uint32_t reply[2];
    if (session->bytes > DSP_SHARED_BYTES) return "the shared memory is full";
    if (pipe2(requests, O_CLOEXEC) || pipe2(replies, O_CLOEXEC)) return "there are no pipes to the DSP";
    const int file = memfd_create(module, 0);
    session->memory = ftruncate(file, (off_t)session->bytes)
                          ? MAP_FAILED
                          : mmap(NULL, session->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    snprintf(path, sizeof path, DSP_FOLDER "/%s", module);
    if (session->memory != MAP_FAILED && !(session->process = fork())) {
        dup2(requests[0], 0), dup2(replies[1], 1), dup2(file, 3);
        execlp("qemu-hexagon", "qemu-hexagon", path, (char *)NULL);
        _exit(1);
    }
    close(file), close(requests[0]), close(replies[1]);
    session->requests = requests[1], session->replies = replies[0];
    if (exchange(session, (uint32_t)session->bytes, reply) && !reply[0]) return NULL;
    detach(session);
    return "qemu-hexagon cannot start the module";
}

static const char *call(dsp_session *session, unsigned method) {
    uint32_t reply[2];
    if (!exchange(session, method, reply)) return "the DSP has crashed";
    dsp_counters.cycles += reply[1];
    return reply[0] ? "the module has no such method" : NULL;
}

#endif

int dsp_open(const char *module, dsp_skeleton *linked, size_t bytes, dsp_session **session, unsigned char **memory) {
    dsp_session *opened = calloc(1, sizeof *opened);
    if (!opened) return 1;
    opened->linked = linked, opened->bytes = bytes;
    if (refuse(attach(opened, module))) return free(opened), 1;
    *session = opened, *memory = opened->memory;
    return 0;
}

int dsp_close(dsp_session *session) {
    const int status = refuse(session->waiting ? "a method was never waited for" : NULL);
    detach(session);
    free(session);
    return status;
}

int dsp_invoke(dsp_session *session, unsigned method) {
    if (refuse(session->is_gated                     ? "the vector units are switched off"
               : session->waiting == DSP_QUEUE_SLOTS ? "the queue is full"
                                                     : NULL))
        return 1;
    session->queue[(session->oldest + session->waiting++) % DSP_QUEUE_SLOTS] = method;
    return 0;
}

int dsp_wait(dsp_session *session, unsigned method) {
    unsigned due = session->waiting;
    while (due && session->queue[(session->oldest + due - 1) % DSP_QUEUE_SLOTS] != method) due--;
    const char *problem = session->fault;
    for (; due; due--, session->waiting--, dsp_counters.jobs++) {
        const unsigned next = session->queue[session->oldest++ % DSP_QUEUE_SLOTS];
        problem = problem ? problem : call(session, next);
    }
    session->fault = NULL;
    return refuse(problem);
}

void dsp_power(dsp_session *session, bool on) {
    if (!on && session->waiting) session->fault = "the vector units were switched off while they were busy";
    session->is_gated = !on;
}

void dsp_clock(dsp_session *session, unsigned megahertz) {
    if (megahertz > DSP_MAX_MEGAHERTZ) session->fault = "the DSP cannot run so fast";
}
