// The functions that are written alike for `half`, `float` and `double`, whichever `real` is.

#define INSTRUCTION(name, intrinsic)                                                               \
    BUILTIN real name(real x) { return __builtin_elementwise_##intrinsic(x); }
INSTRUCTION(fabs, abs)
INSTRUCTION(floor, floor)
INSTRUCTION(ceil, ceil)
INSTRUCTION(trunc, trunc)
INSTRUCTION(rint, rint)
INSTRUCTION(round, round)
INSTRUCTION(sqrt, sqrt)

BUILTIN real copysign(real x, real y) { return __builtin_elementwise_copysign(x, y); }
BUILTIN real fma(real a, real b, real c) { return __builtin_elementwise_fma(a, b, c); }

BUILTIN real min(real x, real y) { return y < x ? y : x; }
BUILTIN real max(real x, real y) { return x < y ? y : x; }
BUILTIN real fmin(real x, real y) { return x != x ? y : min(x, y); }
BUILTIN real fmax(real x, real y) { return x != x ? y : max(x, y); }
BUILTIN real clamp(real x, real low, real high) { return min(x > low ? x : low, high); }
BUILTIN real fdim(real x, real y) { return x <= y ? 0 : x - y; }
