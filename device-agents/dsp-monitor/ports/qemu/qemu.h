// The port for a core that qemu emulates in user mode, where Linux's system calls stand for the chip.
#pragma once

#include <ferricl_monitor.h>
#include <ferricl_port.h>

#ifdef __hexagon__
enum { READ = 63, WRITE = 64, EXIT_GROUP = 94, NANOSLEEP = 101, SIGALTSTACK = 132, SIGACTION = 134 };
enum { MREMAP = 216, MMAP = 222, MPROTECT = 226, PRLIMIT = 261, CLOCK_GETTIME64 = 403 };
#else
enum { READ = 3, WRITE = 4, EXIT_GROUP = 248, NANOSLEEP = 162, SIGALTSTACK = 186, SIGACTION = 174 };
enum { MREMAP = 163, MMAP = 192, MPROTECT = 125, PRLIMIT = 369, CLOCK_GETTIME64 = 403 };
#endif

enum { PAGE_BYTES = 4096, ANY_ACCESS = FERRICL_READ | FERRICL_WRITE | FERRICL_EXECUTE };

uint32_t qemu_system_call(uint32_t number, uint32_t a, uint32_t b, uint32_t c, uint32_t d, uint32_t e, uint32_t f);

// The map's flags for access are also those of `mprotect`.
static inline void protect(uint32_t start, uint32_t size, uint32_t access) {
    qemu_system_call(MPROTECT, start, size, access, 0, 0, 0);
}

// In `port.c`. The setup is null before the first session.
extern const struct ferricl_setup *qemu_setup;
void qemu_catch_faults(void);

// In `coherent.c` or `write_back.c`. The second says whether the access should be tried again.
void qemu_start_cache(void);
int qemu_fill_cache(uint32_t address);

// In `emulator.c` or `board.c`.
__attribute__((noreturn)) void qemu_halt(void);
