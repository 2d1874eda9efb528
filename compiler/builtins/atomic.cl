// The atomic functions of OpenCL C 1.x. Exchanges order memory too, as programs build locks on them.

#include "library.h"

#define UPDATE(prefix, name, T, space)                                                             \
    BUILTIN T prefix##name(volatile space T *p, T value) {                                         \
        return __atomic_fetch_##name((space T *)p, value, __ATOMIC_RELAXED);                       \
    }

#define ATOMICS(prefix, T, space)                                                                  \
    UPDATE(prefix, add, T, space) UPDATE(prefix, sub, T, space) UPDATE(prefix, min, T, space)      \
    UPDATE(prefix, max, T, space) UPDATE(prefix, and, T, space) UPDATE(prefix, or, T, space)       \
    UPDATE(prefix, xor, T, space)                                                                  \
    BUILTIN T prefix##inc(volatile space T *p) { return prefix##add(p, (T)1); }                    \
    BUILTIN T prefix##dec(volatile space T *p) { return prefix##sub(p, (T)1); }                    \
    BUILTIN T prefix##xchg(volatile space T *p, T value) {                                         \
        return __atomic_exchange_n((space T *)p, value, __ATOMIC_ACQ_REL);                         \
    }                                                                                              \
    BUILTIN T prefix##cmpxchg(volatile space T *p, T expected, T value) {                          \
        __atomic_compare_exchange_n((space T *)p, &expected, value, false, __ATOMIC_ACQ_REL,       \
                                    __ATOMIC_ACQUIRE);                                             \
        return expected;                                                                           \
    }

#define IN_SPACE(space)                                                                            \
    ATOMICS(atomic_, int, space) ATOMICS(atomic_, uint, space)                                     \
    ATOMICS(atom_, int, space) ATOMICS(atom_, uint, space)                                         \
    ATOMICS(atom_, long, space) ATOMICS(atom_, ulong, space)                                       \
    BUILTIN float atomic_xchg(volatile space float *p, float value) {                              \
        return as_float(atomic_xchg((volatile space int *)p, as_int(value)));                      \
    }
IN_SPACE(global)
IN_SPACE(local)
