// A unit offers plain C functions as OpenCL kernels:
//
//     DSP_UNIT(my_init, NULL,
//         DSP_KERNEL("scale", scale, 2, DSP_GLOBAL_POINTER, DSP_INT));
//
// The init function runs when the program is loaded, and the exit function when it is unloaded. Either may be NULL.
#pragma once

#include "stddef.h"
#include "stdint.h"

// What the host passes: a cl_mem, a size of local memory, or a value of that type, signed or not.
enum { DSP_GLOBAL_POINTER = 1, DSP_LOCAL_POINTER, DSP_CHAR, DSP_SHORT, DSP_INT, DSP_LONG_LONG, DSP_FLOAT, DSP_DOUBLE,
       DSP_UCHAR, DSP_USHORT };

// How many bytes there are from `pointer` to the end of the running kernel's buffer or local argument that holds it.
// Zero for any other address. The other arguments are a client's word, so check each count and index against this.
size_t __bytes_from(const void *pointer);

#define DSP_UNIT_VERSION 1

struct dsp_kernel {
    char name[64];
    void (*function)(void);
    uint32_t argument_count;
    uint8_t argument_types[32];
};

#define DSP_KERNEL(name, function, count, ...) {name, (void (*)(void))function, count, {__VA_ARGS__}}

#define DSP_UNIT(on_load, on_unload, ...)                                                          \
    __attribute__((used, section(".ferricl.units"))) static const struct {                         \
        uint32_t version, kernel_count;                                                            \
        void (*init)(void), (*exit)(void);                                                         \
        struct dsp_kernel kernels[DSP_COUNT(__VA_ARGS__)];                                         \
    } DSP_NAME(__COUNTER__) = {DSP_UNIT_VERSION, DSP_COUNT(__VA_ARGS__), on_load, on_unload, {__VA_ARGS__}}

#define DSP_COUNT(...) (sizeof((struct dsp_kernel[]){__VA_ARGS__}) / sizeof(struct dsp_kernel))
#define DSP_NAME(number) DSP_NAME_WITH(number)
#define DSP_NAME_WITH(number) dsp_unit_##number
