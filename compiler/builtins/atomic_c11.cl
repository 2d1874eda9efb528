// The atomic functions of OpenCL C 3.0.

#include "atomic_c11.h"

ACCESSES(int)
ACCESSES(uint)
ACCESSES(long)
ACCESSES(ulong)
ACCESSES(float)
ACCESSES(double)

#define UPDATES(...)                                                                               \
    UPDATE(add, __VA_ARGS__) UPDATE(sub, __VA_ARGS__) UPDATE(min, __VA_ARGS__)                     \
    UPDATE(max, __VA_ARGS__) UPDATE(and, __VA_ARGS__) UPDATE(or, __VA_ARGS__)                      \
    UPDATE(xor, __VA_ARGS__)
UPDATES(int, int)
UPDATES(uint, uint)
UPDATES(long, long)
UPDATES(ulong, ulong)
// `atomic_uintptr_t` and `atomic_intptr_t` take operands of either sign.
UPDATES(ulong, long)
UPDATES(long, ulong)

FORMS(bool, atomic_flag_test_and_set, (volatile atomic_flag *p), (p),
      atomic_exchange_explicit(p, 1, order))
FORMS(void, atomic_flag_clear, (volatile atomic_flag *p), (p), atomic_store_explicit(p, 0, order))
