// A core behind remoteproc. The process that plays it maps the board's memory, and calls `_start` with a stack.
// There is no mailbox: each side polls its vrings.

#include "qemu.h"

// The linker gives this symbol the offset as its address.
extern const char ferricl_physical_offset[];

__attribute__((weak)) const struct ferricl_kernel ferricl_kernels[] = {FERRICL_END_OF_KERNELS};

void ferricl_port_notify(uint32_t vring) { (void)vring; }

void ferricl_port_wait(void) {
    uint32_t millisecond[] = {0, 1000000};
    qemu_system_call(NANOSLEEP, (uintptr_t)millisecond, 0, 0, 0, 0, 0);
}

void qemu_halt(void) {
    for (;;)
        ferricl_port_wait();
}

void _start(void) {
    qemu_catch_faults();
    ferricl_start_vrings((uintptr_t)ferricl_physical_offset);
    ferricl_serve();
}
