// The extended bit operations.

#include "library.h"

#define BIT_FIELDS(T, ...)                                                                         \
    /* The lowest `count` bits, which may be all. */                                               \
    HELPER UNSIGNED(T) T##_mask(uint count) {                                                      \
        return count < BITS_OF(T) ? ((UNSIGNED(T))1 << count) - 1 : -1;                            \
    }                                                                                              \
    BUILTIN T bitfield_insert(T base, T insert, uint offset, uint count) {                         \
        return base ^ (base ^ (UNSIGNED(T))insert << offset) & T##_mask(count) << offset;          \
    }                                                                                              \
    BUILTIN UNSIGNED(T) bitfield_extract_unsigned(T base, uint offset, uint count) {               \
        return (UNSIGNED(T))base >> offset & T##_mask(count);                                      \
    }                                                                                              \
    BUILTIN SIGNED(T) bitfield_extract_signed(T base, uint offset, uint count) {                   \
        UNSIGNED(T) sign = T##_mask(count) ^ T##_mask(count) >> 1;                                 \
        return (bitfield_extract_unsigned(base, offset, count) ^ sign) - sign;                     \
    }                                                                                              \
    BUILTIN T bit_reverse(T base) { return __builtin_elementwise_bitreverse(base); }
EACH_INTEGER(BIT_FIELDS)
