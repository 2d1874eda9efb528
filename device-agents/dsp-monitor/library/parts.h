// Takes doubles apart and puts them together. It computes only with integers, as some processors must.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

typedef unsigned _BitInt(128) wide;

// A finite number other than zero: `digits` times two to `exponent`, with bit 52 the highest of `digits`.
struct parts {
    bool negative;
    uint64_t digits;
    int exponent;
};

static inline uint64_t bits_of(double x) { return (union { double real; uint64_t bits; }){.real = x}.bits; }

static inline double from_bits(uint64_t bits) { return (union { double real; uint64_t bits; }){.bits = bits}.real; }

// Whether it is finite and not zero.
static inline bool is_ordinary(double x) { return (bits_of(x) << 1) - 1 < (0x7ffULL << 53) - 1; }

static inline struct parts take_apart(double x) {
    uint64_t bits = bits_of(x), digits = bits & ((1ULL << 52) - 1);
    int field = bits >> 52 & 0x7ff;
    int shift = field ? 0 : __builtin_clzll(digits) - 11;
    return (struct parts){bits >> 63, digits << shift | 1ULL << 52, (field ? field : 1) - 1075 - shift};
}

// The lowest bit of the result tells whether any that were shifted out was set.
static inline wide shift_down(wide digits, int by) {
    return by >= 128 ? digits != 0 : digits >> by | ((digits & (((wide)1 << by) - 1)) != 0);
}

// Rounds `digits` times two to `exponent` to a binary format, and gives its bits without the sign.
static inline uint64_t round_to(int fraction_bits, int largest_exponent, wide digits, int exponent) {
    uint64_t high = digits >> 64;
    int top = exponent + (high ? 127 - __builtin_clzll(high) : 63 - __builtin_clzll((uint64_t)digits));
    if (top > largest_exponent)
        return (2ULL * largest_exponent + 1) << fraction_bits;
    if (top < 1 - largest_exponent)
        top = 1 - largest_exponent;
    int excess = top - fraction_bits - 2 - exponent;
    uint64_t guarded = excess > 0 ? shift_down(digits, excess) : digits << -excess;
    return ((uint64_t)(top + largest_exponent - 1) << fraction_bits) + ((guarded + 1 + (guarded >> 2 & 1)) >> 2);
}

static inline double put_together(bool negative, wide digits, int exponent) {
    return from_bits((uint64_t)negative << 63 | (digits ? round_to(52, 1023, digits, exponent) : 0));
}

__attribute__((visibility("hidden"))) double divide_doubles(double x, double y);

// For a binary format that is narrower than a double.
__attribute__((visibility("hidden"))) uint32_t narrow_double(double x, int fraction_bits, int exponent_bits);
