// Exponential and hyperbolic functions, for the floating-point type `TYPE`.

#include "real.h"
#include "exponential.h"

HELPER real exp_times_two_to(real x, word power) {
    word n;
    real r = reduce_exponent(limit(x, EXP_LOW, EXP_HIGH), &n);
    return exp_reduced(r, n + power);
}

BUILTIN real exp(real x) { return exp_times_two_to(x, 0); }

BUILTIN real exp2(real x) {
    word n;
    x = limit(x, EXP_LOW * LOG2_E, EXP_HIGH * LOG2_E);
    real r = (x - nearest_multiple(x, 1, &n)) * LN2;
    return exp_reduced(r, n);
}

BUILTIN real exp10(real x) {
    real ln10 = PICK(M_LN10_F, M_LN10);
    word n;
    x = limit(x, EXP_LOW / ln10, EXP_HIGH / ln10);
    real whole = nearest_multiple(x, PICK(0x1.a934fp1f, 0x1.a934f0979a371p1), &n);
    real r = fma(whole, -PICK(0x1.344136p-2f, 0x1.34413509f79ffp-2), x);
    r = fma(whole, PICK(0x1.ec10cp-27f, 0x1.9dc1da994fd21p-59), r);
    return exp_reduced(r * ln10, n);
}

BUILTIN real expm1(real x) {
    word n;
    real small = expm1_reduced(reduce_exponent(limit(x, -40, PICK(89.0f, 710.0)), &n));
    // Half of 2^n, which is in range where 2^n is not.
    real scale = two_to(n - 1);
    return x == 0 ? x : n == 0 ? small : 2 * multiply_add(scale, small, scale - HALF);
}

BUILTIN real sinh(real x) {
    real t = expm1(fabs(x));
    real size = fabs(x) > 20 ? exp_times_two_to(fabs(x), -1) : HALF * (t + t / (t + 1));
    return copysign(fabs(x) < EPSILON ? x : size, x);
}

BUILTIN real cosh(real x) {
    real half_exp = exp_times_two_to(fabs(x), -1);
    return half_exp + HALF * HALF / half_exp;
}

BUILTIN real tanh(real x) {
    real t = expm1(2 * limit(fabs(x), 0, 20));
    return copysign(fabs(x) < EPSILON ? x : t / (t + 2), x);
}
