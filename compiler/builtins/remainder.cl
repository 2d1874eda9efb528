// Exact remainders, for the floating-point type `TYPE`.

#include "real.h"

HELPER bool is_defined(real x, real y) { return fabs(x) < INF && fabs(y) > 0; }

// Long division of |x| by |y|, in digits small enough for a fused multiply-add to be exact. It
// gives the low bits of the quotient too.
HELPER real divide(real x, real y, private uint *quotient) {
    real rest = is_defined(x, y) ? fabs(x) : NOT_A_NUMBER;
    *quotient = 0;
    while (rest >= fabs(y)) {
        int shift = max(ilogb(rest) - ilogb(y) - (FRACTION_BITS - 2), 0);
        real divisor = ldexp(fabs(y), shift), digit = trunc(rest / divisor);
        digit -= fma(-digit, divisor, rest) < 0;
        rest = fma(-digit, divisor, rest);
        *quotient += shift < 32 ? (uint)(word)digit << shift : 0;
    }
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
