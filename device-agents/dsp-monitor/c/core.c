// A core's number, clock and caches.

#include "monitor.h"
#include <dsp_c.h>

enum { CLOCK_GETTIME64 = 403, CLOCK_MONOTONIC = 1 };
enum { L1D_BYTES = 32 << 10, L2_BYTES = 512 << 10 };

uint32_t __core_num(void) { return setup.core; }

uint32_t __dsp_frequency(void) { return setup.megahertz; }

// The emulator's own cycle counters read zero.
uint64_t __clock64(void) {
    uint64_t time[2];
    system_call(CLOCK_GETTIME64, CLOCK_MONOTONIC, (uintptr_t)time, 0, 0, 0, 0);
    uint32_t nanoseconds = (uint32_t)time[1];
    uint64_t microseconds = time[0] * 1000000 + nanoseconds / 1000;
    return microseconds * setup.megahertz + nanoseconds % 1000 * setup.megahertz / 1000;
}

uint32_t __clock(void) { return (uint32_t)__clock64(); }

void __cycle_delay(uint64_t cycles) {
    for (uint64_t start = __clock64(); __clock64() - start < cycles;) {
    }
}

// The emulator makes no fence of the `barrier` instruction, but does of a locked update.
void __mfence(void) {
    static uint32_t word;
    __atomic_fetch_add(&word, 1, __ATOMIC_SEQ_CST);
}

#define LEVEL(name, bytes, cached)                                                                 \
    static _Alignas(128) uint8_t name##_memory[bytes];                                             \
    static uint32_t name##_cached = cached;                                                        \
    uint32_t __cache_##name##_size(void) { return name##_cached; }                                 \
    void __cache_##name##_flush(void) { __mfence(); }                                              \
    void *__scratch_##name##_start(void) { return name##_memory; }                                 \
    uint32_t __scratch_##name##_size(void) { return bytes - name##_cached; }
LEVEL(l1d, L1D_BYTES, L1D_BYTES)
LEVEL(l2, L2_BYTES, 128 << 10)

#define CACHE_SIZE(name, suffix, kibibytes)                                                        \
    int __cache_##name##_##suffix(void) {                                                          \
        name##_cached = kibibytes << 10;                                                           \
        return 1;                                                                                  \
    }
CACHE_SIZE(l1d, none, 0) CACHE_SIZE(l1d, 4k, 4) CACHE_SIZE(l1d, 8k, 8) CACHE_SIZE(l1d, 16k, 16) CACHE_SIZE(l1d, all, 32)
CACHE_SIZE(l2, none, 0) CACHE_SIZE(l2, 32k, 32) CACHE_SIZE(l2, 64k, 64) CACHE_SIZE(l2, 128k, 128)
CACHE_SIZE(l2, 256k, 256) CACHE_SIZE(l2, 512k, 512)

void __cache_l2_wbinv(uint8_t *start, size_t size) {
    (void)start, (void)size;
    __mfence();
}

void __cache_l2_inv(uint8_t *start, size_t size) __attribute__((alias("__cache_l2_wbinv")));

void __touch(const char *start, uint32_t size) {
    for (uint32_t offset = 0; offset < size; offset += 64)
        (void)*(const volatile char *)(start + offset);
}
