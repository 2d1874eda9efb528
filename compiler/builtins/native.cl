// The `native_` and `half_` functions whose accurate forms are already fast.

#include "library.h"

#define SAME(prefix, name)                                                                         \
    BUILTIN float prefix##name(float x) { return name(x); }

#define FUNCTIONS(prefix)                                                                          \
    SAME(prefix, exp) SAME(prefix, exp2) SAME(prefix, exp10) SAME(prefix, sqrt)                    \
    SAME(prefix, log) SAME(prefix, log2) SAME(prefix, log10)                                       \
    BUILTIN float prefix##divide(float x, float y) { return x / y; }                               \
    BUILTIN float prefix##recip(float x) { return 1 / x; }                                         \
    BUILTIN float prefix##powr(float x, float y) { return exp2(y * log2(x)); }
FUNCTIONS(native_)
FUNCTIONS(half_)
SAME(half_, rsqrt)
SAME(half_, sin)
SAME(half_, cos)
SAME(half_, tan)
