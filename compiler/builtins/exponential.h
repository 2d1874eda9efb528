// The core of the exponential functions: e^x = 2^n * e^r, where |r| <= ln(2) / 2.

// Past these, e^x / 2 overflows and e^x underflows. The second is far below the subnormal numbers,
// which some processors are slow to make.
#define EXP_HIGH PICK(90.0f, 712.0)
#define EXP_LOW PICK(-150.0f, -1000.0)

// The low bits of `power` hold n + 2 * BIAS.
typedef struct {
    uword power;
    real r;
} Exponent;

// Rounds `x * factor` to the integer n, and leaves that in `r` too.
HELPER Exponent nearest_multiple(real x, real factor) {
    real shifted = multiply_add(x, factor, ROUNDER + 2 * BIAS);
    return (Exponent){bits_of(shifted), shifted - (ROUNDER + 2 * BIAS)};
}

HELPER Exponent reduce_exponent(real x) {
    Exponent n = nearest_multiple(x, LOG2_E);
    return (Exponent){n.power, multiply_add(n.r, -LN2_LOW, multiply_add(n.r, -LN2_HIGH, x))};
}

// 2^n, which must be a normal number.
HELPER real power_of_two(uword power) { return as_real((power - BIAS) << FRACTION_BITS); }

// x * 2^n. It takes two steps, as 2^n itself may be out of range.
HELPER real scale(real x, uword power) {
    uword part = power >> 1 << FRACTION_BITS;
    return x * as_real(part) * as_real((power << FRACTION_BITS) - part);
}

// (e^r - 1 - r) / r^2.
HELPER real exp_series(real r) {
#if IS_FLOAT
    return POLYNOMIAL(r, 0x1p-1f, 0x1.5554d8p-3f, 0x1.555516p-5f, 0x1.12106cp-7f, 0x1.6d1606p-10f);
#else
    return POLYNOMIAL(r, 0x1.000000000000ap-1, 0x1.5555555555577p-3, 0x1.5555555550c96p-5,
                      0x1.1111111111728p-7, 0x1.6c16c182dd602p-10, 0x1.a01a0184f393ap-13,
                      0x1.a0199dd7f560ap-16, 0x1.71de8801ce55cp-19, 0x1.28a9f517d5f78p-22,
                      0x1.ae45cbbe993bp-26);
#endif
}

HELPER real exp_reduced(real r) { return multiply_add(multiply_add(exp_series(r), r, ONE), r, ONE); }
