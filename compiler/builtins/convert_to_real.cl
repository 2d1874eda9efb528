// Conversions to the floating-point type `TYPE`.

#include "real.h"
#include "rounding.h"

#define NAME(suffix) JOIN(JOIN(convert_, TYPE), suffix)

#define FROM_INTEGER(T, suffix, rounding)                                                          \
    BUILTIN real NAME(suffix)(T x) {                                                               \
        real nearest = x;                                                                          \
        if (sizeof(T) < sizeof(real))                                                              \
            return nearest;                                                                        \
        bool beyond = nearest >= (real)MAX_OF(T);                                                  \
        bool above = beyond || (T)nearest > x, below = !beyond && (T)nearest < x;                  \
        return as_real(bits_of(nearest) + correction(rounding, x < 0, above, below));              \
    }

#define FROM_REAL(T, suffix, rounding)                                                             \
    BUILTIN real NAME(suffix)(T x) {                                                               \
        real nearest = x;                                                                          \
        word bits = bits_of(nearest);                                                              \
        return as_real(bits + correction(rounding, bits < 0, nearest > x, nearest < x));           \
    }

#define CONVERSIONS(suffix, rounding)                                                              \
    EACH_INTEGER(FROM_INTEGER, suffix, rounding) EACH_REAL(FROM_REAL, suffix, rounding)            \
    BUILTIN real NAME(suffix)(half x) { return x; }
CONVERSIONS(, RTE)
CONVERSIONS(_rte, RTE)
CONVERSIONS(_rtz, RTZ)
CONVERSIONS(_rtp, RTP)
CONVERSIONS(_rtn, RTN)
