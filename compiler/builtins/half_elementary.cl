// Rounding, signs, exponents, and the common and geometric functions, for `half`.
//
// Those that some processor has an instruction for stay in `half`. The rest work in `float`, where
// every half is a normal number and no sum of squares overflows.

#include "library.h"

typedef half real;
#include "elementary.h"

BUILTIN half mad(half a, half b, half c) { _Pragma("OPENCL FP_CONTRACT ON") return a * b + c; }
BUILTIN half rsqrt(half x) { return rsqrt((float)x); }

BUILTIN half minmag(half x, half y) { return minmag((float)x, (float)y); }
BUILTIN half maxmag(half x, half y) { return maxmag((float)x, (float)y); }

BUILTIN half degrees(half radians) { return degrees((float)radians); }
BUILTIN half radians(half degrees) { return radians((float)degrees); }
BUILTIN half mix(half x, half y, half a) { return mix((float)x, (float)y, (float)a); }
BUILTIN half step(half edge, half x) { return x < edge ? 0.0h : 1.0h; }
BUILTIN half sign(half x) { return x != x ? 0 : copysign(x == 0 ? 0.0h : 1.0h, x); }

BUILTIN half smoothstep(half low, half high, half x) {
    return smoothstep((float)low, (float)high, (float)x);
}

BUILTIN half nan(ushort code) { return as_half((ushort)(0x7e00 | code)); }

BUILTIN half modf(half x, half *whole) {
    float wide_whole, fraction = modf(x, &wide_whole);
    *whole = wide_whole;
    return fraction;
}

BUILTIN half fract(half x, half *whole) {
    float wide_whole, fraction = fract(x, &wide_whole), below_one = 0x1.ffcp-1f;
    *whole = wide_whole;
    return fraction > below_one ? below_one : fraction;
}

BUILTIN half frexp(half x, int *exponent) { return frexp((float)x, exponent); }
BUILTIN int ilogb(half x) { return ilogb((float)x); }
BUILTIN half logb(half x) { return logb((float)x); }

// A factor of 2^64 takes any half out of range, and no float.
BUILTIN half ldexp(half x, int n) { return x * as_float(clamp(n, -64, 64) + 127 << 23); }

BUILTIN half nextafter(half x, half y) {
    short stepped = as_short(x) + (x < y == x > 0 ? 1 : -1);
    half next = x == 0 ? copysign(0x1p-24h, y) : as_half(stepped);
    return x != x || y != y ? (half)NAN : x == y ? y : next;
}

BUILTIN half hypot(half x, half y) {
    bool infinite = fabs(x) == INFINITY | fabs(y) == INFINITY;
    return infinite ? INFINITY : fast_length((float2)(x, y));
}

#define WIDE(N, x) __builtin_convertvector(x, float##N)
#define NARROW(N, x) __builtin_convertvector(x, half##N)

BUILTIN half3 cross(half3 a, half3 b) { return NARROW(3, cross(WIDE(3, a), WIDE(3, b))); }
BUILTIN half4 cross(half4 a, half4 b) { return NARROW(4, cross(WIDE(4, a), WIDE(4, b))); }

BUILTIN half dot(half a, half b) { return a * b; }
BUILTIN half length(half p) { return fabs(p); }
BUILTIN half distance(half a, half b) { return fabs(a - b); }
BUILTIN half normalize(half p) { return p == 0 || p != p ? p : copysign(1.0h, p); }

#define VECTOR(N)                                                                                  \
    BUILTIN half dot(half##N a, half##N b) { return dot(WIDE(N, a), WIDE(N, b)); }                 \
    BUILTIN half length(half##N p) { return fast_length(WIDE(N, p)); }                             \
    BUILTIN half distance(half##N a, half##N b) { return fast_distance(WIDE(N, a), WIDE(N, b)); }  \
    BUILTIN half##N normalize(half##N p) { return NARROW(N, normalize(WIDE(N, p))); }
VECTOR(2)
VECTOR(3)
VECTOR(4)
