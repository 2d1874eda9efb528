// The runtime is the C library of loaded code, and what calls that code. The host loads one copy for all cores, so
// whatever belongs to one core is in its `struct core`.
#pragma once

#include <ferricl_protocol.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define INTERNAL __attribute__((visibility("hidden")))

struct heap {
    uint32_t lock;
    struct block *first;
};

// What all cores share. The host clears it, and clears the locks whenever a core has been lost.
struct heaps {
    struct heap system, ddr, msmc;
};

enum { CHANNELS = 32, MOST_LINKS = 16 };

struct shape {
    int32_t bytes, lines, source_pitch, target_pitch;
};

struct channel {
    // Zero while it is free.
    int32_t links;
    bool ends_with_kernel;
    struct shape last[MOST_LINKS];
};

// A level of memory that is divided between cache and scratch memory.
struct level {
    bool is_divided;
    uint32_t cached;
    void *scratch;
};

// It starts as zeros.
struct core {
    const struct ferricl_services *services;
    const struct ferricl_run *run;
    // Where the monitor's stack was left, and what to tell the monitor on going back.
    void *monitor_stack;
    uint32_t outcome;
    int32_t status;
    struct level l1d, l2;
    struct heap l2_heap;
    bool some_channels_end_with_kernel;
    struct channel channels[CHANNELS];
};

INTERNAL struct core *this_core(void);

static inline const struct ferricl_setup *setup(void) { return this_core()->services->setup; }

static inline struct heaps *heaps(void) { return (struct heaps *)setup()->heaps; }

// A lock names its holder, so that the host can free that of a core which has died.
static inline void lock(struct heap *heap) {
    uint32_t free = 0, holder = setup()->core + 1;
    while (!__atomic_compare_exchange_n(&heap->lock, &free, holder, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
        free = 0;
}

static inline void unlock(struct heap *heap) { __atomic_store_n(&heap->lock, 0, __ATOMIC_RELEASE); }

INTERNAL void free_channels_of_kernel(void);

// Saves the registers that a call must keep, and calls `function` on another stack. It returns once that calls `leave`.
INTERNAL void enter(void (*function)(void), void *stack_top, void **old_stack);
INTERNAL __attribute__((noreturn)) void leave(void *old_stack);

INTERNAL void call_function(uint32_t function, const struct ferricl_packed_argument *arguments, uint32_t local_memory);
