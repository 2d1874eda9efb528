// The firmware's own kernels.

#include <ferricl_monitor.h>

// Its count outlasts a session only if the core is not reloaded.
static int32_t tally(const struct ferricl_argument *arguments) {
    static uint32_t calls;
    if (arguments[0].size < sizeof calls)
        return 1;
    *(uint32_t *)arguments[0].pointer = ++calls;
    return 0;
}

const struct ferricl_kernel ferricl_kernels[] = {{"tally", tally, {FERRICL_GLOBAL_POINTER}}, FERRICL_END_OF_KERNELS};
