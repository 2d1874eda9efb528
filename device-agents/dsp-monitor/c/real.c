// The floating-point operations that the processor lacks, rounded correctly.

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#define ALIAS(name, of) __typeof__(of) name __attribute__((alias(#of)));

typedef unsigned _BitInt(128) wide;

// A finite number other than zero: `digits` times two to `exponent`, with bit 52 the highest of `digits`.
struct parts {
    bool negative;
    uint64_t digits;
    int exponent;
};

static uint64_t bits_of(double x) { return (union { double real; uint64_t bits; }){.real = x}.bits; }

static double from_bits(uint64_t bits) { return (union { double real; uint64_t bits; }){.bits = bits}.real; }

static bool is_ordinary(double x) { return x != 0 && isfinite(x); }

static struct parts take_apart(double x) {
    uint64_t bits = bits_of(x), digits = bits & ((1ULL << 52) - 1);
    int field = bits >> 52 & 0x7ff;
    int shift = field ? 0 : __builtin_clzll(digits) - 11;
    return (struct parts){bits >> 63, digits << shift | 1ULL << 52, (field ? field : 1) - 1075 - shift};
}

// The lowest bit of the result tells whether any that were shifted out was set.
static wide shift_down(wide digits, int by) {
    return by >= 128 ? digits != 0 : digits >> by | ((digits & (((wide)1 << by) - 1)) != 0);
}

// Rounds `digits` times two to `exponent` to a binary format, and gives its bits without the sign.
static uint64_t round_to(int fraction_bits, int largest_exponent, wide digits, int exponent) {
    uint64_t high = digits >> 64;
    int top = exponent + (high ? 127 - __builtin_clzll(high) : 63 - __builtin_clzll((uint64_t)digits));
    if (top > largest_exponent)
        return (2ULL * largest_exponent + 1) << fraction_bits;
    if (top < 1 - largest_exponent)
        top = 1 - largest_exponent;
    int excess = top - fraction_bits - 2 - exponent;
    uint64_t guarded = excess > 0 ? shift_down(digits, excess) : digits << -excess;
    return ((uint64_t)(top + largest_exponent - 1) << fraction_bits) + ((guarded + 1 + (guarded >> 2 & 1)) >> 2);
}

static double put_together(bool negative, wide digits, int exponent) {
    return from_bits((uint64_t)negative << 63 | (digits ? round_to(52, 1023, digits, exponent) : 0));
}

double __hexagon_divdf3(double x, double y) {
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
float __hexagon_divsf3(float x, float y) { return (float)__hexagon_divdf3(x, y); }
float fmaf(float x, float y, float z) { return __builtin_HEXAGON_F2_sffma(z, x, y); }

uint16_t __truncdfhf2(double x) {
    uint16_t sign = bits_of(x) >> 48 & 0x8000;
    if (!is_ordinary(x))
        return sign | (isnan(x) ? 0x7e00 : isinf(x) ? 0x7c00 : 0);
    struct parts a = take_apart(x);
    return sign | round_to(10, 15, a.digits, a.exponent);
}

uint16_t __truncsfhf2(float x) { return __truncdfhf2(x); }

float __extendhfsf2(uint16_t half) {
    int field = half >> 10 & 31, fraction = half & 0x3ff;
    float size = field == 31 ? fraction ? NAN : INFINITY : ldexpf(fraction | (field > 0) << 10, (field ? field : 1) - 25);
    return half & 0x8000 ? -size : size;
}

ALIAS(__hexagon_sqrtdf2, sqrt) ALIAS(__hexagon_fast2_sqrtdf2, sqrt) ALIAS(__hexagon_fast_divdf3, __hexagon_divdf3)
ALIAS(__hexagon_sqrtf, sqrtf) ALIAS(__hexagon_fast2_sqrtf, sqrtf) ALIAS(__hexagon_fast_divsf3, __hexagon_divsf3)
ALIAS(nearbyint, rint) ALIAS(roundeven, rint) ALIAS(nearbyintf, rintf) ALIAS(roundevenf, rintf)
