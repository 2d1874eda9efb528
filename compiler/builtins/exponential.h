// The core of the exponential functions: e^x = 2^n * e^r, where |r| <= ln(2) / 2.

// Past these, e^x / 2 overflows and e^x underflows.
#define EXP_HIGH PICK(90.0f, 712.0)
#define EXP_LOW PICK(-105.0f, -747.0)

// Rounds `x * factor` to an integer, given in both forms.
HELPER real nearest_multiple(real x, real factor, private word *n) {
    real shifted = multiply_add(x, factor, ROUNDER);
    *n = (uword)bits_of(shifted) - bits_of(ROUNDER);
    return shifted - ROUNDER;
}

// The first part of ln(2) has few bits, so that its multiples are exact.
HELPER real reduce_exponent(real x, private word *n) {
    real whole = nearest_multiple(x, LOG2_E, n);
    real high = PICK(0x1.62e4p-1f, 0x1.62e42fep-1);
    return multiply_add(whole, -((LN2 - high) + LN2_REST), multiply_add(whole, -high, x));
}

HELPER real expm1_reduced(real r) {
#if IS_FLOAT
    real series = POLYNOMIAL(r, 0x1p-1f, 0x1.5554d8p-3f, 0x1.555516p-5f, 0x1.12106cp-7f,
                             0x1.6d1606p-10f);
#else
    real series = POLYNOMIAL(r, 0x1p-1, 0x1.5555555555557p-3, 0x1.5555555555556p-5,
                             0x1.111111110ff87p-7, 0x1.6c16c16c16212p-10, 0x1.a01a01aca0134p-13,
                             0x1.a01a01a741b3cp-16, 0x1.71ddffef9e7b1p-19, 0x1.27e4da1a3bf04p-22,
                             0x1.af52906239de4p-26, 0x1.1f75aba0b1e2ep-29);
#endif
    return multiply_add(r * r, series, r);
}

// 2^n * e^r. It scales in two steps, as 2^n itself may be out of range.
HELPER real exp_reduced(real r, word n) {
    word part = (int)n >> 1;
    return (1 + expm1_reduced(r)) * two_to(part) * two_to(n - part);
}
