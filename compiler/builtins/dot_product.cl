// Dot products of four bytes. The letters `u` and `s` say which operand's bytes have a sign.

#include "library.h"

// The code generator implements these, with the processor's own instruction if it has one.
__attribute__((const)) uint __ferricl_dot_uu(uint, uint);
__attribute__((const)) uint __ferricl_dot_ss(uint, uint);
__attribute__((const)) uint __ferricl_dot_us(uint, uint);

#define DOT(signs, Result, A, B, product)                                                          \
    BUILTIN Result dot_4x8packed_##signs##_##Result(uint a, uint b) { return product; }            \
    BUILTIN Result dot_acc_sat_4x8packed_##signs##_##Result(uint a, uint b, Result sum) {          \
        return __builtin_elementwise_add_sat((Result)product, sum);                                \
    }                                                                                              \
    BUILTIN Result dot(A a, B b) { return dot_4x8packed_##signs##_##Result(as_uint(a), as_uint(b)); }\
    BUILTIN Result dot_acc_sat(A a, B b, Result sum) {                                             \
        return dot_acc_sat_4x8packed_##signs##_##Result(as_uint(a), as_uint(b), sum);              \
    }
DOT(uu, uint, uchar4, uchar4, __ferricl_dot_uu(a, b))
DOT(ss, int, char4, char4, __ferricl_dot_ss(a, b))
DOT(us, int, uchar4, char4, __ferricl_dot_us(a, b))
DOT(su, int, char4, uchar4, __ferricl_dot_us(b, a))
