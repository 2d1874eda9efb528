// Rounding, signs, exponents and the common functions, for the floating-point type `TYPE`.

#include "real.h"

#undef fabs
#undef copysign
#undef fma

#include "elementary.h"

BUILTIN real mad(real a, real b, real c) { return multiply_add(a, b, c); }
BUILTIN real rsqrt(real x) { return 1 / sqrt(x); }

BUILTIN real minmag(real x, real y) {
    return fabs(x) < fabs(y) ? x : fabs(y) < fabs(x) ? y : fmin(x, y);
}

BUILTIN real maxmag(real x, real y) {
    return fabs(x) > fabs(y) ? x : fabs(y) > fabs(x) ? y : fmax(x, y);
}

BUILTIN real degrees(real radians) { return radians * (real)(180 / M_PI); }
BUILTIN real radians(real degrees) { return degrees * (real)(M_PI / 180); }
BUILTIN real mix(real x, real y, real a) { return multiply_add(y - x, a, x); }
BUILTIN real step(real edge, real x) { return x < edge ? 0 : ONE; }
BUILTIN real sign(real x) { return x != x ? 0 : copysign((real)(x != 0), x); }

BUILTIN real smoothstep(real low, real high, real x) {
    real t = clamp((x - low) / (high - low), (real)0, ONE);
    return t * t * (3 - 2 * t);
}

BUILTIN real nan(uword code) { return as_real(bits_of(NOT_A_NUMBER) | code); }

BUILTIN real modf(real x, real *whole) {
    *whole = trunc(x);
    return copysign(fabs(x) == INF ? 0 : x - trunc(x), x);
}

BUILTIN real fract(real x, real *whole) {
    *whole = floor(x);
    return fabs(x) == INF || x == 0 ? copysign((real)0, x) : min(x - floor(x), 1 - EPSILON / 2);
}

HELPER bool has_exponent(real x) { return x != 0 && fabs(x) < INF; }

BUILTIN real frexp(real x, int *exponent) {
    int power;
    real factor = split(fabs(x), HALF, &power);
    *exponent = has_exponent(x) ? power : 0;
    return has_exponent(x) ? copysign(factor, x) : x;
}

BUILTIN int ilogb(real x) {
    int power;
    split(fabs(x), 1, &power);
    return has_exponent(x) ? power : x == 0 ? FP_ILOGB0 : x != x ? FP_ILOGBNAN : INT_MAX;
}

BUILTIN real logb(real x) { return has_exponent(x) ? ilogb(x) : x == 0 ? -INF : fabs(x); }

BUILTIN real ldexp(real x, int n) {
    real result = x * two_to(n);
    if (RARELY(n <= -BIAS || n > BIAS)) {
        int power;
        real factor = frexp(x, &power);
        power = clamp(power + clamp(n, -4 * BIAS, 4 * BIAS), 4 - 2 * BIAS, 2 * BIAS);
        // The first product is exact, so a subnormal result is rounded once.
        result = factor * two_to(power >> 1) * two_to(power - (power >> 1));
    }
    return result;
}

BUILTIN real nextafter(real x, real y) {
    real next = x == 0 ? copysign(as_real(1), y) : as_real(bits_of(x) + (x < y == x > 0 ? 1 : -1));
    return x != x || y != y ? x + y : x == y ? y : next;
}

BUILTIN real hypot(real x, real y) {
    real largest = max(fabs(x), fabs(y));
    real scale = largest > PICK(0x1p60f, 0x1p500) ? PICK(0x1p-70f, 0x1p-600) : 1;
    scale = largest < PICK(0x1p-30f, 0x1p-400) ? PICK(0x1p90f, 0x1p600) : scale;
    real a = x * scale, b = y * scale;
    real length = sqrt(multiply_add(a, a, b * b)) * inverse_of_power(scale);
    return (fabs(x) == INF | fabs(y) == INF) ? INF : length;
}
