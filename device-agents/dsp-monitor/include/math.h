// The operations that have one right answer. For the rest, use OpenCL C's built-in functions.
#pragma once

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define M_PI 3.14159265358979323846
#define isnan __builtin_isnan
#define isinf __builtin_isinf
#define isfinite __builtin_isfinite

#define DSP_MATH(T, f)                                                                             \
    T sqrt##f(T), fabs##f(T), floor##f(T), ceil##f(T), trunc##f(T), rint##f(T), round##f(T);       \
    T fmin##f(T, T), fmax##f(T, T), fmod##f(T, T), fma##f(T, T, T), ldexp##f(T, int);
DSP_MATH(float, f)
DSP_MATH(double, )
#undef DSP_MATH
