/* A firmware's table of kernels. docs/firmware.md says how to build it, and `hello units=firmware` calls the first. */

#include <ferricl_monitor.h>

/* Takes a buffer, its size, and whether to shout. */
static int32_t hello(const struct ferricl_argument *arguments) {
    const char *greeting = arguments[2].value.i32 ? "HELLO WORLD" : "Hello World";
    char *text = arguments[0].pointer;
    const uint32_t size = arguments[1].value.u32;
    if (size == 0 || size > arguments[0].size)
        return 1;
    for (uint32_t place = 0; place < size; place++)
        text[place] = *greeting && place < size - 1 ? *greeting++ : '\0';
    return 0;
}

/* Multiplies every float in a buffer. */
static int32_t scale(const struct ferricl_argument *arguments) {
    float *samples = arguments[0].pointer;
    for (size_t index = 0; index < arguments[0].size / sizeof *samples; index++)
        samples[index] *= arguments[1].value.f32;
    return ferricl_print("scaled\n");
}

const struct ferricl_kernel ferricl_kernels[] = {
    {"HelloKnl_funcA", hello, {FERRICL_GLOBAL_POINTER, FERRICL_INT, FERRICL_INT}},
    {"scale", scale, {FERRICL_GLOBAL_POINTER, FERRICL_FLOAT}},
    FERRICL_END_OF_KERNELS,
};
