// `tgamma` and `lgamma`, by Stirling's series.

#define TYPE double
#include "real.h"
#include "exponential.h"
#include "extended.h"

// Where the series reaches full accuracy.
#define STIRLING_START 12

// ln(gamma(x)), for x >= STIRLING_START.
HELPER Extended stirling(Extended x) {
    Extended logarithm = extended_log(x.high);
    logarithm.low += x.low / x.high;
    double inverse = 1 / x.high, square = inverse * inverse;
    double series = inverse * POLYNOMIAL(square, 1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680,
                                         1.0 / 1188, -691.0 / 360360, 1.0 / 156);
    Extended sum = times(plus(x, (Extended){-0.5, 0}), logarithm);
    sum = plus(sum, (Extended){-x.high, -x.low});
    sum = plus(sum, (Extended){0x1.d67f1c864beb5p-1, -0x1.65b5a1b7ff5dfp-55});
    return plus(sum, (Extended){series, 0});
}

// ln(gamma(a + n)), where the series holds, and the a (a + 1) ... (a + n - 1) to divide that by.
HELPER Extended shifted_stirling(double a, private Extended *divisor) {
    Extended shifted = {a, 0};
    *divisor = (Extended){1, 0};
    for (int n = 1; shifted.high < STIRLING_START; n++) {
        *divisor = times(*divisor, shifted);
        shifted = exact_sum(a, n);
    }
    return stirling(shifted);
}

// Below this, gamma(x) is 1 / x.
#define TINY (EPSILON / 4)

BUILTIN double tgamma(double x) {
    // The result is out of range by 190.
    double a = limit(fabs(x), TINY, 190);
    Extended product, logarithm = shifted_stirling(a, &product);
    double divisor = product.high + product.low;
    if (fabs(x) < TINY)
        return 1 / x;
    if (!(x < 0))
        return extended_exp(logarithm, 0) / divisor;
    if (x == floor(x))
        return NAN;
    // Reflection, scaled so that only the last step can underflow.
    double inverse = extended_exp((Extended){-logarithm.high, -logarithm.low}, 200) * divisor;
    return M_PI / (a * sinpi(x)) * inverse * 0x1p-200;
}

// For a positive `a`. It is zero at 1 and 2, so it has series of its own there.
HELPER double log_gamma(double a) {
    double t = a - (a < 1.5 ? 1 : 2);
    if (fabs(t) < 0x1p-4 && a < 1.5)
        return 0 + t * POLYNOMIAL(t, -0x1.2788cfc6fb619p-1, 0x1.a51a6625307dbp-1,
                                  -0x1.9a4d55beab2e5p-2, 0x1.151322ac6b035p-2,
                                  -0x1.a8b9c17a83eb3p-3, 0x1.5b40cbdf35accp-3,
                                  -0x1.2703a29c22e84p-3, 0x1.01095d952fd77p-3,
                                  -0x1.c8030709cb3cbp-4, 0x1.9db25050cdc6p-4,
                                  -0x1.77f3ed1d35a52p-4);
    if (fabs(t) < 0x1p-4)
        return t * POLYNOMIAL(t, 0x1.b0ee6072093cep-2, 0x1.4a34cc4a60f98p-2, -0x1.13e001a5575ecp-4,
                              0x1.51322ac89c2aap-6, -0x1.e404fc22f1514p-8, 0x1.7add58a52a234p-9,
                              -0x1.38ac48440040cp-10, 0x1.0bac27033d596p-11,
                              -0x1.d4d18c6c86aefp-13);
    if (a > 0x1p60)
        return a * (log(a) - 1);
    Extended product, shifted = shifted_stirling(a, &product), divisor = extended_log(product.high);
    Extended sum = plus(shifted, (Extended){-divisor.high, -divisor.low - product.low / product.high});
    return sum.high + sum.low;
}

BUILTIN double lgamma_r(double x, int *sign) {
    double a = fabs(x), sine = sinpi(x);
    bool pole = x <= 0 && x == floor(x);
    *sign = pole ? 0 : x < 0 && sine < 0 ? -1 : 1;
    if (pole)
        return INF;
    if (a < TINY)
        return -log(a);
    return (x < 0 ? log(M_PI / fabs(a * sine)) : 0) + (x < 0 ? -1 : 1) * log_gamma(a);
}

BUILTIN double lgamma(double x) {
    int sign;
    return lgamma_r(x, &sign);
}

BUILTIN float tgamma(float x) { return tgamma((double)x); }
BUILTIN float lgamma(float x) { return lgamma((double)x); }
BUILTIN float lgamma_r(float x, int *sign) { return lgamma_r((double)x, sign); }
