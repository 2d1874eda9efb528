// Conversions to the integer type `TYPE`.

#include "library.h"

#define NAME(suffix) JOIN(JOIN(convert_, TYPE), suffix)

#define FROM_INTEGER(T, suffix)                                                                    \
    BUILTIN TYPE NAME(suffix)(T x) { return x; }                                                   \
    BUILTIN TYPE NAME(_sat##suffix)(T x) {                                                         \
        if ((long)MIN_OF(T) < (long)MIN_OF(TYPE) && x < (T)MIN_OF(TYPE))                           \
            x = (T)MIN_OF(TYPE);                                                                   \
        if ((ulong)MAX_OF(T) > (ulong)MAX_OF(TYPE) && x > (T)MAX_OF(TYPE))                         \
            x = (T)MAX_OF(TYPE);                                                                   \
        return x;                                                                                  \
    }

// The code generator makes every conversion from floating point saturate.
#define FROM_REAL(T, suffix, rounded)                                                              \
    BUILTIN TYPE NAME(suffix)(T x) { return rounded(x); }                                          \
    BUILTIN TYPE NAME(_sat##suffix)(T x) { return NAME(suffix)(x); }

#define CONVERSIONS(suffix, rounded)                                                               \
    EACH_INTEGER(FROM_INTEGER, suffix) EACH_REAL(FROM_REAL, suffix, rounded)
CONVERSIONS(, )
CONVERSIONS(_rtz, )
CONVERSIONS(_rtp, __builtin_elementwise_ceil)
CONVERSIONS(_rtn, __builtin_elementwise_floor)

// Where `TYPE` has far fewer bits than `T`, adding `rounder` leaves the nearest integer in the low bits.
#define TO_NEAREST(T, rounder)                                                                     \
    BUILTIN TYPE NAME(_rte)(T x) {                                                                 \
        if (sizeof(TYPE) >= sizeof(T))                                                             \
            return __builtin_elementwise_rint(x);                                                  \
        x = IS_SIGNED(TYPE) && x != x ? 0 : x;                                                     \
        x = x > (T)MIN_OF(TYPE) ? x : (T)MIN_OF(TYPE);                                             \
        x = x < (T)MAX_OF(TYPE) ? x : (T)MAX_OF(TYPE);                                             \
        return __builtin_astype(x + rounder, SIGNED(T));                                           \
    }                                                                                              \
    BUILTIN TYPE NAME(_sat_rte)(T x) { return NAME(_rte)(x); }
EACH_INTEGER(FROM_INTEGER, _rte)
TO_NEAREST(float, 0x1.8p23f)
TO_NEAREST(double, 0x1.8p52)

#define FROM_HALF(suffix)                                                                          \
    BUILTIN TYPE NAME(suffix)(half x) { return NAME(suffix)((float)x); }                           \
    BUILTIN TYPE NAME(_sat##suffix)(half x) { return NAME(suffix)(x); }
FROM_HALF()
FROM_HALF(_rte)
FROM_HALF(_rtz)
FROM_HALF(_rtp)
FROM_HALF(_rtn)
