// `tgamma`, by Stirling's series.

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

BUILTIN double tgamma(double x) {
    // gamma(a) = gamma(a + n) / (a (a + 1) ... (a + n - 1)). The result is out of range by 190.
    double a = limit(fabs(x), EPSILON / 4, 190);
    Extended shifted = {a, 0}, product = {1, 0};
    for (int n = 1; shifted.high < STIRLING_START; n++) {
        product = times(product, shifted);
        shifted = exact_sum(a, n);
    }
    Extended logarithm = stirling(shifted);
    double divisor = product.high + product.low;

    if (fabs(x) < EPSILON / 4)
        return 1 / x;
    if (!(x < 0))
        return extended_exp(logarithm, 0) / divisor;
    if (x == floor(x))
        return NAN;
    // Reflection, scaled so that only the last step can underflow.
    double inverse = extended_exp((Extended){-logarithm.high, -logarithm.low}, 200) * divisor;
    return M_PI / (a * sinpi(x)) * inverse * 0x1p-200;
}

BUILTIN float tgamma(float x) { return tgamma((double)x); }
