// Conversions to `half`.

#include "library.h"
#include "rounding.h"

// An integer that `float` must round is far beyond the largest half either way.
#define FROM_INTEGER(T, suffix, rounding)                                                          \
    BUILTIN half convert_half##suffix(T x) { return to_half((float)x, rounding); }

#define FROM_REAL(T, suffix, rounding)                                                             \
    BUILTIN half convert_half##suffix(T x) { return rounding == RTE ? (half)x : to_half(x, rounding); }

#define CONVERSIONS(suffix, rounding)                                                              \
    EACH_INTEGER(FROM_INTEGER, suffix, rounding) EACH_REAL(FROM_REAL, suffix, rounding)            \
    BUILTIN half convert_half##suffix(half x) { return x; }
CONVERSIONS(, RTE)
CONVERSIONS(_rte, RTE)
CONVERSIONS(_rtz, RTZ)
CONVERSIONS(_rtp, RTP)
CONVERSIONS(_rtn, RTN)
