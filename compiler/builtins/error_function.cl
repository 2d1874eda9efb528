// `erf` and `erfc`, for the floating-point type `TYPE`.

#include "real.h"

// For a >= 0. With e^(-a^2) / (1 + 2a) divided out, what is left is nearly constant.
HELPER real upper_tail(real a) {
    a = limit(a, 0, PICK(10.1f, 27.3));
    real u = (a - PICK(2, 4)) / (a + PICK(2, 4)), square = a * a;
#if IS_FLOAT
    real series = POLYNOMIAL(u, 0x1.46e80ep0f, -0x1.7bf60ep-4f, -0x1.5407c2p-3f, 0x1.4ffc1ap-3f,
                             -0x1.bc1f28p-5f, -0x1.082858p-7f, 0x1.1bdfaap-7f, 0x1.5c3426p-10f,
                             -0x1.4aecb4p-10f, -0x1.bbe2b4p-12f);
#else
    real series = POLYNOMIAL(u, 0x1.3ba5916e9fd7fp0, -0x1.1df1ad154a29bp-3, 0x1.f7f5df66fda1bp-7,
                             0x1.16ecefcfa5f6bp-4, -0x1.9ddb23c3e9eb3p-4, 0x1.7fee004df81b2p-4,
                             -0x1.0fb06dfe3d76bp-4, 0x1.3079edf9ddac4p-5, -0x1.0962388529349p-6,
                             0x1.49c671934a7d6p-8, -0x1.8d4a9c34a6822p-11, -0x1.a1de802bc1fefp-13,
                             0x1.3be0993db7d2ep-13, -0x1.996ac6b89d1b4p-16, -0x1.789ff2a44fd81p-17,
                             0x1.7fbba4a402205p-18, 0x1.42c5c198c77c3p-22, -0x1.c0a82ad87a1dcp-21,
                             0x1.0fb74e14bddd9p-24, 0x1.f21c932821bedp-24, -0x1.0be03255238bap-27,
                             -0x1.df6a3bbd3284dp-27, -0x1.0626456b70a63p-29);
#endif
    return exp(-square) * (multiply_add(series, fma(-a, a, square), series) / (1 + 2 * a));
}

BUILTIN real erfc(real x) { return x < 0 ? 2 - upper_tail(fabs(x)) : upper_tail(fabs(x)); }

BUILTIN real erf(real x) {
    real square = x * x;
#if IS_FLOAT
    real series = POLYNOMIAL(square, 0x1.20dd74p0f, -0x1.81273ep-2f, 0x1.ce2d1p-4f, -0x1.b7fabap-6f,
                             0x1.54127p-8f, -0x1.a45088p-11f, 0x1.4a569p-14f);
#else
    real series = POLYNOMIAL(square, 0x1.20dd750429b6dp0, -0x1.812746b0379c1p-2,
                             0x1.ce2f21a040f66p-4, -0x1.b82ce31203772p-6, 0x1.565bccfa44156p-8,
                             -0x1.c02db0665e53dp-11, 0x1.f9a2be4f731a1p-14, -0x1.f4ca838adb73bp-17,
                             0x1.b981d78881a5dp-20, -0x1.5c131500d3f88p-23, 0x1.d76af6ca49787p-27,
                             -0x1.ac9585a44fe29p-31);
#endif
    return square < 1 ? x * series : copysign(1 - upper_tail(fabs(x)), x);
}
