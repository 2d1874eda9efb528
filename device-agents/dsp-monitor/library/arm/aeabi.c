// The helpers that every one of the cores needs.

#include "aeabi.h"
#include <string.h>

#define MEMORY(alignment)                                                                                              \
    void __aeabi_memcpy##alignment(void *to, const void *from, size_t size) { memmove(to, from, size); }               \
    void __aeabi_memmove##alignment(void *to, const void *from, size_t size) { memmove(to, from, size); }              \
    void __aeabi_memset##alignment(void *to, size_t size, int byte) { memset(to, byte, size); }                        \
    void __aeabi_memclr##alignment(void *to, size_t size) { memset(to, 0, size); }
MEMORY() MEMORY(4) MEMORY(8)

uint64_t __udivdi3(uint64_t, uint64_t);
int64_t __divdi3(int64_t, int64_t);

// The quotient and the remainder are returned in r0 to r3, as a vector is.
typedef uint64_t division __attribute__((vector_size(16)));

HELPER division __aeabi_uldivmod(uint64_t a, uint64_t b) {
    uint64_t quotient = __udivdi3(a, b);
    return (division){quotient, a - quotient * b};
}

HELPER division __aeabi_ldivmod(int64_t a, int64_t b) {
    uint64_t quotient = (uint64_t)__divdi3(a, b);
    return (division){quotient, (uint64_t)a - quotient * (uint64_t)b};
}

uint64_t __aeabi_llsl(uint64_t value, int by) { return value << by; }
uint64_t __aeabi_llsr(uint64_t value, int by) { return value >> by; }
int64_t __aeabi_lasr(int64_t value, int by) { return value >> by; }

static uint64_t size_of(int64_t value) { return value < 0 ? -(uint64_t)value : (uint64_t)value; }

static float to_float(bool negative, uint64_t size) {
    uint32_t bits = (uint32_t)negative << 31 | (size ? (uint32_t)round_to(23, 127, size, 0) : 0);
    return (union { uint32_t bits; float real; }){bits}.real;
}

HELPER double __aeabi_ul2d(uint64_t value) { return put_together(false, value, 0); }
HELPER double __aeabi_l2d(int64_t value) { return put_together(value < 0, size_of(value), 0); }
HELPER float __aeabi_ul2f(uint64_t value) { return to_float(false, value); }
HELPER float __aeabi_l2f(int64_t value) { return to_float(value < 0, size_of(value)); }

// Rounds towards zero, and saturates as the cores' own conversions do.
static uint64_t to_integer(double x, int bits, bool is_signed) {
    bool negative = bits_of(x) >> 63;
    if (bits_of(x) << 1 == 0 || bits_of(x) << 1 > 0x7ffULL << 53 || (negative && !is_signed))
        return 0;
    struct parts a = take_apart(x);
    uint64_t most = (UINT64_MAX >> (64 - bits + is_signed)) + negative;
    uint64_t size = a.exponent > 11 ? most : a.exponent >= 0 ? a.digits << a.exponent : a.exponent > -64 ? a.digits >> -a.exponent : 0;
    size = size < most ? size : most;
    return negative ? -size : size;
}

HELPER uint64_t __aeabi_d2ulz(double x) { return to_integer(x, 64, false); }
HELPER int64_t __aeabi_d2lz(double x) { return (int64_t)to_integer(x, 64, true); }
HELPER uint64_t __aeabi_f2ulz(float x) { return to_integer(x, 64, false); }
HELPER int64_t __aeabi_f2lz(float x) { return (int64_t)to_integer(x, 64, true); }
HELPER uint32_t __aeabi_d2uiz(double x) { return (uint32_t)to_integer(x, 32, false); }
HELPER int32_t __aeabi_d2iz(double x) { return (int32_t)to_integer(x, 32, true); }

float __extendhfsf2(uint16_t half);

HELPER float __aeabi_h2f(uint16_t half) { return __extendhfsf2(half); }
HELPER uint16_t __aeabi_f2h(float x) { return (uint16_t)narrow_double(x, 10, 5); }
HELPER uint16_t __aeabi_d2h(double x) { return (uint16_t)narrow_double(x, 10, 5); }

// Objects name these in their unwinding tables, which are never loaded.
void __aeabi_unwind_cpp_pr0(void) {}
void __aeabi_unwind_cpp_pr1(void) {}
