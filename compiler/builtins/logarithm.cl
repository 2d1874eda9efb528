// Logarithms and inverse hyperbolic functions, for the floating-point type `TYPE`.

#include "real.h"

// The logarithm of zero, of infinity or of a negative number is given as its power.
HELPER Factors factorise_any(real x) {
    Factors factors = factorise(x);
    if (RARELY((uword)bits_of(x) - bits_of(SMALLEST) >= bits_of(INF) - bits_of(SMALLEST))) {
        factors = factorise(x * (1 / EPSILON));
        real power = x < SMALLEST ? factors.power - FRACTION_BITS : x;
        factors.power = x == 0 ? -INF : x < 0 ? NOT_A_NUMBER : power;
    }
    return factors;
}

// ln(1 + f) = f + a * b.
typedef struct {
    real a, b;
} Excess;

HELPER Excess log_excess(real f) {
#if IS_FLOAT
    return (Excess){f * f, POLYNOMIAL(f, -0x1p-1f, 0x1.555554p-2f, -0x1.0000cep-2f, 0x1.999f14p-3f,
                                      -0x1.54d03ep-3f, 0x1.231ce6p-3f, -0x1.0a33eap-3f,
                                      0x1.02814ep-3f, -0x1.43b246p-4f)};
#else
    // ln(1 + f) = 2 atanh(s) = 2s + s^3 * series, and 2s = f - s * f.
    real s = f / (2 + f), square = s * s;
    real series = POLYNOMIAL(square, 0x1.5555555555558p-1, 0x1.9999999995273p-2, 0x1.2492492dfd86cp-2,
                             0x1.c71c62d5e53ep-3, 0x1.7462b91b8df65p-3, 0x1.39fdcceb4bb45p-3,
                             0x1.2b5f68a50d903p-3);
    return (Excess){s, multiply_add(square, series, -f)};
#endif
}

BUILTIN real log(real x) {
    Factors factors = factorise_any(x);
    Excess excess = log_excess(factors.fraction);
    return multiply_add(factors.power, LN2, multiply_add(excess.a, excess.b, factors.fraction));
}

BUILTIN real log1p(real x) {
    real sum = 1 + x, lost = (sum < 2 ? x - (sum - 1) : 1 - (sum - x)) / sum;
    Factors factors = factorise_any(sum);
    Excess excess = log_excess(factors.fraction);
    // `lost` is a NaN only where the result is not finite.
    real rest = multiply_add(factors.power, LN2_LOW, lost < 1 ? lost : 1);
    rest = factors.fraction + multiply_add(excess.a, excess.b, rest);
    return copysign(multiply_add(factors.power, LN2_HIGH, rest), x);
}

BUILTIN real log2(real x) {
    Factors factors = factorise_any(x);
    Excess excess = log_excess(factors.fraction);
    return multiply_add(multiply_add(excess.a, excess.b, factors.fraction), LOG2_E, factors.power);
}

BUILTIN real log10(real x) {
    Factors factors = factorise_any(x);
    Excess excess = log_excess(factors.fraction);
    real log10_e = PICK(M_LOG10E_F, M_LOG10E);
    real rest = multiply_add(excess.a * excess.b, log10_e, factors.power * LOG10_2_LOW);
    return multiply_add(factors.power, LOG10_2_HIGH, multiply_add(factors.fraction, log10_e, rest));
}

// Past this, x * x + 1 is x * x.
#define LARGE (1 / EPSILON)

BUILTIN real asinh(real x) {
    real a = fabs(x), moderate = a + a * a / (1 + sqrt(multiply_add(a, a, ONE)));
    return copysign(log1p(a > LARGE ? a : moderate) + (a > LARGE ? LN2 : 0), x);
}

BUILTIN real acosh(real x) {
    real t = x - 1, moderate = t + sqrt(multiply_add(t, t, 2 * t));
    return x < 1 ? NOT_A_NUMBER : log1p(x > LARGE ? x : moderate) + (x > LARGE ? LN2 : 0);
}

BUILTIN real atanh(real x) { return copysign(HALF * log1p(2 * fabs(x) / (1 - fabs(x))), x); }
