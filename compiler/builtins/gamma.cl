// `tgamma` and `lgamma`, by Stirling's series.

#define TYPE double
#include "real.h"
#include "exponential.h"
#include "extended.h"

// Where the series reaches full accuracy.
#define STIRLING_START 12

#define HALF_LN_TWO_PI 0x1.d67f1c864beb5p-1

HELPER double stirling_series(double x) {
    double inverse = 1 / x, square = inverse * inverse;
    return inverse * POLYNOMIAL(square, 1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188,
                                -691.0 / 360360, 1.0 / 156);
}

// ln(gamma(x)), for x >= STIRLING_START.
HELPER Extended stirling(Extended x) {
    Extended logarithm = extended_log(x.high);
    logarithm.low += x.low / x.high;
    Extended sum = times(plus(x, (Extended){-0.5, 0}), logarithm);
    sum = plus(sum, (Extended){-x.high, -x.low});
    sum = plus(sum, (Extended){HALF_LN_TWO_PI, -0x1.65b5a1b7ff5dfp-55});
    return plus(sum, (Extended){stirling_series(x.high), 0});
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

// For a float's accuracy, plain doubles and a fixed shift do. This is ln(gamma(a + 8)).
HELPER double short_stirling(double a) {
    return multiply_add(a + 7.5, log(a + 8), (HALF_LN_TWO_PI - 8) - a) + stirling_series(a + 8);
}

// a (a + 1) ... (a + 7).
HELPER double rising_product(double a) {
    double ends = a * (a + 7);
    return ends * (ends + 6) * ((ends + 10) * (ends + 12));
}

BUILTIN float tgamma(float x) {
    // The result is out of range by 60.
    double a = at_most(fabs(x), 60), result = exp(short_stirling(a)) / rising_product(a);
    if (RARELY(as_int(x) < 0))
        result = x == 0 ? -INF : x == floor(x) ? NAN : M_PI / (a * sinpi(x) * result);
    return result;
}

BUILTIN float lgamma_r(float x, int *sign) {
    // The result is out of range by 1e37, and the product is not.
    double a = at_most(fabs(x), 1e37), result = short_stirling(a) - log(rising_product(a));
    result = a == 1 || a == 2 ? 0 : result;
    int result_sign = 1;
    if (RARELY(x <= 0)) {
        double sine = sinpi((double)x);
        bool pole = x == floor(x);
        result_sign = pole ? 0 : sine < 0 ? -1 : 1;
        result = pole ? INF : log(M_PI / fabs(a * sine)) - result;
    }
    *sign = result_sign;
    return result;
}

BUILTIN float lgamma(float x) {
    int sign;
    return lgamma_r(x, &sign);
}
