// The floating-point operations that the processor lacks, rounded correctly.

#include "parts.h"

#define ALIAS(name, of) __typeof__(of) name __attribute__((alias(#of)));

double divide_doubles(double x, double y) {
    if (!is_ordinary(x) || !is_ordinary(y))
        return x * __builtin_copysign(isnan(y) ? y : y == 0 ? INFINITY : isinf(y) ? 0 : 1, y);
    struct parts a = take_apart(x), b = take_apart(y);
    uint64_t quotient = 0, rest = a.digits;
    for (int bit = 0; bit < 57; bit++) {
        bool fits = rest >= b.digits;
        rest = 2 * (fits ? rest - b.digits : rest);
        quotient = 2 * quotient + fits;
    }
    return put_together(a.negative != b.negative, quotient | (rest != 0), a.exponent - b.exponent - 56);
}

#if __ARM_FP & 8
double sqrt(double x) { return __builtin_sqrt(x); }
#else
double sqrt(double x) {
    if (x < 0 || !is_ordinary(x))
        return x < 0 ? NAN : x + x;
    struct parts a = take_apart(x);
    uint64_t root = 0, rest = 0, pending = a.digits << (10 + (a.exponent & 1));
    for (int bit = 0; bit < 57; bit++, pending <<= 2) {
        rest = rest << 2 | pending >> 62;
        bool fits = rest > 4 * root;
        rest -= fits ? 4 * root + 1 : 0;
        root = 2 * root + fits;
    }
    return put_together(false, root | (rest != 0), (a.exponent >> 1) - 30);
}
#endif

double fma(double x, double y, double z) {
    if (!is_ordinary(x) || !is_ordinary(y))
        return x * y + z;
    if (!isfinite(z))
        return z + z;
    struct parts a = take_apart(x), b = take_apart(y);
    bool negative = a.negative != b.negative;
    wide product = (wide)a.digits * b.digits << 20;
    int exponent = a.exponent + b.exponent - 20;
    if (z == 0)
        return put_together(negative, product, exponent);
    struct parts c = take_apart(z);
    wide addend = (wide)c.digits << 73;
    int lead = c.exponent - 73 - exponent;
    if (lead > 0)
        product = shift_down(product, lead), exponent += lead;
    else
        addend = shift_down(addend, -lead);
    if (negative == c.negative)
        return put_together(negative, product + addend, exponent);
    return product >= addend ? put_together(negative && product != addend, product - addend, exponent)
                             : put_together(c.negative, addend - product, exponent);
}

double ldexp(double x, int by) {
    if (!is_ordinary(x))
        return x;
    struct parts a = take_apart(x);
    return put_together(a.negative, a.digits, a.exponent + (by > 9999 ? 9999 : by < -9999 ? -9999 : by));
}

double fmod(double x, double y) {
    if (!isfinite(x) || y == 0 || isnan(y))
        return NAN;
    if (fabs(x) < fabs(y))
        return x;
    struct parts a = take_apart(x), b = take_apart(y);
    for (;; a.exponent--, a.digits *= 2) {
        a.digits -= a.digits >= b.digits ? b.digits : 0;
        if (a.exponent == b.exponent)
            return put_together(a.negative, a.digits, a.exponent);
    }
}

double fabs(double x) { return __builtin_fabs(x); }

// Adding 2^52 leaves no room for a fraction.
double rint(double x) { return fabs(x) < 0x1p52 ? __builtin_copysign(fabs(x) + 0x1p52 - 0x1p52, x) : x; }

double floor(double x) { return __builtin_copysign(rint(x) - (rint(x) > x), x); }

double ceil(double x) { return -floor(-x); }

double trunc(double x) { return __builtin_copysign(floor(fabs(x)), x); }

double round(double x) { return __builtin_copysign(floor(fabs(x)) + (fabs(x) - floor(fabs(x)) >= 0.5), x); }

double fmin(double x, double y) { return y < x || isnan(x) ? y : x; }

double fmax(double x, double y) { return y > x || isnan(x) ? y : x; }

// A double has more than twice a float's digits, so rounding twice gives these the same result as rounding once.
#define THROUGH_DOUBLE(name) float name##f(float x) { return (float)name(x); }
THROUGH_DOUBLE(sqrt) THROUGH_DOUBLE(fabs) THROUGH_DOUBLE(rint) THROUGH_DOUBLE(floor) THROUGH_DOUBLE(ceil)
THROUGH_DOUBLE(trunc) THROUGH_DOUBLE(round)
float fminf(float x, float y) { return (float)fmin(x, y); }
float fmaxf(float x, float y) { return (float)fmax(x, y); }
float fmodf(float x, float y) { return (float)fmod(x, y); }
float ldexpf(float x, int by) { return (float)ldexp(x, by > 400 ? 400 : by < -400 ? -400 : by); }

#if defined(__hexagon__)
float fmaf(float x, float y, float z) { return __builtin_HEXAGON_F2_sffma(z, x, y); }
#elif defined(__ARM_FEATURE_FMA)
float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
#else
// The product is exact in a double. An inexact sum is rounded to odd, which then rounds to a float as the exact one would.
float fmaf(float x, float y, float z) {
    double product = (double)x * y, sum = product + z, share = sum - product;
    double lost = (product - (sum - share)) + (z - share);
    if (isfinite(sum) && lost != 0)
        sum = from_bits((bits_of(sum) - ((lost < 0) != (sum < 0))) | 1);
    return (float)sum;
}
#endif

uint32_t narrow_double(double x, int fraction_bits, int exponent_bits) {
    uint32_t sign = (uint32_t)(bits_of(x) >> 63) << (fraction_bits + exponent_bits);
    uint32_t infinity = ((1U << exponent_bits) - 1) << fraction_bits;
    uint64_t size = bits_of(x) << 1;
    if (!is_ordinary(x))
        return sign | (size == 0 ? 0 : infinity | (uint32_t)(size != 0x7ffULL << 53) << (fraction_bits - 1));
    struct parts a = take_apart(x);
    return sign | (uint32_t)round_to(fraction_bits, (1 << (exponent_bits - 1)) - 1, a.digits, a.exponent);
}

uint16_t __truncdfhf2(double x) { return (uint16_t)narrow_double(x, 10, 5); }

uint16_t __truncsfhf2(float x) { return __truncdfhf2(x); }

float __extendhfsf2(uint16_t half) {
    int field = half >> 10 & 31, fraction = half & 0x3ff;
    float size = field == 31 ? fraction ? NAN : INFINITY : ldexpf(fraction | (field > 0) << 10, (field ? field : 1) - 25);
    return half & 0x8000 ? -size : size;
}

ALIAS(nearbyint, rint) ALIAS(roundeven, rint) ALIAS(nearbyintf, rintf) ALIAS(roundevenf, rintf)

#ifdef __hexagon__
double __hexagon_divdf3(double x, double y) { return divide_doubles(x, y); }
float __hexagon_divsf3(float x, float y) { return (float)divide_doubles(x, y); }
ALIAS(__hexagon_sqrtdf2, sqrt) ALIAS(__hexagon_fast2_sqrtdf2, sqrt) ALIAS(__hexagon_fast_divdf3, __hexagon_divdf3)
ALIAS(__hexagon_sqrtf, sqrtf) ALIAS(__hexagon_fast2_sqrtf, sqrtf) ALIAS(__hexagon_fast_divsf3, __hexagon_divsf3)
#endif
