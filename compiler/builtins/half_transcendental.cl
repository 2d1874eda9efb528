// The long mathematical functions for `half`: those of `float`, rounded once more.

#include "library.h"

// The `native_` functions are accurate enough, for every half.
#define NATIVE(name) BUILTIN half name(half x) { return native_##name((float)x); }
NATIVE(exp) NATIVE(exp2) NATIVE(sin) NATIVE(cos) NATIVE(tan)

#define UNARY(name) BUILTIN half name(half x) { return name((float)x); }
UNARY(exp10) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(cbrt)
UNARY(sinpi) UNARY(cospi) UNARY(tanpi) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(asinpi) UNARY(acospi) UNARY(atanpi)
UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc) UNARY(tgamma) UNARY(lgamma)

#define BINARY(name) BUILTIN half name(half x, half y) { return name((float)x, (float)y); }
BINARY(atan2) BINARY(atan2pi) BINARY(pow) BINARY(powr) BINARY(fmod) BINARY(remainder)

BUILTIN half pown(half x, int n) { return pown((float)x, n); }
BUILTIN half rootn(half x, int n) { return rootn((float)x, n); }
BUILTIN half lgamma_r(half x, int *sign) { return lgamma_r((float)x, sign); }
BUILTIN half remquo(half x, half y, int *low_bits) { return remquo((float)x, (float)y, low_bits); }

BUILTIN half sincos(half x, half *cos_x) {
    *cos_x = cos(x);
    return sin(x);
}
