// The types and operations of reductions and scans.

#define EACH_COLLECTIVE_TYPE(F)                                                                    \
    F(int, INT_MIN, INT_MAX) F(uint, 0, UINT_MAX) F(long, LONG_MIN, LONG_MAX)                      \
    F(ulong, 0, ULONG_MAX) F(float, -INFINITY, INFINITY) F(double, -INFINITY, INFINITY)

#define OPERATIONS(T, ...)                                                                         \
    HELPER T combine_add(T x, T y) { return x + y; }                                               \
    HELPER T combine_min(T x, T y) { return y < x ? y : x; }                                       \
    HELPER T combine_max(T x, T y) { return x < y ? y : x; }
EACH_COLLECTIVE_TYPE(OPERATIONS)
