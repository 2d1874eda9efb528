// Powers and roots, for the floating-point type `TYPE`.

#include "real.h"
#include "exponential.h"

// The sum of two numbers. The second may be a hundredth of the first.
typedef struct {
    real high, low;
} Logarithm;

// ln|x| for a finite x, with about five more bits than the type has, since the exponent multiplies its error.
// It comes from ln(1 + f) = s + s^3 / 12 + s^5 / 80 + ..., where s = f / (1 + f / 2).
HELPER Logarithm long_log(real x) {
    bool subnormal = fabs(x) < SMALLEST;
    Factors factors = factorise(fabs(x) * (subnormal ? 1 / EPSILON : 1));
    real power = factors.power - (subnormal ? FRACTION_BITS : 0), f = factors.fraction;
    real inverse = 1 / (1 + HALF * f), s = f * inverse, s_low = fma(-s, HALF * f, f - s) * inverse;
    real square = s * s, cube = square * s;
    real high = multiply_add(power, LN2_HIGH, s), low = multiply_add(power, LN2_HIGH, -high) + s;
    low = multiply_add(power, LN2_LOW, low);
#if IS_FLOAT
    real series = POLYNOMIAL(square, 0x1.55557ap-4f, 0x1.995ed6p-7f, 0x1.31e088p-9f);
    return (Logarithm){high, multiply_add(cube, series, low + s_low)};
#else
    // The cube's term joins the high part, and the series is fitted to what that leaves.
    real series = POLYNOMIAL(square, -0x1.6e126b5b0b9b7p-59, 0x1.9999999999dfep-7, 0x1.249249242b524p-9,
                             0x1.c71c7258eadd7p-12, 0x1.745cde3b4388ap-14, 0x1.3b20aa9f7fc21p-16,
                             0x1.0f5cddca5b53p-18, 0x1.0f625716c679dp-20);
    real sum = fma(cube, 1.0 / 12, high);
    low += fma(cube, 1.0 / 12, high - sum);
    low = multiply_add(s_low, multiply_add(square, 0.25, ONE), low);
    return (Logarithm){sum, multiply_add(cube, series, low)};
#endif
}

// e^(y * logarithm + tiny).
HELPER real exp_of_product(real y, Logarithm logarithm, real tiny) {
    real product = limit(y * (logarithm.high + logarithm.low), EXP_LOW, EXP_HIGH);
    Exponent n = nearest_multiple(product, LOG2_E);
    real r = multiply_add(y, logarithm.low, fma(y, logarithm.high, n.r * -LN2_HIGH));
    // This limit matters only where the other one did.
    return scale(exp_reduced(limit(multiply_add(n.r, -LN2_LOW, r) + tiny, -1, 1)), n.power);
}

// |x|^y, for finite numbers of which one at most is zero.
SHARED real raise(real x, real y) {
    Logarithm logarithm = long_log(x);
    logarithm.high = x == 0 ? -INF : logarithm.high;
    return exp_of_product(y, logarithm, -(real)0);
}

// |x|^(y + y_low), where y is finite and not zero.
SHARED real raise(real x, real y, real y_low) {
    Logarithm logarithm = long_log(x);
    real size = exp_of_product(y, logarithm, y_low * logarithm.high);
    if (RARELY(!(fabs(x) < INF) | (x == 0)))
        size = x != x ? x : x == 0 == y > 0 ? 0 : INF;
    return size;
}

// Small whole exponents are mostly constants, and then only these multiplications remain.
#define MULTIPLIED 8

HELPER real multiply_out(real x, uword n) {
    return (n & 1 ? x : 1) * (n & 2 ? x * x : 1) * (n & 4 ? x * x * (x * x) : 1);
}

// Whether x has a sign, or either is not finite.
HELPER bool is_unusual(real x, real y) {
    return ((uword)bits_of(x) >= bits_of(INF)) | !(fabs(y) < INF);
}

// |x|^y, given what it is if both are finite.
HELPER real with_limits(real x, real y, real size) {
    real a = fabs(x), extreme = a == 1 ? 1 : a > 1 == y > 0 ? INF : 0;
    size = ((a == INF) | (fabs(y) == INF)) ? extreme : size;
    return __builtin_isunordered(x, y) ? NOT_A_NUMBER : size;
}

// x^y from |x|^y, for a y that is not zero.
HELPER real with_sign(real x, real y, real size) {
    if (RARELY(is_unusual(x, y))) {
        bool whole = __builtin_elementwise_trunc(y) == y;
        bool odd = whole & (__builtin_elementwise_trunc(HALF * y) != HALF * y);
        size = copysign(with_limits(x, y, size), odd ? x : 0);
        size = x == 1 ? 1 : (x < 0 & x > -INF & !whole) ? NOT_A_NUMBER : size;
    }
    return size;
}

#define POW(name, size)                                                                            \
    BUILTIN real name(real x, real y) {                                                            \
        uword n = (uword)bits_of(y + ROUNDER) - bits_of(ROUNDER);                                  \
        if (RARELY((n < MULTIPLIED) & ((y + ROUNDER) - ROUNDER == y)))                             \
            return multiply_out(x, n);                                                             \
        return with_sign(x, y, size);                                                              \
    }
POW(pow, raise(x, y))

BUILTIN real powr(real x, real y) {
    real size = raise(x, y);
    if (RARELY(is_unusual(x, y) | (y == 0))) {
        bool undefined = (x < 0) | ((y == 0) & (x == 0 | x == INF)) | (x == 1 & fabs(y) == INF);
        size = with_limits(undefined ? NOT_A_NUMBER : x, y, size);
    }
    return size;
}

// What is lost when `n` is converted.
HELPER real lost_from(int n) { return PICK((float)(n & ~255) - (float)n + (n & 255), 0); }

HELPER real signed_if_odd(real size, real x, int n) { return copysign(size, n & 1 ? x : 0); }

BUILTIN real pown(real x, int n) {
    if (RARELY((uint)n < MULTIPLIED))
        return multiply_out(x, n);
    return signed_if_odd(raise(x, n, lost_from(n)), x, n);
}

BUILTIN real rootn(real x, int n) {
    real y = ONE / n, size = raise(x, y, multiply_add(-y, lost_from(n), fma(-y, (real)n, ONE)) * y);
    return ((n == 0) | ((x < 0) & !(n & 1))) ? NOT_A_NUMBER : signed_if_odd(size, x, n);
}

BUILTIN real cbrt(real x) {
    bool tiny = fabs(x) < PICK(0x1p-90f, 0x1p-900);
    real a = fabs(x) * (tiny ? PICK(0x1p72f, 0x1p216) : 1);
    // A third of the bits gives a^(-1/3) within 4%, and the series of (1 - h)^(-1/3) improves that.
    uword third = ((uword)bits_of(a) >> PICK(16, 32)) * PICK(0x5555, 0x55555555);
    real y = as_real(PICK(0x54a21000, 0x553ef10000000000) - third), h = multiply_add(-a * y, y * y, ONE);
#if IS_FLOAT
    y *= POLYNOMIAL(h, 0x1.ffff6cp-1f, 0x1.555162p-2f, 0x1.cbc5f4p-3f, 0x1.67fecap-3f);
#else
    y *= POLYNOMIAL(h, 0x1.ffffffff3c57bp-1, 0x1.55555837b1902p-2, 0x1.c71c84cb0c9a8p-3,
                    0x1.61ee2ce7df80bp-3, 0x1.26e7090459d08p-3, 0x1.055e36d617f3p-3,
                    0x1.d4063a379860dp-4);
#endif
    // Then one step of Newton's method, which leaves the root of a cube exact.
    real root = a * (y * y);
    root = multiply_add(fma(-root * root, root, a), y * y * (ONE / 3), root);
    return copysign(a < INF ? root * (tiny ? PICK(0x1p-24f, 0x1p-72) : 1) : a, x);
}

#if IS_FLOAT
POW(__relaxed_pow, native_powr(fabs(x), y))

BUILTIN float __relaxed_pown(float x, int n) {
    if (RARELY((uint)n < MULTIPLIED))
        return multiply_out(x, n);
    return signed_if_odd(native_powr(fabs(x), n), x, n);
}
#endif
