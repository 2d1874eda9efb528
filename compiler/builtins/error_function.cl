// `erf` and `erfc`, for the floating-point type `TYPE`.

#include "real.h"
#include "exponential.h"

// With e^(-a^2) / (a + centre) divided out, what is left is nearly a polynomial in u.
BUILTIN real erfc(real x) {
    real a = at_most(fabs(x), PICK(10.1f, 27.3)), centre = PICK(3, 4);
    real inverse = 1 / (a + centre), u = (a - centre) * inverse, square = a * a;
#if IS_FLOAT
    real series = POLYNOMIAL(u, 0x1.12f22p0f, -0x1.c44c4ap-1f, 0x1.2e315p-1f, -0x1.3de9a4p-2f,
                             0x1.e9f5bcp-4f, -0x1.b82b1ap-6f, -0x1.a0beaep-10f, 0x1.8bc46p-9f,
                             0x1.56b552p-15f);
#else
    real series = POLYNOMIAL(u, 0x1.18932bf08e155p0, -0x1.f3fe31ecb49c2p-1, 0x1.8be202d26c5a7p-1,
                             -0x1.14eacb1ad00cap-1, 0x1.52cac23716e8cp-2, -0x1.645fd8a4d9013p-3,
                             0x1.38dbd2c71fb08p-4, -0x1.b00c051c438fbp-6, 0x1.908f4821cc338p-8,
                             -0x1.269b74bb5dafbp-12, -0x1.dd289da1c74afp-12, 0x1.72cef7777111fp-13,
                             -0x1.e747720d288cdp-19, -0x1.3c8ccdb1387b7p-16, 0x1.3a463f00f4202p-18,
                             0x1.8172a0eef7622p-20, -0x1.bcb8100a36dd3p-21, -0x1.72b83efbfc9b5p-24,
                             0x1.cdb16007acaa2p-24, 0x1.639a261c82756p-28, -0x1.0ab60fa589954p-27);
#endif
    Exponent e = reduce_exponent(-square);
    real tail = scale(exp_reduced(e.r + fma(-a, a, square)) * (series * inverse), e.power);
    return x == 0 ? 1 : x < 0 ? 2 - tail : tail;
}

// erf(a) = 1 - q^-16, where q is nearly a polynomial. It is the excess over 1 that is squared, so a
// small result keeps its bits.
BUILTIN real erf(real x) {
    real a = at_most(fabs(x), PICK(4, 6));
#if IS_FLOAT
    real excess = a * POLYNOMIAL(a, 0x1.20dd76p0f, 0x1.5a519ap-1f, 0x1.30761ap-3f, 0x1.1676e6p-9f,
                                 0x1.171802p-8f, 0x1.26d87ap-10f, -0x1.fc19bcp-13f, 0x1.6a10c2p-15f);
#else
    real excess = a * POLYNOMIAL(a, 0x1.20dd750429b6dp0, 0x1.5a52374a6662cp-1, 0x1.3057adb0bd652p-3,
                                 0x1.3881ce4f76c63p-9, 0x1.e738ad6750b0bp-9, 0x1.bcf5b5a6b5c7ep-10,
                                 -0x1.15a14220bbbc4p-11, 0x1.038d573e48dbcp-14, 0x1.c81fbb3e03ec7p-15,
                                 -0x1.e436116f022cep-16, 0x1.f7c6bc513cf5fp-19, 0x1.c4b53baaa9b7dp-19,
                                 -0x1.652415e2a14b3p-19, 0x1.257b901555db4p-20, -0x1.4938e581492c5p-22,
                                 0x1.05a1d427e77e8p-24, -0x1.185824a0bca7bp-27, 0x1.422dff400e0c6p-31,
                                 0x1.c5d3ddc2098ep-37, -0x1.0a41cc257f0e7p-37, 0x1.8d9dfb21d909ap-41,
                                 -0x1.b3eba3189d8f7p-46);
#endif
    // It starts as 16 (q - 1), and each step squares q and halves the 16.
    EACH_ELEMENT(i, 4) excess = multiply_add(excess * two_to(i - 5), excess, excess);
    return copysign(excess / (1 + excess), x);
}
