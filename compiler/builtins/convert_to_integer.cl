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

// Where `T` cannot hold the largest integer, it holds the first value that is out of range.
#define FROM_REAL(T, suffix, rounded)                                                              \
    BUILTIN TYPE NAME(suffix)(T x) { return rounded(x); }                                          \
    BUILTIN TYPE NAME(_sat##suffix)(T x) {                                                         \
        x = x != x ? 0 : rounded(x);                                                               \
        x = x < (T)MIN_OF(TYPE) ? (T)MIN_OF(TYPE) : x;                                             \
        return x >= (T)MAX_OF(TYPE) ? MAX_OF(TYPE) : (TYPE)x;                                      \
    }

#define CONVERSIONS(suffix, rounded)                                                               \
    EACH_INTEGER(FROM_INTEGER, suffix) EACH_REAL(FROM_REAL, suffix, rounded)
CONVERSIONS(, )
CONVERSIONS(_rtz, )
CONVERSIONS(_rte, __builtin_elementwise_rint)
CONVERSIONS(_rtp, __builtin_elementwise_ceil)
CONVERSIONS(_rtn, __builtin_elementwise_floor)
