/* A core's loop: take a request, run what it names, reply. */

#include "ferricl_monitor.h"
#include "ferricl_port.h"

/* Define this for a compiler that lacks Arm's standard macros. Loaded code needs the floating-point unit. */
#ifndef FERRICL_PROCESSOR
#if defined(__hexagon__)
#define FERRICL_PROCESSOR FERRICL_HEXAGON
#elif !defined(__ARM_FP) || !defined(__ARM_ARCH_PROFILE) || !defined(__ARM_32BIT_STATE)
#define FERRICL_PROCESSOR FERRICL_OTHER
#elif __ARM_ARCH_PROFILE == 'R' && (__ARM_FP & 8)
#define FERRICL_PROCESSOR FERRICL_CORTEX_R5
#elif __ARM_ARCH_PROFILE == 'M'
#define FERRICL_PROCESSOR ((__ARM_FP & 8) ? FERRICL_CORTEX_M7 : FERRICL_CORTEX_M4)
#else
#define FERRICL_PROCESSOR FERRICL_OTHER
#endif
#endif

#define HEADER_WORDS 4

union message {
    uint32_t words[FERRICL_MESSAGE_BYTES / 4];
    char bytes[FERRICL_MESSAGE_BYTES];
    struct ferricl_setup setup;
    struct ferricl_run run;
    struct ferricl_description description;
};

static union message request;
/* The request came while a kernel waited for something else, and has not been handled. */
static int is_pending;
static struct ferricl_setup setup;
static uint32_t kernel_count;
/* The instruction cache holds no code from before this epoch. */
static uint32_t epoch;

static void reply(uint32_t kind, uint32_t a, uint32_t b, uint32_t c) {
    const uint32_t words[HEADER_WORDS] = {kind, a, b, c};
    ferricl_link_send(words, sizeof words);
}

static void receive(void) {
    size_t size = ferricl_link_receive(&request);
    while (size < sizeof request)
        request.bytes[size++] = 0;
}

static void flush_cache(void) { ferricl_port_cache(FERRICL_FLUSH_ALL, NULL, 0); }

/* Anything but the answer means that the session has gone, and another has begun. */
static int32_t ask_to_print(const void *message, size_t size) {
    if (is_pending)
        return -1;
    ferricl_link_send(message, size);
    receive();
    is_pending = request.words[0] != FERRICL_PRINTED;
    return is_pending || request.words[1] != 0 ? -1 : 0;
}

static int32_t print_formatted(uint32_t format, uint32_t arguments, uint32_t size) {
    const uint32_t words[HEADER_WORDS] = {FERRICL_PRINT, format, arguments, size};
    flush_cache();
    return ask_to_print(words, sizeof words);
}

int32_t ferricl_print(const char *text) {
    static union message message;
    while (*text) {
        size_t size = 4 * HEADER_WORDS;
        while (*text && size < sizeof message)
            message.bytes[size++] = *text++;
        message.words[0] = FERRICL_TEXT;
        message.words[1] = (uint32_t)size - 4 * HEADER_WORDS;
        if (ask_to_print(&message, size) != 0)
            return -1;
    }
    return 0;
}

void ferricl_report_fault(uint32_t fault, uint32_t address) { reply(FERRICL_FAULT, fault, address, 0); }

static void start_session(void) {
    const uint32_t ready[] = {FERRICL_READY, FERRICL_PROTOCOL_VERSION, kernel_count, request.setup.session,
                              FERRICL_PROCESSOR};
    if (request.setup.version == FERRICL_PROTOCOL_VERSION && request.setup.section_count <= FERRICL_MOST_SECTIONS) {
        /* An assignment would have the compiler call `memcpy`, which a firmware may lack. */
        for (size_t place = 0; place < sizeof setup; place++)
            ((char *)&setup)[place] = request.bytes[place];
        /* The host's first setup has no stack. A guard at address zero would cover many cores' vectors. */
        if (setup.stack_size == 0)
            setup.guard_size = 0;
        ferricl_port_start_session(&setup);
        flush_cache();
        ferricl_port_cache(FERRICL_INVALIDATE_CODE, NULL, 0);
        epoch = 0;
    }
    ferricl_link_send(ready, sizeof ready);
}

static void describe(uint32_t index) {
    const struct ferricl_kernel *kernel = &ferricl_kernels[index];
    const char *name = kernel->name;
    struct ferricl_description description;
    description.kind = FERRICL_KERNEL;
    description.index = index;
    description.argument_count = 0;
    for (size_t place = 0; place < FERRICL_NAME_BYTES; place++)
        description.name[place] = *name ? *name++ : '\0';
    /* A name that does not fit ends in dots, so that the host refuses it instead of serving a part of it. */
    for (size_t place = FERRICL_NAME_BYTES - 3; *name && place < FERRICL_NAME_BYTES; place++)
        description.name[place] = '.';
    for (size_t place = 0; place < FERRICL_MOST_ARGUMENTS; place++) {
        description.argument_types[place] = kernel->argument_types[place];
        description.argument_count += kernel->argument_types[place] != 0;
    }
    ferricl_link_send(&description, sizeof description);
}

static uint32_t call_kernel(const struct ferricl_run *run, int32_t *status) {
    static struct ferricl_argument arguments[FERRICL_MOST_ARGUMENTS];
    const struct ferricl_kernel *kernel = &ferricl_kernels[run->function];
    const struct ferricl_packed_argument *packed = (const void *)(uintptr_t)(run->job + FERRICL_ARGUMENTS_OFFSET);
    for (size_t place = 0; place < FERRICL_MOST_ARGUMENTS && kernel->argument_types[place]; place++, packed++) {
        const uint8_t type = kernel->argument_types[place];
        const uint32_t address = packed->value[0] + (type == FERRICL_LOCAL_POINTER ? run->local_memory : 0);
        arguments[place].pointer = type <= FERRICL_LOCAL_POINTER ? (void *)(uintptr_t)address : NULL;
        arguments[place].size = packed->size;
        arguments[place].value.u64 = (uint64_t)packed->value[1] << 32 | packed->value[0];
    }
    *status = kernel->function(arguments);
    return *status == 0 ? FERRICL_DONE : FERRICL_EXITED;
}

static uint32_t call_runtime(const struct ferricl_run *run, int32_t *status) {
    static const struct ferricl_services services = {&setup, ferricl_port_clock, flush_cache, print_formatted};
    if (run->epoch != epoch)
        ferricl_port_cache(FERRICL_INVALIDATE_CODE, NULL, 0);
    epoch = run->epoch;
    return ((ferricl_runtime *)(uintptr_t)setup.runtime)(&services, run, status);
}

/* C code may touch any memory through a pointer that it has kept, so the whole cache is flushed, not just the
 * arguments' lines. The first flush drops lines that the host has since rewritten. */
static void run_job(uint32_t (*call)(const struct ferricl_run *, int32_t *)) {
    struct ferricl_run run;
    for (size_t place = 0; place < sizeof run; place++)
        ((char *)&run)[place] = request.bytes[place];
    int32_t status = 0;
    flush_cache();
    const uint32_t outcome = call(&run, &status);
    flush_cache();
    reply(outcome, (uint32_t)status, 0, 0);
}

void ferricl_serve(void) {
    while (ferricl_kernels[kernel_count].name)
        kernel_count++;
    for (;;) {
        if (!is_pending)
            receive();
        is_pending = 0;
        const uint32_t kind = request.words[0];
        if (kind == FERRICL_SETUP)
            start_session();
        else if (kind == FERRICL_DESCRIBE && request.words[1] < kernel_count)
            describe(request.words[1]);
        else if (kind == FERRICL_RUN_KERNEL && request.run.function < kernel_count)
            run_job(call_kernel);
        else if ((kind == FERRICL_RUN_GROUPS || kind == FERRICL_RUN_FUNCTION) && setup.runtime != 0)
            run_job(call_runtime);
        else
            reply(FERRICL_REFUSED, kind, 0, 0);
    }
}
