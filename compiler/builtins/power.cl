// Powers and roots, for the floating-point type `TYPE`. The logarithm needs more bits than the
// result has: a double for a float, and two doubles for a double.

#include "real.h"
#include "exponential.h"

#if IS_FLOAT

// For a positive finite `x`.
HELPER float raise(float x, double y) {
    int power;
    double f = split(x, M_SQRT1_2_F, &power) - 1;
    double series = POLYNOMIAL(f, 0x1.715476530458cp0, -0x1.71547678f1feep-1, 0x1.ec709b5b33c1ap-2,
                               -0x1.715438ed50d73p-2, 0x1.2777694c44dfdp-2, -0x1.ec8cbb28a46d3p-3,
                               0x1.a608e4d0d409cp-3, -0x1.6eb2698f21315p-3, 0x1.4645e59a19474p-3,
                               -0x1.41fffb9965927p-3, 0x1.3a457f7b873b6p-3, -0x1.596fe0ad18378p-4);
    double exponent = y * multiply_add(f, series, (double)power);
    int n;
    float whole = nearest_multiple(limit(exponent, -200, 200), 1, &n);
    return exp_reduced(limit(exponent - whole, -1, 1) * LN2, n);
}

HELPER float root(float x, int n) { return raise(x, 1.0 / n); }

#else

#include "extended.h"

HELPER double raise(double x, double y) {
    return extended_exp(times(extended_log(x), (Extended){y, 0}), 0);
}

HELPER double root(double x, int n) {
    return extended_exp(times(extended_log(x), over(1, (Extended){n, 0})), 0);
}

#endif

// A power of `size`, given what it is when that is neither zero, one nor infinite.
HELPER real with_edge_cases(real size, bool positive_exponent, real ordinary) {
    real extreme = size == 0 == positive_exponent ? 0 : INF;
    return size == 0 || size == INF ? extreme : size == 1 || size != size ? size : ordinary;
}

BUILTIN real pow(real x, real y) {
    bool whole = __builtin_elementwise_trunc(y) == y;
    bool odd = whole && __builtin_elementwise_trunc(HALF * y) != HALF * y;
    real size = with_edge_cases(fabs(x), y > 0, raise(fabs(x), y));
    size = odd ? copysign(size, x) : size;
    size = ((y != y) | (x < 0 & x > -INF & !whole)) ? NOT_A_NUMBER : size;
    return (x == 1 | y == 0) ? 1 : size;
}

BUILTIN real powr(real x, real y) {
    bool undefined = !(x >= 0) | (y != y) | ((y == 0) & (x == 0 | x == INF));
    undefined |= (x == 1) & (fabs(y) == INF);
    real size = with_edge_cases(x, y > 0, raise(x, y));
    return undefined ? NOT_A_NUMBER : size;
}

BUILTIN real pown(real x, int n) {
    real size = with_edge_cases(fabs(x), n > 0, raise(fabs(x), n));
    return n == 0 ? 1 : n & 1 ? copysign(size, x) : size;
}

BUILTIN real rootn(real x, int n) {
    real size = with_edge_cases(fabs(x), n > 0, root(fabs(x), n));
    return n & 1 ? copysign(size, x) : n == 0 || x < 0 ? NOT_A_NUMBER : size;
}

BUILTIN real cbrt(real x) { return rootn(x, 3); }
