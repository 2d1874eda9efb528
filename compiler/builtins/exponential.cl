// Exponential and hyperbolic functions, for the floating-point type `TYPE`.

#include "real.h"
#include "exponential.h"

BUILTIN real exp(real x) {
    Exponent e = reduce_exponent(limit(x, EXP_LOW, EXP_HIGH));
    return scale(exp_reduced(e.r), e.power);
}

BUILTIN real exp2(real x) {
    x = limit(x, EXP_LOW * LOG2_E, EXP_HIGH * LOG2_E);
    Exponent n = nearest_multiple(x, 1);
    real r = x - n.r;
#if IS_FLOAT
    real series = POLYNOMIAL(r, 1, 0x1.62e43p-1f, 0x1.ebfbe2p-3f, 0x1.c6b00ap-5f, 0x1.3b28dep-7f,
                             0x1.5e9e3cp-10f, 0x1.44c454p-13f);
#else
    real series = POLYNOMIAL(r, 1, 0x1.62e42fefa39efp-1, 0x1.ebfbdff82c59cp-3, 0x1.c6b08d704a0d5p-5,
                             0x1.3b2ab6fba11fp-7, 0x1.5d87fe78b396ep-10, 0x1.4309130c029edp-13,
                             0x1.ffcbfbf96a6f5p-17, 0x1.62bfcdda506a6p-20, 0x1.b5260c55303bep-24,
                             0x1.e611a7a3a8851p-28, 0x1.e810ccf1f1586p-32);
#endif
    return scale(series, n.power);
}

BUILTIN real exp10(real x) {
    real ln10 = PICK(M_LN10_F, M_LN10);
    x = limit(x, EXP_LOW / ln10, EXP_HIGH / ln10);
    Exponent n = nearest_multiple(x, PICK(0x1.a934fp1f, 0x1.a934f0979a371p1));
    real r = multiply_add(n.r, -LOG10_2_LOW, fma(n.r, -LOG10_2_HIGH, x));
    return scale(exp_reduced(r * ln10), n.power);
}

// (e^x - 1) * 2^shift.
HELPER real scaled_expm1(real x, int shift) {
    Exponent e = reduce_exponent(x);
    real factor = power_of_two(e.power + shift), small = multiply_add(e.r * e.r, exp_series(e.r), e.r);
    return multiply_add(factor, small, factor - two_to(shift));
}

// Half of 2^n is in range where 2^n is not.
BUILTIN real expm1(real x) {
    real result = 2 * scaled_expm1(limit(x, -40, PICK(89.0f, 710.0)), -1);
    return fabs(x) < EPSILON / 4 ? x : result;
}

// sinh(a + r) = sinh(a) cosh(r) + cosh(a) sinh(r), where e^a = 2^n. It is halved until the end.
BUILTIN real sinh(real x) {
    Exponent e = reduce_exponent(at_most(fabs(x), PICK(89.6f, 710.6)));
    real square = e.r * e.r;
#if IS_FLOAT
    real odd = POLYNOMIAL(square, 0x1.5554bp-3f, 0x1.1227c2p-7f);
    real even = POLYNOMIAL(square, 0x1p-1f, 0x1.5554e6p-5f, 0x1.6d4f7ap-10f);
#else
    real odd = POLYNOMIAL(square, 0x1.5555555555559p-3, 0x1.111111110f62ap-7, 0x1.a01a01b02098ep-13,
                          0x1.71ddf7ae7d689p-19, 0x1.af5ff761b1b6p-26);
    real even = POLYNOMIAL(square, 0x1.000000000000cp-1, 0x1.555555554fd5fp-5, 0x1.6c16c18641d9ap-10,
                           0x1.a01994f0bb0a5p-16, 0x1.28b1cf65f4bdap-22);
#endif
    real up = power_of_two(e.power - 2);
    real down = as_real(2 * (uword)bits_of(0.25f) - bits_of(at_most(up, 0x1p60f)));
    real rest = (up + down) * multiply_add(e.r * square, odd, e.r);
    return copysign(2 * (multiply_add(up - down, square * even, rest) + (up - down)), x);
}

BUILTIN real cosh(real x) {
    Exponent e = reduce_exponent(at_most(fabs(x), EXP_HIGH));
    real half_exp = scale(exp_reduced(e.r), e.power - 1);
    return half_exp + HALF * HALF / half_exp;
}

BUILTIN real tanh(real x) {
    real t = scaled_expm1(2 * at_most(fabs(x), 20), 0);
    return copysign(t / (t + 2), x);
}
