// Lets one file serve both `float` and `double`, whichever `TYPE` is.

#include "library.h"

typedef TYPE real;
typedef SIGNED(TYPE) word;
typedef UNSIGNED(TYPE) uword;

#define IS_FLOAT_float 1
#define IS_FLOAT_double 0
#define IS_FLOAT JOIN(IS_FLOAT_, TYPE)

#if IS_FLOAT
#define PICK(for_float, for_double) for_float
#else
#define PICK(for_float, for_double) for_double
#endif

#define FRACTION_BITS PICK(23, 52)
#define BIAS PICK(127, 1023)
#define SMALLEST PICK(FLT_MIN, DBL_MIN)
#define EPSILON PICK(FLT_EPSILON, DBL_EPSILON)
#define INF ((real)INFINITY)
#define NOT_A_NUMBER ((real)NAN)
#define HALF ((real)0.5f)
#define ONE ((real)1)

// Constants are given as the nearest value, and what that leaves.
#define LN2 PICK(0x1.62e43p-1f, 0x1.62e42fefa39efp-1)
#define LN2_REST PICK(-0x1.05c61p-29f, 0x1.abc9e3b39803fp-56)
#define HALF_PI PICK(0x1.921fb6p0f, 0x1.921fb54442d18p0)
#define HALF_PI_REST PICK(-0x1.777a5cp-25f, 0x1.1a62633145c07p-54)
#define LOG2_E PICK(M_LOG2E_F, M_LOG2E)
#define PI PICK(M_PI_F, M_PI)

// Adding this rounds to an integer, and leaves that in the low bits.
#define ROUNDER PICK(0x1.8p23f, 0x1.8p52)

// These inline where calls across files could not.
#define fabs __builtin_elementwise_abs
#define copysign __builtin_elementwise_copysign
#define fma __builtin_elementwise_fma

#define as_real(bits) __builtin_astype((word)(bits), real)
#define bits_of(x) __builtin_astype((real)(x), word)

// Fused where the processor can: for sums whose accuracy does not depend on it.
#define MULTIPLY_ADD(T, ...)                                                                       \
    HELPER T multiply_add(T a, T b, T c) {                                                         \
        _Pragma("OPENCL FP_CONTRACT ON") return a * b + c;                                         \
    }
EACH_REAL(MULTIPLY_ADD)

// The coefficients start with the constant term.
#define POLYNOMIAL(x, ...)                                                                         \
    ({                                                                                             \
        const __typeof__(x) terms[] = {__VA_ARGS__};                                               \
        enum { LAST = sizeof(terms) / sizeof(x) - 1 };                                             \
        __typeof__(x) sum = terms[LAST];                                                           \
        EACH_ELEMENT(i, LAST) sum = multiply_add(sum, x, terms[LAST - 1 - i]);                     \
        sum;                                                                                       \
    })

// Keeps a NaN.
HELPER real limit(real x, real low, real high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

// For `n` in the range of normal numbers.
HELPER real two_to(word n) { return as_real((uword)(n + BIAS) << FRACTION_BITS); }

// Splits a positive finite number into a power of two and a factor in [low, 2 * low).
HELPER real split(real x, real low, private int *exponent) {
    bool subnormal = x < SMALLEST;
    uword bits = bits_of(subnormal ? x * (1 / EPSILON) : x);
    word power = (word)(bits - bits_of(low)) >> FRACTION_BITS;
    *exponent = (int)power - (subnormal ? FRACTION_BITS : 0);
    return as_real(bits - ((uword)power << FRACTION_BITS));
}
