// A unit: plain C functions that a host runs as kernels.
//
//     ferricl compile --device dsp hello_unit.c -o hello.unit

#include <dsp_unit.h>
#include <stdlib.h>
#include <string.h>

static const char *greeting;

static void HelloKnl_init(void) { greeting = "Hello World"; }

// With `control` set, it shouts.
static void HelloKnl_funcA(char *buffer, int size, int control) {
    if (size < 1)
        return;
    // The size comes from a client, and a board's core has no memory protection.
    if ((size_t)size > __bytes_from(buffer))
        exit(1);
    strncpy(buffer, greeting, size - 1);
    buffer[size - 1] = 0;
    for (char *letter = buffer; control && *letter; letter++)
        if (*letter >= 'a' && *letter <= 'z')
            *letter += 'A' - 'a';
}

DSP_UNIT(HelloKnl_init, NULL, DSP_KERNEL("HelloKnl_funcA", HelloKnl_funcA, 3, DSP_GLOBAL_POINTER, DSP_INT, DSP_INT));
