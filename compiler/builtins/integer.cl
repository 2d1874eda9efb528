// Integer functions.

#include "library.h"

#define ANY_INTEGER(T, ...)                                                                        \
    BUILTIN T min(T x, T y) { return y < x ? y : x; }                                              \
    BUILTIN T max(T x, T y) { return x < y ? y : x; }                                              \
    BUILTIN T clamp(T x, T low, T high) { return min(max(x, low), high); }                         \
    BUILTIN UNSIGNED(T) abs(T x) { return x < 0 ? -(UNSIGNED(T))x : x; }                           \
    BUILTIN UNSIGNED(T) abs_diff(T x, T y) { return (UNSIGNED(T))max(x, y) - min(x, y); }          \
    BUILTIN T hadd(T x, T y) { return (x & y) + ((x ^ y) >> 1); }                                  \
    BUILTIN T rhadd(T x, T y) { return (x | y) - ((x ^ y) >> 1); }                                 \
    BUILTIN T clz(T x) { return __builtin_clzg((UNSIGNED(T))x, BITS_OF(T)); }                      \
    BUILTIN T ctz(T x) { return __builtin_ctzg((UNSIGNED(T))x, BITS_OF(T)); }                      \
    BUILTIN T popcount(T x) { return __builtin_popcountg((UNSIGNED(T))x); }                        \
    BUILTIN T add_sat(T x, T y) { return __builtin_elementwise_add_sat(x, y); }                    \
    BUILTIN T sub_sat(T x, T y) { return __builtin_elementwise_sub_sat(x, y); }                    \
    BUILTIN T rotate(T x, T count) { return __builtin_elementwise_fshl(x, x, count); }             \
    BUILTIN T mad_hi(T a, T b, T c) { return (UNSIGNED(T))mul_hi(a, b) + c; }
EACH_INTEGER(ANY_INTEGER)

// `Wide` has twice the bits of `T`.
#define NARROW_INTEGER(T, Wide)                                                                    \
    BUILTIN T mul_hi(T x, T y) { return (Wide)x * y >> BITS_OF(T); }                               \
    BUILTIN T mad_sat(T a, T b, T c) {                                                             \
        return clamp((Wide)((Wide)a * b + c), (Wide)MIN_OF(T), (Wide)MAX_OF(T));                   \
    }                                                                                              \
    BUILTIN Wide upsample(T high, UNSIGNED(T) low) {                                               \
        return (UNSIGNED(Wide))high << BITS_OF(T) | low;                                           \
    }
NARROW_INTEGER(char, short)
NARROW_INTEGER(uchar, ushort)
NARROW_INTEGER(short, int)
NARROW_INTEGER(ushort, uint)
NARROW_INTEGER(int, long)
NARROW_INTEGER(uint, ulong)

// In 32-bit halves, which SIMD units can multiply.
BUILTIN ulong mul_hi(ulong x, ulong y) {
    ulong x0 = (uint)x, x1 = x >> 32, y0 = (uint)y, y1 = y >> 32;
    ulong middle = x1 * y0 + (x0 * y0 >> 32);
    return x1 * y1 + (middle >> 32) + ((x0 * y1 + (uint)middle) >> 32);
}

BUILTIN long mul_hi(long x, long y) {
    return mul_hi((ulong)x, (ulong)y) - (x >> 63 & y) - (y >> 63 & x);
}

BUILTIN ulong mad_sat(ulong a, ulong b, ulong c) {
    return mul_hi(a, b) ? ULONG_MAX : add_sat(a * b, c);
}

BUILTIN long mad_sat(long a, long b, long c) {
    ulong low = (ulong)a * b + c;
    long high = mul_hi(a, b) + (c >> 63) + (low < (ulong)c);
    return high == (long)low >> 63 ? low : high < 0 ? LONG_MIN : LONG_MAX;
}

BUILTIN int mul24(int x, int y) { return (uint)x * y; }
BUILTIN uint mul24(uint x, uint y) { return x * y; }
BUILTIN int mad24(int x, int y, int z) { return (uint)x * y + z; }
BUILTIN uint mad24(uint x, uint y, uint z) { return x * y + z; }
