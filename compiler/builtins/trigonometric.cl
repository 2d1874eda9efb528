// Sine, cosine and tangent, for the floating-point type `TYPE`.

#include "real.h"

// An angle, as a number of quarter turns and at most about an eighth of a turn more or less.
typedef struct {
    word quarters;
    real rest;
} Angle;

#define HALF_PI_LAST PICK(-0x1.ee59dap-50f, -0x1.f1976b7ed8fbcp-110)
#define HUGE_ANGLE PICK(0x1p16f, 0x1p30)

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
    ulong digits = (bits_of(size) & (((word)1 << FRACTION_BITS) - 1)) | (word)1 << FRACTION_BITS;
    uint first = (bits_of(size) >> FRACTION_BITS) - BIAS - FRACTION_BITS + 62;
    ulong top = bits_from(first), middle = bits_from(first + 64);
#if IS_FLOAT
    ulong high = digits * top + (digits * (middle >> 32) >> 32);
#else
    ulong carried = mul_hi(digits, bits_from(first + 128)), low = digits * middle + carried;
    ulong high = digits * top + mul_hi(digits, middle) + (low < carried);
#endif
    ulong quarters = (high + (1UL << 61)) >> 62;
    long fraction = high - (quarters << 62);
#if IS_FLOAT
    return (Angle){quarters, fraction * (M_PI_2 * 0x1p-62)};
#else
    real most = fraction, rest = (fraction - (long)most) + low * 0x1p-64;
    return (Angle){quarters, fma(most, HALF_PI, fma(most, HALF_PI_REST, rest * HALF_PI)) * 0x1p-62};
#endif
}

HELPER Angle reduce_moderate(real x) {
    real shifted = multiply_add(x, PICK(M_2_PI_F, M_2_PI), ROUNDER), whole = shifted - ROUNDER;
    real rest = fma(whole, -HALF_PI_LAST, fma(whole, -HALF_PI_REST, fma(whole, -HALF_PI, x)));
    return (Angle){bits_of(shifted), rest};
}

HELPER Angle reduce(real size) {
    if (__builtin_expect(size > HUGE_ANGLE && size < INF, 0))
        return reduce_huge(size);
    return reduce_moderate(size);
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
    return multiply_add(r * square, series, r);
}

HELPER real small_cosine(real r) {
    real square = r * r;
#if IS_FLOAT
    return POLYNOMIAL(square, 1, -0x1p-1f, 0x1.555554p-5f, -0x1.6c128p-10f, 0x1.9bacd6p-16f);
#else
    return POLYNOMIAL(square, 1, -0x1p-1, 0x1.5555555555555p-5, -0x1.6c16c16c168dp-10,
                      0x1.a01a019f2bd7bp-16, -0x1.27e4f9eb9238ep-22, 0x1.1eeb3bafbb15dp-29,
                      -0x1.905db35e3086ap-37);
#endif
}

HELPER real sine(Angle angle) {
    real size = angle.quarters & 1 ? small_cosine(angle.rest) : small_sine(angle.rest);
    return angle.quarters & 2 ? -size : size;
}

HELPER real cosine(Angle angle) { return sine((Angle){(uword)angle.quarters + 1, angle.rest}); }

// An odd function of `x`, from its value at |x|.
HELPER real odd(real x, real value) { return bits_of(x) < 0 ? -value : value; }

BUILTIN real sin(real x) { return odd(x, sine(reduce(fabs(x)))); }
BUILTIN real cos(real x) { return cosine(reduce(fabs(x))); }

BUILTIN real sincos(real x, real *cos_x) {
    Angle angle = reduce(fabs(x));
    *cos_x = cosine(angle);
    return odd(x, sine(angle));
}

BUILTIN real tan(real x) {
    Angle angle = reduce(fabs(x));
    return odd(x, sine(angle) / cosine(angle));
}

// Adding zero turns -0 into +0, which gives zeros and poles the signs that they must have.
BUILTIN real sinpi(real x) { return odd(x, sine(reduce_half_turns(fabs(x))) + 0); }
BUILTIN real cospi(real x) { return cosine(reduce_half_turns(fabs(x))) + 0; }
BUILTIN real tanpi(real x) { return sinpi(x) / cospi(x); }

#if IS_FLOAT
// A huge angle comes out wrong, but within bounds.
HELPER Angle reduce_quickly(float size) {
    Angle angle = reduce_moderate(size);
    return (Angle){angle.quarters, limit(angle.rest, -1, 1)};
}

BUILTIN float native_sin(float x) { return odd(x, sine(reduce_quickly(fabs(x)))); }
BUILTIN float native_cos(float x) { return cosine(reduce_quickly(fabs(x))); }
BUILTIN float native_tan(float x) { return native_sin(x) / native_cos(x); }
#endif
