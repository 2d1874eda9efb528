// The divisions that the processor has no instruction for. Dividing by zero gives some value, and does not trap.

#include <stdint.h>
#include <stdlib.h>

#ifdef __hexagon__
#define HELPER(name) __hexagon_##name
#else
#define HELPER(name) __##name
#endif

#define DIVISIONS(bits, mode, leading_zeros)                                                           \
    static uint##bits##_t divide##bits(uint##bits##_t *rest, uint##bits##_t divisor) {                 \
        uint##bits##_t quotient = 0;                                                                   \
        if (divisor == 0 || divisor > *rest)                                                           \
            return 0;                                                                                  \
        for (int shift = leading_zeros(divisor) - leading_zeros(*rest); shift >= 0; shift--) {         \
            int fits = *rest >= divisor << shift;                                                      \
            *rest -= fits ? divisor << shift : 0;                                                      \
            quotient = 2 * quotient + fits;                                                            \
        }                                                                                              \
        return quotient;                                                                               \
    }                                                                                                  \
    static uint##bits##_t negated##bits(uint##bits##_t value, int negate) {                            \
        return negate ? -value : value;                                                                \
    }                                                                                                  \
    uint##bits##_t HELPER(udiv##mode##3)(uint##bits##_t a, uint##bits##_t b) {                         \
        return divide##bits(&a, b);                                                                    \
    }                                                                                                  \
    uint##bits##_t HELPER(umod##mode##3)(uint##bits##_t a, uint##bits##_t b) {                         \
        divide##bits(&a, b);                                                                           \
        return a;                                                                                      \
    }                                                                                                  \
    int##bits##_t HELPER(div##mode##3)(int##bits##_t a, int##bits##_t b) {                             \
        uint##bits##_t size = HELPER(udiv##mode##3)(negated##bits(a, a < 0), negated##bits(b, b < 0)); \
        return negated##bits(size, (a < 0) != (b < 0));                                                \
    }                                                                                                  \
    int##bits##_t HELPER(mod##mode##3)(int##bits##_t a, int##bits##_t b) {                             \
        uint##bits##_t size = HELPER(umod##mode##3)(negated##bits(a, a < 0), negated##bits(b, b < 0)); \
        return negated##bits(size, a < 0);                                                             \
    }
DIVISIONS(32, si, __builtin_clz)
DIVISIONS(64, di, __builtin_clzll)

int abs(int value) { return (int)negated32(value, value < 0); }
