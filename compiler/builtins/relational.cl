// Comparisons and selections. Truth is 1 in a scalar, and all bits set in a vector's element.

#include "library.h"

#define FABS __builtin_elementwise_abs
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
    BUILTIN Truth signbit(T##N x) { return __builtin_astype(x, JOIN(SIGNED(T), N)) < 0; }
#define VECTOR_COMPARISONS(T, N, ...) COMPARISONS(T, N, JOIN(SIGNED(T), N))
COMPARISONS(float, , int)
COMPARISONS(double, , int)
EACH_REAL(EACH_WIDTH, VECTOR_COMPARISONS)

#define SCALAR_SELECTIONS(T, ...)                                                                  \
    BUILTIN T select(T a, T b, SIGNED(T) c) { return c ? b : a; }                                  \
    BUILTIN T select(T a, T b, UNSIGNED(T) c) { return c ? b : a; }                                \
    BUILTIN T bitselect(T a, T b, T c) {                                                           \
        SIGNED(T) x = __builtin_astype(a, SIGNED(T)), y = __builtin_astype(b, SIGNED(T));          \
        return __builtin_astype((SIGNED(T))(x ^ ((x ^ y) & __builtin_astype(c, SIGNED(T)))), T);   \
    }
EACH_TYPE(SCALAR_SELECTIONS)

#define VECTOR_SELECTIONS(T, N, ...)                                                               \
    BUILTIN T##N select(T##N a, T##N b, JOIN(SIGNED(T), N) c) { return c ? b : a; }                \
    BUILTIN T##N select(T##N a, T##N b, JOIN(UNSIGNED(T), N) c) {                                  \
        return __builtin_astype(c, JOIN(SIGNED(T), N)) ? b : a;                                    \
    }
EACH_TYPE(EACH_WIDTH, VECTOR_SELECTIONS)

#define VECTOR_SIGNS(T, N, ...)                                                                    \
    BUILTIN int any(T##N x) {                                                                      \
        T bits = 0;                                                                                \
        EACH_ELEMENT(i, N) bits |= x[i];                                                           \
        return bits < 0;                                                                           \
    }                                                                                              \
    BUILTIN int all(T##N x) { return !any(~x); }
#define SIGNS(T)                                                                                   \
    BUILTIN int any(T x) { return x < 0; }                                                         \
    BUILTIN int all(T x) { return x < 0; }                                                         \
    EACH_WIDTH(T, VECTOR_SIGNS)
SIGNS(char)
SIGNS(short)
SIGNS(int)
SIGNS(long)
