// Logarithms and inverse hyperbolic functions, for the floating-point type `TYPE`.

#include "real.h"

#define SQRT_HALF PICK(M_SQRT1_2_F, M_SQRT1_2)

// ln(1 + f) - f, for 1 + f between the square roots of 1/2 and 2.
HELPER real log_excess(real f) {
#if IS_FLOAT
    return f * f * POLYNOMIAL(f, -0x1p-1f, 0x1.555554p-2f, -0x1.0000cep-2f, 0x1.999f14p-3f,
                              -0x1.54d03ep-3f, 0x1.231ce6p-3f, -0x1.0a33eap-3f, 0x1.02814ep-3f,
                              -0x1.43b246p-4f);
#else
    // ln(1 + f) = 2 atanh(s) = 2s + s * series, and 2s = f - s * f.
    real s = f / (2 + f), square = s * s, half_square = HALF * f * f;
    real series = square * POLYNOMIAL(square, 0x1.5555555555558p-1, 0x1.9999999995273p-2,
                                      0x1.2492492dfd86cp-2, 0x1.c71c62d5e53ep-3,
                                      0x1.7462b91b8df65p-3, 0x1.39fdcceb4bb45p-3,
                                      0x1.2b5f68a50d903p-3);
    return multiply_add(s, half_square + series, -half_square);
#endif
}

HELPER real with_edge_cases(real x, real logarithm) {
    real at_or_below_zero = x == 0 ? -INF : NOT_A_NUMBER, above_zero = x < INF ? logarithm : x;
    return x <= 0 ? at_or_below_zero : above_zero;
}

// ln(x) + tiny, rounded together.
HELPER real log_plus(real x, real tiny) {
    int power;
    real f = split(x, SQRT_HALF, &power) - 1;
    real rest = multiply_add((real)power, LN2_REST, log_excess(f) + tiny);
    return with_edge_cases(x, fma((real)power, LN2, f + rest));
}

BUILTIN real log(real x) { return log_plus(x, -(real)0); }

BUILTIN real log1p(real x) {
    real sum = 1 + x, lost = sum < 2 ? x - (sum - 1) : 1 - (sum - x);
    real logarithm = log_plus(sum, lost / sum);
    return sum == 1 ? x : logarithm;
}

BUILTIN real log2(real x) {
    int power;
    real f = split(x, SQRT_HALF, &power) - 1;
    return with_edge_cases(x, multiply_add(f, LOG2_E, log_excess(f) * LOG2_E) + power);
}

BUILTIN real log10(real x) {
    int power;
    real f = split(x, SQRT_HALF, &power) - 1, log10_e = PICK(M_LOG10E_F, M_LOG10E);
    real rest = power * -PICK(0x1.ec10cp-27f, 0x1.9dc1da994fd21p-59);
    rest = multiply_add(f, log10_e, multiply_add(log_excess(f), log10_e, rest));
    return with_edge_cases(x, fma((real)power, PICK(0x1.344136p-2f, 0x1.34413509f79ffp-2), rest));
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
