// Lets one file serve both `float` and `double`, whichever `TYPE` is.

#include "library.h"

typedef TYPE real;
typedef JOIN(TYPE, 2) real2;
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
#define FRACTION_MASK (((uword)1 << FRACTION_BITS) - 1)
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
#define SQRT_HALF PICK(M_SQRT1_2_F, M_SQRT1_2)
#define LOG2_E PICK(M_LOG2E_F, M_LOG2E)
#define PI PICK(M_PI_F, M_PI)

// ln(2) in two other parts. The first has so few bits that its product with an exponent is exact.
#define LN2_HIGH PICK(0x1.62e4p-1f, 0x1.62e42fefa38p-1)
#define LN2_LOW PICK(0x1.7f7d1cp-20f, 0x1.ef35793c7673p-45)

// log10(2), rounded down, and what that leaves.
#define LOG10_2_HIGH PICK(0x1.344134p-2f, 0x1.34413509f79fep-2)
#define LOG10_2_LOW PICK(0x1.09f7ap-26f, 0x1.e623e2566b02ep-55)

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

// The coefficients start with the constant term. A long polynomial's odd and even terms are summed
// apart, which halves the chain of dependent operations.
#define POLYNOMIAL(x, ...)                                                                         \
    ({                                                                                             \
        const __typeof__(x) terms[] = {__VA_ARGS__};                                               \
        enum { LAST = sizeof(terms) / sizeof(x) - 1 };                                             \
        __typeof__(x) sum = terms[LAST];                                                           \
        if (LAST < 8) {                                                                            \
            EACH_ELEMENT(i, LAST - 1) sum = multiply_add(sum, x, terms[LAST - 1 - i]);             \
        } else {                                                                                   \
            __typeof__(x) sums[] = {sum, terms[LAST - 1]};                                         \
            EACH_ELEMENT(i, LAST - 2)                                                              \
            sums[i % 2] = multiply_add(sums[i % 2], (x) * (x), terms[LAST - 2 - i]);               \
            sum = multiply_add(sums[LAST % 2], x, sums[1 - LAST % 2]);                             \
        }                                                                                          \
        multiply_add(sum, x, terms[0]);                                                            \
    })

// Keeps a NaN.
HELPER real at_most(real x, real high) { return x > high ? high : x; }

// Keeps a NaN.
HELPER real limit(real x, real low, real high) { return at_most(x < low ? low : x, high); }

// For `n` in the range of normal numbers.
HELPER real two_to(word n) { return as_real(((uword)n + BIAS) << FRACTION_BITS); }

// 1 / x, for a power of two.
HELPER real inverse_of_power(real x) { return as_real(2 * (uword)bits_of(ONE) - bits_of(x)); }

// Splits a positive finite number into a power of two and a factor in [low, 2 * low).
HELPER real split(real x, real low, private int *exponent) {
    bool subnormal = x < SMALLEST;
    uword bits = bits_of(subnormal ? x * (1 / EPSILON) : x);
    word power = (word)(bits - bits_of(low)) >> FRACTION_BITS;
    *exponent = (int)power - (subnormal ? FRACTION_BITS : 0);
    return as_real(bits - ((uword)power << FRACTION_BITS));
}

// 2^power * (1 + fraction), where 1 + fraction lies between the square roots of 1/2 and 2.
typedef struct {
    real power, fraction;
} Factors;

// For a positive normal number.
HELPER Factors factorise(real x) {
    uword bits = (uword)bits_of(x) - bits_of(SQRT_HALF);
#if IS_FLOAT
    real power = (word)bits >> FRACTION_BITS;
#else
    // AVX2 can neither shift a signed 64-bit integer nor convert one.
    real power = as_real((bits + bits_of(ONE)) >> FRACTION_BITS | bits_of(ROUNDER)) - (ROUNDER + BIAS);
#endif
    return (Factors){power, as_real((bits & FRACTION_MASK) + bits_of(SQRT_HALF)) - 1};
}
