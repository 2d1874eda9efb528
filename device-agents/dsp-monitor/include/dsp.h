// Comes before every OpenCL C source for the DSP.
#pragma once

#include "dsp_c.h"

// Declaring any `dot` hides the standard ones, so here they are again.
#define DSP_DOT(T, Vector) __attribute__((overloadable, const)) T dot(Vector, Vector);
DSP_DOT(float, float) DSP_DOT(float, float2) DSP_DOT(float, float3) DSP_DOT(float, float4)
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
DSP_DOT(double, double) DSP_DOT(double, double2) DSP_DOT(double, double3) DSP_DOT(double, double4)
#undef DSP_DOT
