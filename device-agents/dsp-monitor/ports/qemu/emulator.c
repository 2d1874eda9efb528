// A core of the daemon's own emulator. Descriptor 0 is the link to the host, and descriptor 1 the shared memory.

#include "qemu.h"

enum { LINK, MEMORY };
enum { RLIMIT_NOFILE = 7, MAP_SHARED_FIXED = 0x11 };

const struct ferricl_kernel ferricl_kernels[] = {FERRICL_END_OF_KERNELS};

void qemu_halt(void) {
    for (;;)
        qemu_system_call(EXIT_GROUP, 1, 0, 0, 0, 0, 0);
}

static void map_sections(const struct ferricl_setup *setup) {
    for (uint32_t index = 0; index < setup->section_count; index++) {
        const struct ferricl_section *section = &setup->sections[index];
        uint32_t page = section->offset / PAGE_BYTES;
        if (qemu_system_call(MMAP, section->base, section->length, section->access, MAP_SHARED_FIXED, MEMORY, page) !=
            section->base)
            qemu_halt();
    }
}

size_t ferricl_link_receive(void *message) {
    int32_t size = (int32_t)qemu_system_call(READ, LINK, (uintptr_t)message, FERRICL_MESSAGE_BYTES, 0, 0, 0);
    if (size <= 0)
        qemu_halt();
    if (*(const uint32_t *)message == FERRICL_SETUP)
        map_sections(message);
    return (size_t)size;
}

void ferricl_link_send(const void *message, size_t size) {
    qemu_system_call(WRITE, LINK, (uintptr_t)message, size, 0, 0, 0);
}

void _start(void) {
    // The emulator needed files to start. From here on, no code on this core can open anything.
    uint64_t no_files[2] = {0, 0};
    if (qemu_system_call(PRLIMIT, 0, RLIMIT_NOFILE, (uintptr_t)no_files, 0, 0, 0) != 0)
        qemu_halt();
    qemu_catch_faults();
    ferricl_serve();
}
