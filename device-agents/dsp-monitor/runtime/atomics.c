// Cortex-M has no 64-bit exclusive access, so its atomics on `long` take a lock. It is the system heap's, which the
// host frees if the core that holds it is lost.

#include "runtime.h"

#if __ARM_ARCH_PROFILE == 'M'

// Sets `*target` to `new`, which may use `old`, and returns `old`.
#define UPDATE(new)                                                                                                    \
    lock(&heaps()->system);                                                                                            \
    uint64_t old = *target;                                                                                            \
    *target = new;                                                                                                     \
    unlock(&heaps()->system);                                                                                          \
    return old;

// The compiler does not let C define these names directly.
#define OPERATION(name, new)                                                                                           \
    uint64_t name##_8(volatile uint64_t *target, uint64_t value) __asm__("__atomic_" #name "_8");                      \
    uint64_t name##_8(volatile uint64_t *target, uint64_t value) { UPDATE(new) }
OPERATION(load, ((void)value, old)) OPERATION(store, value) OPERATION(exchange, value)
OPERATION(fetch_add, old + value) OPERATION(fetch_sub, old - value)
OPERATION(fetch_and, old & value) OPERATION(fetch_or, old | value) OPERATION(fetch_xor, old ^ value)

static uint64_t replace(volatile uint64_t *target, uint64_t expected, uint64_t value) { UPDATE(old == expected ? value : old) }

bool compare_exchange_8(volatile uint64_t *target, uint64_t *expected, uint64_t value) __asm__("__atomic_compare_exchange_8");
bool compare_exchange_8(volatile uint64_t *target, uint64_t *expected, uint64_t value) {
    uint64_t wanted = *expected;
    return (*expected = replace(target, wanted, value)) == wanted;
}

#endif
