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
    real series = POLYNOMIAL(square, -0x1.555555555544cp-2, 0x1.99999999840ebp-3,
                             -0x1.2492491fa1646p-3, 0x1.c71c709dedcd7p-4, -0x1.745d022dd8e9dp-4,
                             0x1.3b12b2c36c156p-4, -0x1.11089bd32ca6ep-4, 0x1.e178096d1254bp-5,
                             -0x1.ad327f3eab09dp-5, 0x1.7ee337f420f92p-5, -0x1.4f434fde757bp-5,
                             0x1.171272b946b22p-5, -0x1.a71cebc850964p-6, 0x1.1621b441ab66cp-6,
                             -0x1.2ce6788e1dca8p-7, 0x1.f9458068075b9p-9, -0x1.310b49d94d6ecp-10,
                             0x1.d37fa52c3a759p-13, -0x1.53b165ee27a95p-16);
#endif
    return multiply_add(t * square, series, t);
}

// The angle of a point, in units of which a half turn has `half_turn` and a radian `radian`.
HELPER real angle(real y, real x, real half_turn, real radian) {
    bool steep = fabs(y) > fabs(x);
    real slope = (steep ? fabs(x) : fabs(y)) / (steep ? fabs(y) : fabs(x));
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
