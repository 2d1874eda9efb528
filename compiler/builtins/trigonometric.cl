// Sine, cosine and tangent, for the floating-point type `TYPE`.

#include "real.h"

// An angle, as a number of quarter turns and at most about an eighth of a turn more or less.
typedef struct {
    uword quarters;
    real rest;
} Angle;

#define HUGE_ANGLE PICK(0x1p17f, 0x1p30)

#if IS_FLOAT

// The product of a float and a 29-bit piece of 1/(2 pi) is exact, so its whole turns can be dropped.
HELPER Angle reduce_huge(float size) {
    double turns[] = {0x1.45f306dp-3, 0x1.9391054p-32, 0x1.4fe13abp-61, 0x1.d1f534dp-90,
                      0x1.b81b6c5p-119, 0x1.5993c4p-150, 0x1.c820ff2p-177}, total = 0;
    EACH_ELEMENT(i, 7) {
        turns[i] *= size;
        turns[i] -= __builtin_elementwise_rint(turns[i]);
        total += turns[i];
    }
    // Each of these sums is exact, or else so near the result that its rounding does no harm.
    double shifted = 4 * total + 0x1.8p52, rest = (0x1.8p52 - shifted) / 4;
    EACH_ELEMENT(i, 7) rest += turns[i];
    return (Angle){as_long(shifted), rest * (2 * M_PI)};
}

#else

// The bits of 2/pi. The binary point follows the first word.
static constant ulong TWO_OVER_PI[] = {
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
    0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
    0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
    0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab,
};

HELPER ulong bits_from(uint position) {
    constant ulong *words = TWO_OVER_PI + position / 64;
    return __builtin_elementwise_fshl(words[0], words[1], (ulong)position);
}

// Payne and Hanek's method: only the bits of 2/pi that matter modulo a turn are multiplied.
HELPER Angle reduce_huge(real size) {
    ulong digits = (bits_of(size) & FRACTION_MASK) | (word)1 << FRACTION_BITS;
    uint first = (bits_of(size) >> FRACTION_BITS) - BIAS - FRACTION_BITS + 62;
    ulong top = bits_from(first), middle = bits_from(first + 64);
    ulong carried = mul_hi(digits, bits_from(first + 128)), low = digits * middle + carried;
    ulong high = digits * top + mul_hi(digits, middle) + (low < carried);
    ulong quarters = (high + (1UL << 61)) >> 62;
    long fraction = high - (quarters << 62);
    real most = fraction, rest = (fraction - (long)most) + low * 0x1p-64;
    return (Angle){quarters, fma(most, HALF_PI, fma(most, HALF_PI_REST, rest * HALF_PI)) * 0x1p-62};
}

#endif

// Each part of pi/2 is positive, which keeps the sign of a zero.
HELPER Angle reduce_moderate(real x, bool near_multiples) {
    real shifted = multiply_add(x, PICK(M_2_PI_F, M_2_PI), ROUNDER), whole = shifted - ROUNDER;
    real rest = fma(whole, -PICK(0x1.921fb4p0f, 0x1.921fb54442d18p0), x);
    rest = fma(whole, -PICK(0x1.4442dp-24f, 0x1.1a62633145c06p-54), rest);
    if (near_multiples)
        rest = multiply_add(whole, -PICK(0x1.84698ap-48f, 0x1.c1cd129024e09p-107), rest);
    return (Angle){bits_of(shifted), rest};
}

// For an angle in half turns.
HELPER Angle reduce_half_turns(real size) {
    size -= 2 * __builtin_elementwise_trunc(HALF * size);
    real shifted = 2 * size + ROUNDER, rest = size - HALF * (shifted - ROUNDER);
    return (Angle){bits_of(shifted), fma(rest, 2 * HALF_PI, rest * (2 * HALF_PI_REST))};
}

HELPER real small_sine(real r) {
    real square = r * r;
#if IS_FLOAT
    real series = POLYNOMIAL(square, -0x1.555552p-3f, 0x1.110bc2p-7f, -0x1.9a9318p-13f);
#else
    real series = POLYNOMIAL(square, -0x1.5555555555554p-3, 0x1.1111111110a86p-7,
                             -0x1.a01a019e3e0afp-13, 0x1.71de373e0fee6p-19,
                             -0x1.ae5fb0a5df712p-26, 0x1.5deb31d167e93p-33);
#endif
    // Adding zero makes the factor of -0 positive, so that the result is -0.
    return multiply_add(r, multiply_add(square, series, (real)0), r);
}

HELPER real small_cosine(real r) {
    real square = r * r;
#if IS_FLOAT
    return POLYNOMIAL(square, 1, -0x1.ffffaep-2f, 0x1.553d98p-5f, -0x1.64266cp-10f);
#else
    return POLYNOMIAL(square, 1, -0x1.fffffffffff96p-2, 0x1.555555554f055p-5, -0x1.6c16c16405293p-10,
                      0x1.a019f817d2575p-16, -0x1.27df441576239p-22, 0x1.1b8b0576de6fcp-29);
#endif
}

// Changes the sign of `x` if the top bit of `bits` is set.
HELPER real flip(real x, uword bits) { return as_real(bits_of(x) ^ (bits & bits_of(-(real)0))); }

HELPER real sine(Angle angle) {
    real size = angle.quarters & 1 ? small_cosine(angle.rest) : small_sine(angle.rest);
    return flip(size, angle.quarters << (BITS_OF(real) - 2));
}

HELPER real cosine(Angle angle) { return sine((Angle){angle.quarters + 1, angle.rest}); }

HELPER real tangent(Angle angle) {
    real s = small_sine(angle.rest), c = small_cosine(angle.rest);
    return (angle.quarters & 1 ? -c : s) / (angle.quarters & 1 ? s : c);
}

// The sine and the cosine. An infinity leaves a NaN in `rest`.
COLD(real2, of_huge_angle, real x) {
    Angle angle = reduce_huge(fabs(x));
    angle.rest += x * 0;
    return (real2)(flip(sine(angle), bits_of(x)), cosine(angle));
}

// A huge angle's result is replaced afterwards, so that `sin(x)` and `cos(x)` share all their arithmetic.
#define IS_HUGE(x) RARELY(fabs(x) > HUGE_ANGLE)

BUILTIN real sin(real x) {
    real result = sine(reduce_moderate(x, true));
    if (IS_HUGE(x))
        result = of_huge_angle(x).x;
    return result;
}

BUILTIN real cos(real x) {
    real result = cosine(reduce_moderate(x, true));
    if (IS_HUGE(x))
        result = of_huge_angle(x).y;
    return result;
}

BUILTIN real sincos(real x, real *cos_x) {
    Angle angle = reduce_moderate(x, true);
    real sin_x = sine(angle), other = cosine(angle);
    if (IS_HUGE(x)) {
        real2 both = of_huge_angle(x);
        sin_x = both.x, other = both.y;
    }
    *cos_x = other;
    return sin_x;
}

BUILTIN real tan(real x) {
    real result = tangent(reduce_moderate(x, true));
    if (IS_HUGE(x)) {
        real2 both = of_huge_angle(x);
        result = both.x / both.y;
    }
    return result;
}

// Adding zero turns -0 into +0, which gives zeros and poles the signs that they must have.
BUILTIN real sinpi(real x) { return flip(sine(reduce_half_turns(fabs(x))) + 0, bits_of(x)); }
BUILTIN real cospi(real x) { return cosine(reduce_half_turns(fabs(x))) + 0; }
#if IS_FLOAT
// A quotient of floats would have the errors of both short series.
BUILTIN float tanpi(float x) { return (float)(sinpi((double)x) / cospi((double)x)); }
#else
BUILTIN real tanpi(real x) { return sinpi(x) / cospi(x); }
#endif

#if IS_FLOAT
// An angle past a million or so comes out wrong, but within bounds.
HELPER Angle reduce_quickly(float x) {
    Angle angle = reduce_moderate(x, false);
    return (Angle){angle.quarters, limit(angle.rest, -1, 1)};
}

BUILTIN float native_sin(float x) { return sine(reduce_quickly(x)); }
BUILTIN float native_cos(float x) { return cosine(reduce_quickly(x)); }
BUILTIN float native_tan(float x) { return tangent(reduce_quickly(x)); }
#endif
