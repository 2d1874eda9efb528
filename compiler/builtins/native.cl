// The `native_` and `half_` functions, and the `__relaxed_` ones, which stand in for their namesakes
// under -cl-unsafe-math-optimizations. Those that share code with an accurate function are in its file.

#define TYPE float
#include "real.h"

// An exponential is 2^n times a factor between 1 and 2. Then 2^n is a normal number if the result is,
// and otherwise zero or infinity. Adding this to the exponent before rounding it gives n.
#define DOWNWARDS (0x1p-17f - 0.5f)
#define BIASED_ROUNDER (ROUNDER + BIAS)

HELPER float power_in(float shifted) { return as_real((uint)bits_of(shifted) << FRACTION_BITS); }

BUILTIN float native_exp2(float x) {
    x = limit(x, -127, 128);
    float shifted = (x + DOWNWARDS) + BIASED_ROUNDER, r = x - (shifted - BIASED_ROUNDER);
    return power_in(shifted) * POLYNOMIAL(r, 1, 0x1.62e4bap-1f, 0x1.ebdb6cp-3f, 0x1.c91bfcp-5f,
                                          0x1.277c24p-7f, 0x1.e96aa6p-10f);
}

BUILTIN float native_exp(float x) {
    x = limit(x, -88, 89);
    float shifted = multiply_add(x, LOG2_E, DOWNWARDS) + BIASED_ROUNDER;
    float r = multiply_add(shifted - BIASED_ROUNDER, -LN2, x);
    return power_in(shifted) * POLYNOMIAL(r, 1, 0x1.000064p0f, 0x1.ffde1ep-2f, 0x1.572766p-3f,
                                          0x1.3ffcb8p-5f, 0x1.7e6ca2p-7f);
}

BUILTIN float native_powr(float x, float y) { return native_exp2(y * log2(x)); }

#define SAME(name, other)                                                                          \
    BUILTIN float name(float x) { return other(x); }

// These are no faster for being less accurate.
#define ACCURATE(prefix)                                                                           \
    SAME(prefix##exp10, exp10) SAME(prefix##sqrt, sqrt)                                            \
    SAME(prefix##log, log) SAME(prefix##log2, log2) SAME(prefix##log10, log10)                     \
    BUILTIN float prefix##divide(float x, float y) { return x / y; }                               \
    BUILTIN float prefix##recip(float x) { return 1 / x; }
ACCURATE(native_)
ACCURATE(half_)
SAME(half_rsqrt, rsqrt)

#define NATIVE(prefix)                                                                             \
    SAME(prefix##exp, native_exp) SAME(prefix##exp2, native_exp2)                                  \
    SAME(prefix##sin, native_sin) SAME(prefix##cos, native_cos) SAME(prefix##tan, native_tan)      \
    BUILTIN float prefix##powr(float x, float y) { return native_powr(x, y); }
NATIVE(half_)
NATIVE(__relaxed_)

BUILTIN float __relaxed_sincos(float x, float *cos_x) {
    *cos_x = native_cos(x);
    return native_sin(x);
}
