#pragma once

#ifndef __OPENCL_C_VERSION__
typedef unsigned int size_t;
typedef int ptrdiff_t;
#define NULL ((void *)0)
#endif

#define offsetof(type, member) __builtin_offsetof(type, member)
