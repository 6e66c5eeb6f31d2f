/* Start-up and the tests' system layer for Arm's MPS2 and MPS3 boards, as QEMU models them.
 * QEMU loads every section where it runs, so nothing is copied. There is no heap. */
#include <string.h>

#include "harness.h"

enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT_EXTENDED = 0x20, APPLICATION_EXIT = 0x20026 };
enum { NANOSECONDS_PER_INSTRUCTION = 64 }; /* -icount shift=6 */

extern char board_bss_start[], board_bss_end[], board_stack_top[];
int main(void);

static int semihost(int operation, uintptr_t a, uintptr_t b, uintptr_t c) {
    const uintptr_t block[] = {a, b, c};
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = block;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

int harness_open(const char *name, bool for_writing) {
    return semihost(SYS_OPEN, (uintptr_t)name, for_writing ? 5 : 1, strlen(name));
}

bool harness_read(int file, void *to, size_t bytes) { return !semihost(SYS_READ, (uintptr_t)file, (uintptr_t)to, bytes); }

bool harness_write(int file, const void *from, size_t bytes) {
    return !semihost(SYS_WRITE, (uintptr_t)file, (uintptr_t)from, bytes);
}

void harness_print(const char *text) {
    static int console;
    if (!console) console = harness_open(":tt", true);
    harness_write(console, text, strlen(text));
}

/* The board's counter wraps after 2.6 billion instructions, so no two readings may be further apart. */
uint64_t harness_clock(void) {
    static uint64_t ticks;
    ticks += (uint32_t)(*(volatile uint32_t *)BOARD_COUNTER - (uint32_t)ticks);
    return ticks * (1000 / BOARD_MHZ) / NANOSECONDS_PER_INSTRUCTION;
}

static void stop(int status) {
    for (;;) semihost(SYS_EXIT_EXTENDED, APPLICATION_EXIT, (uintptr_t)status, 0);
}

static void fault(void) {
    harness_print("FAILED: the processor faulted\n");
    stop(1);
}

void board_reset(void) {
    *(volatile uint32_t *)0xe000ed88 |= 0xfu << 20; /* CPACR: enables floating point and Helium */
    __asm__ volatile("dsb\n\tisb" ::: "memory");
    memset(board_bss_start, 0, (size_t)(board_bss_end - board_bss_start));
    stop(main());
}

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*handlers[6])(void);
} vectors = {board_stack_top, {board_reset, fault, fault, fault, fault, fault}};
