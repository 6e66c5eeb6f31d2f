/* Makes CPUID report nothing beyond AVX2 in this process, for runtimes that have no such setting.
   Linux can make the instruction fault (arch_prctl(2), ARCH_SET_CPUID), and the handler then answers for it.
   New threads inherit that, and new programs do not. */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

/* In leaf 7: the parts of AVX-512, GFNI and AMX. Its subleaf 1 has AVX-VNNI, AVX10 and other later additions. */
static const unsigned HIDDEN_EBX = 0xdc230000, HIDDEN_ECX = 0x00005942, HIDDEN_EDX = 0x03c0010c;

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer(int number, siginfo_t *fault, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const unsigned char *code = (const unsigned char *)registers[REG_RIP];
    if (fault->si_code != SI_KERNEL || code[0] != 0x0f || code[1] != 0xa2) {
        signal(number, SIG_DFL); /* a real fault, which now happens again */
        return;
    }
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
    allow_cpuid(1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    allow_cpuid(0);
    if (leaf == 7 && subleaf == 0) {
        b &= ~HIDDEN_EBX, c &= ~HIDDEN_ECX, d &= ~HIDDEN_EDX;
    } else if (leaf == 7 && subleaf == 1) {
        a = b = c = d = 0;
    }
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

/* Returns whether the processor and the kernel allow it. */
int hide_all_beyond_avx2(void) {
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    return sigaction(SIGSEGV, &action, 0) == 0 && allow_cpuid(0) == 0;
}
