// A core's loop: take a message, run what it names, reply.
//
// Descriptor 0 is the link to the host, and descriptor 1 the memory that the host and all cores share.

#include "monitor.h"
#include <stdlib.h>

enum { READ = 63, WRITE = 64, EXIT_GROUP = 94, SIGALTSTACK = 132, SIGACTION = 134, MMAP = 222, MPROTECT = 226 };
enum { PRLIMIT = 261, RLIMIT_NOFILE = 7, MAP_SHARED_FIXED = 0x11, PROT_EXEC = 4, PAGE_SHIFT = 12 };
enum { SIGILL = 4, SIGBUS = 7, SIGSEGV = 11, SA_SIGINFO_ONSTACK = 0x08000004 };
enum { LINK, MEMORY };
enum { RUN_GROUPS, CALL };
enum { GUARD_BYTES = 64 << 10 };

// These two are `Range` and `Group` of `ferricl-abi`.
struct range {
    uint64_t dimensions, offset[3], global_size[3], local_size[3], group_count[3];
};

struct group {
    uint64_t id[3], size[3], origin[3], memories[6];
};

// In the shared argument section.
struct job {
    struct range range;
    // Set by the host once the job has failed on another core.
    volatile uint32_t stop;
    _Alignas(128) uint32_t arguments[];
};

struct request {
    uint32_t kind;
    // Changes whenever code has been unloaded.
    uint32_t epoch;
    void (*function)(void);
    struct job *job;
    uint32_t first_group, group_step, group_count;
    void *local, *private;
};

struct setup setup;

int32_t system_call(int32_t number, uint32_t a, uint32_t b, uint32_t c, uint32_t d, uint32_t e, uint32_t f) {
    register uint32_t r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c;
    register uint32_t r3 __asm__("r3") = d, r4 __asm__("r4") = e, r5 __asm__("r5") = f;
    register int32_t r6 __asm__("r6") = number;
    __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6) : "memory");
    return (int32_t)r0;
}

static __attribute__((noreturn)) void halt(void) {
    for (;;)
        system_call(EXIT_GROUP, 1, 0, 0, 0, 0, 0);
}

static void receive(void *message, size_t size) {
    if (system_call(READ, LINK, (uintptr_t)message, size, 0, 0, 0) <= 0)
        halt();
}

void reply(uint32_t kind, uint32_t a, uint32_t b, uint32_t c) {
    uint32_t words[] = {kind, a, b, c};
    system_call(WRITE, LINK, (uintptr_t)words, sizeof words, 0, 0, 0);
}

// Mapping a section again also makes the emulator forget its translations of the code there.
static void map_sections(uint32_t with_protection) {
    for (const struct section *section = setup.sections; section < setup.sections + setup.section_count; section++) {
        if ((section->protection & with_protection) != with_protection)
            continue;
        uint32_t page = section->file_offset >> PAGE_SHIFT;
        if ((uint32_t)system_call(MMAP, section->base, section->length, section->protection, MAP_SHARED_FIXED, MEMORY,
                                  page) != section->base)
            halt();
    }
    system_call(MPROTECT, setup.stack, GUARD_BYTES, 0, 0, 0, 0);
}

static void run_groups(const struct request *request) {
    typedef void Entry(const void *, const struct range *, const struct group *, void *, void *);
    const struct range *range = &request->job->range;
    struct group group = {0};
    for (uint64_t index = request->first_group; index < request->group_count && !request->job->stop;
         index += request->group_step) {
        uint32_t rest = (uint32_t)index;
        for (int axis = 0; axis < 3; axis++) {
            uint32_t count = (uint32_t)range->group_count[axis];
            group.id[axis] = rest < count ? rest : rest % count;
            rest = rest < count ? 0 : rest / count;
            uint64_t first = group.id[axis] * range->local_size[axis], left = range->global_size[axis] - first;
            group.size[axis] = left < range->local_size[axis] ? left : range->local_size[axis];
            group.origin[axis] = range->offset[axis] + first;
        }
        ((Entry *)request->function)(request->job->arguments, range, &group, request->local, request->private);
    }
}

// The host has laid the words out as the calling convention does: six in registers, and the rest on the stack.
static void call(const struct request *request) {
    struct rest {
        uint64_t words[32];
    };
    typedef void Function(uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, struct rest);
    const uint32_t *words = request->job->arguments;
    ((Function *)request->function)(words[0], words[1], words[2], words[3], words[4], words[5],
                                    *(const struct rest *)(words + 6));
}

static __attribute__((noreturn)) void serve(void) {
    static uint32_t epoch;
    for (;;) {
        struct request request;
        free_channels_of_kernel();
        receive(&request, sizeof request);
        if (request.epoch != epoch)
            map_sections(PROT_EXEC);
        epoch = request.epoch;
        (request.kind == CALL ? call : run_groups)(&request);
        reply(DONE, 0, 0, 0);
    }
}

// Starts the loop at the top of the core's stack, dropping whatever was on it.
static __attribute__((noreturn)) void serve_afresh(void) {
    __asm__ volatile("r29 = %0\n jumpr %1" : : "r"(setup.stack + setup.stack_size), "r"(serve));
    __builtin_unreachable();
}

void abort(void) {
    reply(ABORTED, 0, 0, 0);
    serve_afresh();
}

void exit(int status) {
    reply(EXITED, (uint32_t)status, 0, 0);
    serve_afresh();
}

int32_t __ferricl_printf(const char *format, const void *arguments, uint32_t size) {
    int32_t result;
    reply(PRINT, (uintptr_t)format, (uintptr_t)arguments, size);
    receive(&result, sizeof result);
    return result;
}

static void report_fault(int signal, const uint32_t *information) {
    enum { ADDRESS = 3 };
    reply(FAULT, (uint32_t)signal, information[ADDRESS], 0);
    halt();
}

static void catch_faults(void) {
    static uint64_t stack[2048];
    uint32_t alternate[] = {(uintptr_t)stack, 0, sizeof stack};
    uint32_t action[8] = {(uintptr_t)report_fault, SA_SIGINFO_ONSTACK};
    system_call(SIGALTSTACK, (uintptr_t)alternate, 0, 0, 0, 0, 0);
    const uint32_t signals[] = {SIGILL, SIGBUS, SIGSEGV};
    for (size_t index = 0; index < sizeof signals / sizeof *signals; index++)
        system_call(SIGACTION, signals[index], (uintptr_t)action, 0, 8, 0, 0);
}

INTERNAL __attribute__((noreturn)) void _start(void) {
    // The emulator needed files to start. From here on, no code on this core can open anything.
    uint64_t no_files[2] = {0, 0};
    if (system_call(PRLIMIT, 0, RLIMIT_NOFILE, (uintptr_t)no_files, 0, 0, 0) != 0)
        halt();
    receive(&setup, sizeof setup);
    map_sections(0);
    catch_faults();
    reply(READY, 0, 0, 0);
    serve_afresh();
}
