// What a core does as it comes out of reset, under qemu-arm: it takes the chip's view of the board's memory, and jumps
// to its firmware. Standard input is that memory, and standard output holds the firmware's entry point and the view.

#include <stdint.h>

enum { EXIT_GROUP = 248, READ = 3, MMAP = 192, ANY_ACCESS = 7, SHARED_FIXED = 0x11, PAGE_BYTES = 4096 };

static uint32_t system_call(uint32_t number, uint32_t a, uint32_t b, uint32_t c, uint32_t d, uint32_t e, uint32_t f) {
    register uint32_t r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r3 __asm__("r3") = d;
    register uint32_t r4 __asm__("r4") = e, r5 __asm__("r5") = f, r7 __asm__("r7") = number;
    __asm__ volatile("svc #0" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r7) : "memory");
    return r0;
}

void _start(void) {
    void (*entry)(void);
    struct {
        uint32_t address, size, offset;
    } span;
    system_call(READ, 1, (uintptr_t)&entry, sizeof entry, 0, 0, 0);
    while (system_call(READ, 1, (uintptr_t)&span, sizeof span, 0, 0, 0) == sizeof span)
        if (system_call(MMAP, span.address, span.size, ANY_ACCESS, SHARED_FIXED, 0, span.offset / PAGE_BYTES) != span.address)
            system_call(EXIT_GROUP, 1, 0, 0, 0, 0, 0);
    entry();
}
