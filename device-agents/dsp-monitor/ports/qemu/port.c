// The system calls, the clock and the faults.

#include "qemu.h"

enum { SIGILL = 4, SIGTRAP = 5, SIGBUS = 7, SIGSEGV = 11 };
enum { SA_SIGINFO = 4, SA_ONSTACK = 0x08000000, SA_NODEFER = 0x40000000, CLOCK_MONOTONIC = 1 };

const struct ferricl_setup *qemu_setup;

uint32_t qemu_system_call(uint32_t number, uint32_t a, uint32_t b, uint32_t c, uint32_t d, uint32_t e, uint32_t f) {
    register uint32_t r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c;
    register uint32_t r3 __asm__("r3") = d, r4 __asm__("r4") = e, r5 __asm__("r5") = f, r6 __asm__("r6") = number;
#ifdef __hexagon__
#define TRAP "trap0(#1)"
#else
// The number goes in r7, which may be the frame pointer.
#define TRAP "push {r7}\n mov r7, r6\n svc #0\n pop {r7}"
#endif
    __asm__ volatile(TRAP : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6) : "memory");
    return r0;
}

// The emulator's own cycle counters read zero.
uint64_t ferricl_port_clock(void) {
    uint64_t time[2];
    qemu_system_call(CLOCK_GETTIME64, CLOCK_MONOTONIC, (uintptr_t)time, 0, 0, 0, 0);
    uint32_t nanoseconds = (uint32_t)time[1];
    uint64_t microseconds = time[0] * 1000000 + nanoseconds / 1000;
    return microseconds * qemu_setup->megahertz + nanoseconds % 1000 * qemu_setup->megahertz / 1000;
}

void ferricl_port_start_session(const struct ferricl_setup *setup) {
    qemu_setup = setup;
    qemu_start_cache();
}

static void handle_fault(int signal, const uint32_t *information) {
    enum { ADDRESS = 3 };
    if (signal == SIGSEGV && qemu_fill_cache(information[ADDRESS]))
        return;
    int is_instruction = signal == SIGILL || signal == SIGTRAP;
    ferricl_report_fault(is_instruction ? FERRICL_BAD_INSTRUCTION : FERRICL_BAD_ADDRESS, information[ADDRESS]);
    qemu_halt();
}

void qemu_catch_faults(void) {
    static uint64_t stack[2048];
    static const uint32_t signals[] = {SIGILL, SIGTRAP, SIGBUS, SIGSEGV};
    static const uint32_t alternate[] = {(uintptr_t)stack, 0, sizeof stack};
    static const uint32_t action[8] = {(uintptr_t)handle_fault, SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    qemu_system_call(SIGALTSTACK, (uintptr_t)alternate, 0, 0, 0, 0, 0);
    for (size_t index = 0; index < sizeof signals / sizeof *signals; index++)
        qemu_system_call(SIGACTION, signals[index], (uintptr_t)action, 0, 8, 0, 0);
}
