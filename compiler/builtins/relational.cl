// Comparisons of the floating-point type `TYPE`. Truth is 1 in a scalar, and all bits set in a
// vector's element.

#include "library.h"

#define FABS __builtin_elementwise_abs
#define SMALLEST_half HALF_MIN
#define SMALLEST_float FLT_MIN
#define SMALLEST_double DBL_MIN

// `N` is empty for a scalar.
#define COMPARISONS(T, N, Truth)                                                                   \
    BUILTIN Truth isequal(T##N x, T##N y) { return x == y; }                                       \
    BUILTIN Truth isnotequal(T##N x, T##N y) { return x != y; }                                    \
    BUILTIN Truth isgreater(T##N x, T##N y) { return x > y; }                                      \
    BUILTIN Truth isgreaterequal(T##N x, T##N y) { return x >= y; }                                \
    BUILTIN Truth isless(T##N x, T##N y) { return x < y; }                                         \
    BUILTIN Truth islessequal(T##N x, T##N y) { return x <= y; }                                   \
    BUILTIN Truth islessgreater(T##N x, T##N y) { return (x < y) | (x > y); }                      \
    BUILTIN Truth isordered(T##N x, T##N y) { return (x == x) & (y == y); }                        \
    BUILTIN Truth isunordered(T##N x, T##N y) { return (x != x) | (y != y); }                      \
    BUILTIN Truth isnan(T##N x) { return x != x; }                                                 \
    BUILTIN Truth isinf(T##N x) { return FABS(x) == (T)INFINITY; }                                 \
    BUILTIN Truth isfinite(T##N x) { return FABS(x) < (T)INFINITY; }                               \
    BUILTIN Truth isnormal(T##N x) { return isfinite(x) & (FABS(x) >= SMALLEST_##T); }             \
    BUILTIN Truth signbit(T##N x) { return __builtin_astype(x, JOIN(SIGNED(T), N)) < (SIGNED(T))0; }
#define VECTOR_COMPARISONS(T, N, ...) COMPARISONS(T, N, JOIN(SIGNED(T), N))
#define SCALAR_COMPARISONS(T) COMPARISONS(T, , int)
SCALAR_COMPARISONS(TYPE)
EACH_WIDTH(TYPE, VECTOR_COMPARISONS)
