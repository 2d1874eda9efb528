// Memory as qemu gives it, with no data cache.

#include "qemu.h"

// The emulator makes no fence of Hexagon's `barrier` instruction, but does of a locked update.
static void fence(void) {
    static uint32_t word;
    __atomic_fetch_add(&word, 1, __ATOMIC_SEQ_CST);
}

// The emulator forgets its translations of the code in a page that may no longer be run.
static void forget_code(void) {
    for (uint32_t index = 0; index < qemu_setup->section_count; index++) {
        const struct ferricl_section *section = &qemu_setup->sections[index];
        if (section->access & FERRICL_EXECUTE) {
            protect(section->base, section->length, FERRICL_READ | FERRICL_WRITE);
            protect(section->base, section->length, section->access);
        }
    }
    qemu_start_cache();
}

void ferricl_port_cache(enum ferricl_cache_operation operation, const volatile void *start, size_t size) {
    (void)start, (void)size;
    if (operation == FERRICL_INVALIDATE_CODE)
        forget_code();
    fence();
}

void qemu_start_cache(void) { protect(qemu_setup->stack, qemu_setup->guard_size, 0); }

int qemu_fill_cache(uint32_t address) {
    (void)address;
    return 0;
}
