/* What the host and a core say to each other. `message.rs` in `ferricl-dsp` is the host's side of it.
 *
 * A message is at most one rpmsg payload of little-endian words, of which the first is its kind. The host speaks first,
 * and the core answers each request once. While a kernel runs, the core may also ask the host to print.
 * Every address is one that the core uses. */
#ifndef FERRICL_PROTOCOL_H
#define FERRICL_PROTOCOL_H

#include <stdint.h>

#define FERRICL_PROTOCOL_VERSION 1
#define FERRICL_MESSAGE_BYTES 496
#define FERRICL_MOST_SECTIONS 24
#define FERRICL_MOST_ARGUMENTS 32
#define FERRICL_NAME_BYTES 64

/* From the host. */
enum {
    FERRICL_SETUP = 1,    /* struct ferricl_setup, answered by READY. It may come at any time, and starts a session */
    FERRICL_DESCRIBE,     /* an index in the firmware's table, answered by KERNEL */
    FERRICL_RUN_KERNEL,   /* struct ferricl_run, for a kernel of the firmware's table */
    FERRICL_RUN_GROUPS,   /* struct ferricl_run, for work-groups of OpenCL C that the host has loaded */
    FERRICL_RUN_FUNCTION, /* struct ferricl_run, for a C function that the host has loaded */
    FERRICL_PRINTED       /* the answer to PRINT or TEXT: 0, or -1 if nothing was printed */
};

/* From the core. Each has at least four words. */
enum {
    FERRICL_READY,   /* the protocol's version, the length of the table, SETUP's `session`, and the processor */
    FERRICL_DONE,    /* a run has ended, and all that it wrote is in memory. The next two promise that as well */
    FERRICL_ABORTED, /* it called abort() */
    FERRICL_EXITED,  /* the status that it ended with */
    FERRICL_PRINT,   /* the address of a format, and the address and size of its packed arguments */
    FERRICL_FAULT,   /* one of the faults below, and its address. The core does nothing more */
    FERRICL_KERNEL,  /* struct ferricl_description */
    FERRICL_TEXT,    /* a number of bytes to print, which follow the fourth word */
    FERRICL_REFUSED  /* the kind of a request that made no sense */
};

/* What the firmware was compiled for, and so which loaded code it can run. */
enum { FERRICL_OTHER, FERRICL_HEXAGON, FERRICL_CORTEX_R5, FERRICL_CORTEX_M4, FERRICL_CORTEX_M7 };

enum { FERRICL_BAD_ADDRESS = 1, FERRICL_BAD_INSTRUCTION };

/* The type of a kernel's argument: a cl_mem, a size of local memory, or a value. INT and LONG_LONG also stand for
 * their unsigned types. */
enum {
    FERRICL_GLOBAL_POINTER = 1,
    FERRICL_LOCAL_POINTER,
    FERRICL_CHAR,
    FERRICL_SHORT,
    FERRICL_INT,
    FERRICL_LONG_LONG,
    FERRICL_FLOAT,
    FERRICL_DOUBLE,
    FERRICL_UCHAR,
    FERRICL_USHORT
};

enum { FERRICL_READ = 1, FERRICL_WRITE = 2, FERRICL_EXECUTE = 4 };

/* A section of the memory map. `offset` is its distance from the lowest one. */
struct ferricl_section {
    uint32_t base, length, access, offset;
};

struct ferricl_setup {
    uint32_t kind, version, session;
    uint32_t core, megahertz;
    /* These serve loaded code. `runtime` is the function that runs it, or zero. The stack begins with its guard. */
    uint32_t runtime, heaps, heap, heap_size, stack, stack_size, guard_size;
    uint32_t section_count;
    struct ferricl_section sections[FERRICL_MOST_SECTIONS];
};

struct ferricl_run {
    uint32_t kind;
    /* It changes whenever the host has loaded or unloaded code. */
    uint32_t epoch;
    /* An address, or for RUN_KERNEL an index in the table. */
    uint32_t function;
    /* The address of the job. Its arguments start FERRICL_ARGUMENTS_OFFSET bytes in. */
    uint32_t job;
    uint32_t first_group, group_step, group_count;
    uint32_t local_memory, private_memory;
};

#define FERRICL_ARGUMENTS_OFFSET 128

/* An argument of RUN_KERNEL or RUN_FUNCTION. One with the type zero ends the list. `value` holds a buffer's address,
 * an offset in local memory, or a value's bytes and then zeros. `size` is that of the buffer or the local memory. */
struct ferricl_packed_argument {
    uint32_t type, size, value[2];
};

struct ferricl_description {
    uint32_t kind;
    char name[FERRICL_NAME_BYTES];
    uint32_t index, argument_count;
    uint8_t argument_types[FERRICL_MOST_ARGUMENTS];
};

/* What the monitor lends to the runtime, which the host loads along with a program. */
struct ferricl_services {
    const struct ferricl_setup *setup;
    uint64_t (*clock)(void);
    void (*flush_cache)(void);
    int32_t (*print)(uint32_t format, uint32_t arguments, uint32_t size);
};

/* Returns DONE, ABORTED, or EXITED with `*status` set. */
typedef uint32_t ferricl_runtime(const struct ferricl_services *, const struct ferricl_run *, int32_t *status);

#endif
