// Exact remainders, for the floating-point type `TYPE`.

#include "real.h"

HELPER bool is_defined(real x, real y) { return fabs(x) < INF && fabs(y) > 0; }

// Quotients with this many bits are small enough for a fused multiply-add to be exact.
#define DIGIT_BITS (FRACTION_BITS - 2)

// What is left of `rest`, and the quotient. The rounded quotient is at most one too large.
HELPER real2 divide_once(real rest, real divisor) {
    real digit = __builtin_elementwise_trunc(rest / divisor), left = fma(-digit, divisor, rest);
    return (real2)(left < 0 ? left + divisor : left, left < 0 ? digit - 1 : digit);
}

HELPER uint low_bits_of(real digit) { return bits_of(digit + ROUNDER) & 127; }

// The same for any |x| and |y|, with only the low bits of the quotient.
COLD(real2, long_division, real x, real y) {
    real rest = is_defined(x, y) ? fabs(x) : NOT_A_NUMBER;
    uint quotient = 0;
    while (rest >= fabs(y)) {
        int shift = max(ilogb(rest) - ilogb(y) - DIGIT_BITS, 0);
        real2 step = divide_once(rest, ldexp(fabs(y), shift));
        rest = step.x;
        quotient += shift < 7 ? low_bits_of(step.y) << shift : 0;
    }
    return (real2)(rest, quotient & 127);
}

HELPER real divide(real x, real y, private uint *quotient) {
    real2 result = divide_once(fabs(x), fabs(y));
    real rest = result.x, digit = result.y;
    if (RARELY(!(fabs(x) / fabs(y) < two_to(DIGIT_BITS) & fabs(y) < INF))) {
        result = long_division(x, y);
        rest = result.x, digit = result.y;
    }
    *quotient = low_bits_of(digit);
    return rest;
}

BUILTIN real fmod(real x, real y) {
    uint quotient;
    return copysign(divide(x, y, &quotient), x);
}

BUILTIN real remquo(real x, real y, int *low_bits) {
    uint quotient;
    real below = divide(x, y, &quotient), above = fabs(y) - below;
    bool up = above < below || (above == below && quotient & 1);
    int bits = (quotient + up) & 127;
    *low_bits = (bits_of(x) ^ bits_of(y)) < 0 ? -bits : bits;
    return (up ? -above : below) * copysign(ONE, x);
}

BUILTIN real remainder(real x, real y) {
    int low_bits;
    return remquo(x, y, &low_bits);
}
