// Geometric functions, for the floating-point type `TYPE`.

#include "real.h"

typedef JOIN(TYPE, 3) real3;
typedef JOIN(TYPE, 4) real4;

BUILTIN real3 cross(real3 a, real3 b) { return a.yzx * b.zxy - a.zxy * b.yzx; }
BUILTIN real4 cross(real4 a, real4 b) { return (real4)(cross(a.xyz, b.xyz), 0); }

BUILTIN real dot(real a, real b) { return a * b; }
BUILTIN real length(real p) { return fabs(p); }
BUILTIN real distance(real a, real b) { return fabs(a - b); }
BUILTIN real normalize(real p) { return p == 0 || p != p ? p : copysign(ONE, p); }

// A power of two that keeps a sum of squares clear of overflow and underflow.
HELPER real scale_for(real squares) {
    real large = PICK(0x1p100f, 0x1p600);
    return squares == INF ? 1 / large : squares < SMALLEST / EPSILON ? large : 1;
}

#define VECTOR(N)                                                                                  \
    BUILTIN real dot(real##N a, real##N b) {                                                       \
        real sum = a.x * b.x;                                                                      \
        EACH_ELEMENT(i, N - 1) sum = multiply_add(a[i + 1], b[i + 1], sum);                        \
        return sum;                                                                                \
    }                                                                                              \
    BUILTIN real length(real##N p) {                                                               \
        real scale = scale_for(dot(p, p));                                                         \
        return __builtin_elementwise_sqrt(dot(p * scale, p * scale)) * inverse_of_power(scale);   \
    }                                                                                              \
    BUILTIN real distance(real##N a, real##N b) { return length(a - b); }                          \
    BUILTIN real##N normalize(real##N p) {                                                         \
        real scale = scale_for(dot(p, p)), squares = dot(p * scale, p * scale);                    \
        if (squares == INF) {                                                                      \
            EACH_ELEMENT(i, N) p[i] = copysign((real)(fabs(p[i]) == INF), p[i]);                   \
            scale = 1, squares = dot(p, p);                                                        \
        }                                                                                          \
        real inverse = squares == 0 ? 1 : 1 / __builtin_elementwise_sqrt(squares);                 \
        /* Up first and down last, so that a small element keeps its bits. */                      \
        return p * (scale > 1 ? scale : 1) * inverse * (scale < 1 ? scale : 1);                    \
    }
VECTOR(2)
VECTOR(3)
VECTOR(4)

#if IS_FLOAT
#define FAST(T)                                                                                    \
    BUILTIN float fast_length(T p) { return __builtin_elementwise_sqrt(dot(p, p)); }               \
    BUILTIN float fast_distance(T a, T b) { return fast_length(a - b); }                           \
    BUILTIN T fast_normalize(T p) { return dot(p, p) < FLT_MIN ? p : p * native_rsqrt(dot(p, p)); }
FAST(float)
FAST(float2)
FAST(float3)
FAST(float4)
#endif
