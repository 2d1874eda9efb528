/* The monitor makes a firmware's functions the kernels of an OpenCL device. It is freestanding C99, for a little-endian
 * core that can reach the shared memory at addresses below 4 GiB. A firmware gives it the table `ferricl_kernels` and
 * the functions of `ferricl_port.h`, and calls `ferricl_serve`. */
#ifndef FERRICL_MONITOR_H
#define FERRICL_MONITOR_H

#include "ferricl_protocol.h"
#include <stddef.h>

struct ferricl_argument {
    /* A buffer or local memory, and its size in bytes. A null cl_mem gives null and zero. */
    void *pointer;
    size_t size;
    union {
        int8_t i8;
        uint8_t u8;
        int16_t i16;
        uint16_t u16;
        int32_t i32;
        uint32_t u32;
        int64_t i64;
        uint64_t u64;
        float f32;
        double f64;
    } value;
};

struct ferricl_kernel {
    /* An identifier of at most 64 characters. */
    const char *name;
    /* It returns zero, or a status that fails its command. Its arguments come from a client, so it must keep within
     * each buffer's `size` whatever the values say. */
    int32_t (*function)(const struct ferricl_argument *arguments);
    /* FERRICL_GLOBAL_POINTER, FERRICL_INT and so on, from `ferricl_protocol.h`. */
    uint8_t argument_types[FERRICL_MOST_ARGUMENTS];
};

/* The firmware defines this. Its last entry is FERRICL_END_OF_KERNELS. */
extern const struct ferricl_kernel ferricl_kernels[];
#define FERRICL_END_OF_KERNELS {NULL, NULL, {0}}

/* Runs kernels as the host asks, and never returns. */
void ferricl_serve(void);

/* For a running kernel: writes to the client's standard output. Returns 0, or -1 if that is full. */
int32_t ferricl_print(const char *text);

/* For an exception handler, which must then not return: tells the client why its command failed. `fault` is
 * FERRICL_BAD_ADDRESS or FERRICL_BAD_INSTRUCTION. Linux restarts the core. */
void ferricl_report_fault(uint32_t fault, uint32_t address);

#endif
