// What the parts of the monitor share. `ferricl-dsp`'s `message.rs` mirrors the messages.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define INTERNAL __attribute__((visibility("hidden")))

enum { READY, DONE, ABORTED, EXITED, PRINT, FAULT };

struct heap {
    uint32_t lock;
    struct block *first;
};

// What all cores share. The host clears it, and clears the locks whenever a core has been lost.
struct heaps {
    struct heap system, ddr, msmc;
};

struct section {
    uint32_t base, length, protection, file_offset;
};

// The first message to a core.
struct setup {
    uint32_t core, megahertz;
    struct heaps *heaps;
    void *heap;
    uint32_t heap_size, stack, stack_size, section_count;
    struct section sections[24];
};

extern INTERNAL struct setup setup;

INTERNAL int32_t system_call(int32_t number, uint32_t a, uint32_t b, uint32_t c, uint32_t d, uint32_t e, uint32_t f);
INTERNAL void reply(uint32_t kind, uint32_t a, uint32_t b, uint32_t c);
INTERNAL void free_channels_of_kernel(void);
