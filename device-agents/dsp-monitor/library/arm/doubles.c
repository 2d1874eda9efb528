// Arithmetic on doubles, for a core whose floating-point unit has only floats.

#include "aeabi.h"

#if !(__ARM_FP & 8)

#define SIGN (1ULL << 63)
#define INFINITE (0x7ffULL << 52)

static uint64_t size_of(double x) { return bits_of(x) & ~SIGN; }

static bool either_is_nan(double x, double y) { return size_of(x) > INFINITE || size_of(y) > INFINITE; }

HELPER double __aeabi_dadd(double x, double y) {
    if (size_of(x) < size_of(y))
        return __aeabi_dadd(y, x);
    bool subtracts = (bits_of(x) ^ bits_of(y)) & SIGN;
    if (either_is_nan(x, y) || (size_of(y) == INFINITE && subtracts))
        return NAN;
    if (size_of(x) == size_of(y) && subtracts)
        return 0;
    if (!is_ordinary(x) || !is_ordinary(y))
        return x;
    struct parts a = take_apart(x), b = take_apart(y);
    wide large = a.digits << 8, small = shift_down(b.digits << 8, a.exponent - b.exponent);
    return put_together(a.negative, subtracts ? large - small : large + small, a.exponent - 8);
}

HELPER double __aeabi_dsub(double x, double y) { return __aeabi_dadd(x, from_bits(bits_of(y) ^ SIGN)); }

HELPER double __aeabi_dmul(double x, double y) {
    uint64_t sign = (bits_of(x) ^ bits_of(y)) & SIGN;
    bool has_zero = size_of(x) == 0 || size_of(y) == 0, has_infinity = size_of(x) == INFINITE || size_of(y) == INFINITE;
    if (either_is_nan(x, y) || (has_zero && has_infinity))
        return NAN;
    if (has_zero || has_infinity)
        return from_bits(sign | (has_zero ? 0 : INFINITE));
    struct parts a = take_apart(x), b = take_apart(y);
    return put_together(sign, (wide)a.digits * b.digits, a.exponent + b.exponent);
}

HELPER double __aeabi_ddiv(double x, double y) { return divide_doubles(x, y); }

// An integer that is ordered as the number is.
static int64_t rank(double x) { return bits_of(x) & SIGN ? -(int64_t)size_of(x) : (int64_t)size_of(x); }

#define COMPARISON(name, operator)                                                                                     \
    HELPER int __aeabi_dcmp##name(double x, double y) { return !either_is_nan(x, y) && rank(x) operator rank(y); }
COMPARISON(eq, ==) COMPARISON(lt, <) COMPARISON(le, <=) COMPARISON(ge, >=) COMPARISON(gt, >)

HELPER int __aeabi_dcmpun(double x, double y) { return either_is_nan(x, y); }

union single {
    uint32_t bits;
    float real;
};

HELPER float __aeabi_d2f(double x) { return (union single){narrow_double(x, 23, 8)}.real; }

HELPER double __aeabi_f2d(float x) {
    uint32_t bits = (union single){.real = x}.bits, fraction = bits & 0x7fffff;
    int field = bits >> 23 & 0xff;
    if (field == 0xff)
        return from_bits((uint64_t)(bits >> 31) << 63 | INFINITE | (uint64_t)fraction << 29 | (uint64_t)(fraction != 0) << 51);
    return put_together(bits >> 31, fraction | (uint32_t)(field > 0) << 23, (field ? field : 1) - 150);
}

HELPER double __aeabi_ui2d(uint32_t value) { return put_together(false, value, 0); }
HELPER double __aeabi_i2d(int32_t value) { return put_together(value < 0, value < 0 ? -(uint32_t)value : (uint32_t)value, 0); }

#endif
