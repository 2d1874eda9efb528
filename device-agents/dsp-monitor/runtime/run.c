// Runs loaded code for the monitor, on the stack that the host has given to the core.

#include "runtime.h"
#include <dsp_unit.h>
#include <stdlib.h>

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
    _Alignas(FERRICL_ARGUMENTS_OFFSET) struct ferricl_packed_argument arguments[];
};

#ifdef __hexagon__

// Each emulated Hexagon core is a process, with its own copy of the runtime.
struct core *this_core(void) {
    static struct core core;
    return &core;
}

static struct core *claim_core(const struct ferricl_setup *setup, void **stack_top) {
    *stack_top = (void *)(setup->stack + setup->stack_size);
    return this_core();
}

#else

// Cortex-M has no register to spare for it, so a core's state lies above its stack, and is found from a local's address.
static struct {
    uintptr_t stack;
    struct core *core;
} cores[32];

struct core *this_core(void) {
    uintptr_t here = (uintptr_t)&here;
    for (size_t index = 0; index < sizeof cores / sizeof *cores; index++)
        if (here >= cores[index].stack && here < (uintptr_t)cores[index].core)
            return cores[index].core;
    __builtin_trap();
}

static struct core *claim_core(const struct ferricl_setup *setup, void **stack_top) {
    *stack_top = (void *)((setup->stack + setup->stack_size - sizeof(struct core)) & -128U);
    cores[setup->core].stack = setup->stack;
    // Another core must not see the end of this stack without its start.
    __atomic_store_n(&cores[setup->core].core, *stack_top, __ATOMIC_RELEASE);
    return *stack_top;
}

#endif

static void run_groups(const struct ferricl_run *run) {
    typedef void Entry(const void *, const struct range *, const struct group *, void *, void *);
    const struct job *job = (const struct job *)run->job;
    const struct range *range = &job->range;
    struct group group = {0};
    for (uint64_t index = run->first_group; index < run->group_count && !job->stop; index += run->group_step) {
        uint32_t rest = (uint32_t)index;
        for (int axis = 0; axis < 3; axis++) {
            uint32_t count = (uint32_t)range->group_count[axis];
            group.id[axis] = rest < count ? rest : rest % count;
            rest = rest < count ? 0 : rest / count;
            uint64_t first = group.id[axis] * range->local_size[axis], left = range->global_size[axis] - first;
            group.size[axis] = left < range->local_size[axis] ? left : range->local_size[axis];
            group.origin[axis] = range->offset[axis] + first;
        }
        ((Entry *)run->function)(job->arguments, range, &group, (void *)run->local_memory, (void *)run->private_memory);
    }
}

static __attribute__((noreturn)) void finish(uint32_t outcome, int32_t status) {
    struct core *core = this_core();
    core->outcome = outcome;
    core->status = status;
    leave(core->monitor_stack);
}

static void start(void) {
    const struct ferricl_run *run = this_core()->run;
    free_channels_of_kernel();
    if (run->kind == FERRICL_RUN_FUNCTION)
        call_function(run->function, ((const struct job *)run->job)->arguments, run->local_memory);
    else
        run_groups(run);
    finish(FERRICL_DONE, 0);
}

ferricl_runtime __ferricl_runtime;

uint32_t __ferricl_runtime(const struct ferricl_services *services, const struct ferricl_run *run, int32_t *status) {
    void *stack_top;
    struct core *core = claim_core(services->setup, &stack_top);
    core->services = services;
    core->run = run;
    enter(start, stack_top, &core->monitor_stack);
    *status = core->status;
    return core->outcome;
}

// A buffer and its sub-buffer may both be arguments, so the one that reaches furthest counts.
size_t __bytes_from(const void *pointer) {
    const struct ferricl_run *run = this_core()->run;
    if (run->kind != FERRICL_RUN_FUNCTION)
        return 0;
    uint32_t most = 0;
    for (const struct ferricl_packed_argument *it = ((const struct job *)run->job)->arguments; it->type != 0; it++) {
        uint32_t start = it->value[0] + (it->type == FERRICL_LOCAL_POINTER ? run->local_memory : 0);
        uint32_t offset = (uintptr_t)pointer - start;
        if (offset < it->size && it->size - offset > most)
            most = it->size - offset;
    }
    return most;
}

void abort(void) { finish(FERRICL_ABORTED, 0); }

void exit(int status) { finish(FERRICL_EXITED, status); }

int32_t __ferricl_printf(const char *format, const void *arguments, uint32_t size) {
    return this_core()->services->print((uintptr_t)format, (uintptr_t)arguments, size);
}
