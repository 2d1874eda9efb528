// Inverse sine, cosine and tangent, for the floating-point type `TYPE`.

#include "real.h"

#define INVERSE_PI PICK(M_1_PI_F, M_1_PI)

// For t in [0, 1].
HELPER real small_atan(real t) {
    real square = t * t;
#if IS_FLOAT
    real series = POLYNOMIAL(square, -0x1.55554ep-2f, 0x1.9992bp-3f, -0x1.23fbfap-3f,
                             0x1.bd0fbep-4f, -0x1.48139ap-4f, 0x1.90b4c4p-5f, -0x1.481e44p-6f,
                             0x1.fad23ap-9f);
#else
    real series = POLYNOMIAL(square, -0x1.5555555555555p-2, 0x1.999999999962p-3,
                             -0x1.24924924753ecp-3, 0x1.c71c71bb00a6cp-4, -0x1.745d15ee35819p-4,
                             0x1.3b1399d1dcdc7p-4, -0x1.110fff599e4d2p-4, 0x1.e1d0239d392a6p-5,
                             -0x1.aebbb1647a168p-5, 0x1.841dcf603a209p-5, -0x1.5d02278205cc7p-5,
                             0x1.3328700bb8169p-5, -0x1.00390504e9f2fp-5, 0x1.843f4bca23369p-6,
                             -0x1.fd0e4de8fed9p-7, 0x1.123baedb61abdp-7, -0x1.ca3677db66678p-9,
                             0x1.1325b2f8964bep-10, -0x1.a359b96a4eee4p-13, 0x1.2f07811f9f6e9p-16);
#endif
    return multiply_add(t * square, series, t);
}

// The angle of a point, in units of which a half turn has `half_turn` and a radian `radian`.
HELPER real angle(real y, real x, real half_turn, real radian) {
    bool steep = fabs(y) > fabs(x);
    real slope = fabs(steep ? x : y) / fabs(steep ? y : x);
    real size = small_atan(slope) * radian, on_diagonal = y == 0 ? 0 : half_turn / 4;
    size = fabs(x) == fabs(y) ? on_diagonal : size;
    size = steep ? half_turn / 2 - size : size;
    return copysign(bits_of(x) < 0 ? half_turn - size : size, y);
}

BUILTIN real atan2(real y, real x) { return angle(y, x, PI, 1); }
BUILTIN real atan2pi(real y, real x) { return angle(y, x, 1, INVERSE_PI); }
BUILTIN real atan(real x) { return atan2(x, ONE); }
BUILTIN real atanpi(real x) { return atan2pi(x, ONE); }

// asin(a) for a up to 1/2, and acos(a) / 2 beyond.
HELPER real folded_asin(real a) {
    real square = a > HALF ? HALF - HALF * a : a * a;
    real sine = a > HALF ? __builtin_elementwise_sqrt(square) : a;
#if IS_FLOAT
    real series = POLYNOMIAL(square, 0x1.55555ep-3f, 0x1.332732p-4f, 0x1.70a6bcp-5f, 0x1.b311d2p-6f,
                             0x1.37fe16p-5f);
#else
    real series = POLYNOMIAL(square, 0x1.555555555554fp-3, 0x1.3333333336da5p-4,
                             0x1.6db6db684b6a1p-5, 0x1.f1c71f95269afp-6, 0x1.6e8b2b3b10be4p-6,
                             0x1.1c593c7b1d958p-6, 0x1.c87265d47ef49p-7, 0x1.8522ddffa6208p-7,
                             0x1.ff5fc4d14c735p-8, 0x1.06b9d26d10838p-6, -0x1.603991d6060ep-7,
                             0x1.cd864394d2ff2p-6);
#endif
    return multiply_add(sine * square, series, sine);
}

BUILTIN real asin(real x) {
    real folded = folded_asin(fabs(x));
    return copysign(fabs(x) > HALF ? HALF_PI - 2 * folded + HALF_PI_REST : folded, x);
}

BUILTIN real acos(real x) {
    real folded = folded_asin(fabs(x));
    return x > HALF ? 2 * folded : x < -HALF ? PI - 2 * folded : HALF_PI - copysign(folded, x);
}

BUILTIN real asinpi(real x) { return asin(x) / PI; }
BUILTIN real acospi(real x) { return acos(x) / PI; }
