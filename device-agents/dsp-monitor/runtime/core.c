// A core's number, clock and caches.

#include "runtime.h"
#include <dsp_c.h>

enum { L1D_BYTES = 32 << 10, L2_BYTES = 512 << 10 };

uint32_t __core_num(void) { return setup()->core; }

uint32_t __dsp_frequency(void) { return setup()->megahertz; }

uint64_t __clock64(void) { return this_core()->services->clock(); }

uint32_t __clock(void) { return (uint32_t)__clock64(); }

void __cycle_delay(uint64_t cycles) {
    for (uint64_t start = __clock64(); __clock64() - start < cycles;) {
    }
}

#ifdef __hexagon__
// The emulator makes no fence of the `barrier` instruction, but does of a locked update.
void __mfence(void) {
    static uint32_t word;
    __atomic_fetch_add(&word, 1, __ATOMIC_SEQ_CST);
}

#define SCRATCH(bytes) ({ static _Alignas(128) uint8_t memory[bytes]; memory; })
#else
void __mfence(void) { __sync_synchronize(); }

// Few programs use it, and a board may have little memory.
#define SCRATCH(bytes) memalign(128, bytes)
#endif

#define LEVEL(name, bytes, usual)                                                                  \
    uint32_t __cache_##name##_size(void) {                                                         \
        const struct level *level = &this_core()->name;                                            \
        return level->is_divided ? level->cached : usual;                                          \
    }                                                                                              \
    void __cache_##name##_flush(void) { this_core()->services->flush_cache(); }                    \
    void *__scratch_##name##_start(void) {                                                         \
        struct level *level = &this_core()->name;                                                  \
        return level->scratch = level->scratch ? level->scratch : SCRATCH(bytes);                  \
    }                                                                                              \
    uint32_t __scratch_##name##_size(void) {                                                       \
        uint32_t size = bytes - __cache_##name##_size();                                           \
        return size > 0 && __scratch_##name##_start() ? size : 0;                                  \
    }
LEVEL(l1d, L1D_BYTES, L1D_BYTES)
LEVEL(l2, L2_BYTES, 128 << 10)

#define CACHE_SIZE(name, suffix, kibibytes)                                                        \
    int __cache_##name##_##suffix(void) {                                                          \
        this_core()->name.cached = kibibytes << 10;                                                \
        return this_core()->name.is_divided = true;                                                \
    }
CACHE_SIZE(l1d, none, 0) CACHE_SIZE(l1d, 4k, 4) CACHE_SIZE(l1d, 8k, 8) CACHE_SIZE(l1d, 16k, 16) CACHE_SIZE(l1d, all, 32)
CACHE_SIZE(l2, none, 0) CACHE_SIZE(l2, 32k, 32) CACHE_SIZE(l2, 64k, 64) CACHE_SIZE(l2, 128k, 128)
CACHE_SIZE(l2, 256k, 256) CACHE_SIZE(l2, 512k, 512)

void __cache_l2_wbinv(uint8_t *start, size_t size) {
    (void)start, (void)size;
    __cache_l2_flush();
}

void __cache_l2_inv(uint8_t *start, size_t size) __attribute__((alias("__cache_l2_wbinv")));

void __touch(const char *start, uint32_t size) {
    for (uint32_t offset = 0; offset < size; offset += 64)
        (void)*(const volatile char *)(start + offset);
}
