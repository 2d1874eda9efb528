// The types and operations of reductions and scans.

// Each calls `F(type, operation, identity)`.
#define EACH_ARITHMETIC(F, T, lowest, highest)                                                     \
    F(T, add, 0) F(T, mul, 1) F(T, min, highest) F(T, max, lowest)
#define EACH_INTEGER_OPERATION(T, F)                                                               \
    EACH_ARITHMETIC(F, T, MIN_OF(T), MAX_OF(T)) F(T, and, (T)~0) F(T, or, 0) F(T, xor, 0)
#define EACH_REAL_OPERATION(T, F) EACH_ARITHMETIC(F, T, -INFINITY, INFINITY)

// The minimum or maximum of a NaN and a number is the number.
#define ARITHMETIC(T, ...)                                                                         \
    HELPER T combine_add(T x, T y) { return x + y; }                                               \
    HELPER T combine_mul(T x, T y) { return x * y; }                                               \
    HELPER T combine_min(T x, T y) { return __builtin_elementwise_min(x, y); }                     \
    HELPER T combine_max(T x, T y) { return __builtin_elementwise_max(x, y); }
#define BITWISE(T, ...)                                                                            \
    HELPER T combine_and(T x, T y) { return x & y; }                                               \
    HELPER T combine_or(T x, T y) { return x | y; }                                                \
    HELPER T combine_xor(T x, T y) { return x ^ y; }
EACH_TYPE(ARITHMETIC)
ARITHMETIC(half)
EACH_INTEGER(BITWISE)
