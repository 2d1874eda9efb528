// The functions of `cl_ext_float_atomics`.

#include "atomic_c11.h"

ACCESSES(half)

// A subtraction is written as an addition, which is what the vectoriser combines.
#define UPDATES(T)                                                                                 \
    UPDATE(add, T, T) UPDATE(min, T, T) UPDATE(max, T, T)                                          \
    FORMS(T, atomic_fetch_sub, (volatile atomic_##T *p, T value), (p, value),                      \
          atomic_fetch_add_explicit(p, -value, order))
UPDATES(half)
UPDATES(float)
UPDATES(double)
