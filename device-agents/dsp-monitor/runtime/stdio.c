// C's `printf`, in terms of the one that OpenCL C kernels use. The host does the formatting.

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

int32_t __ferricl_printf(const char *format, const void *arguments, uint32_t size);

enum { MOST_ARGUMENTS = 64, HEADER_BYTES = 2 };

static int is_one_of(char character, const char *set) {
    while (*set && *set != character)
        set++;
    return *set != 0;
}

int printf(const char *format, ...) {
    uint8_t packed[MOST_ARGUMENTS * (HEADER_BYTES + sizeof(uint64_t))], *end = packed;
    va_list list;
    va_start(list, format);
    for (const char *next = format; *next && end + HEADER_BYTES + sizeof(uint64_t) <= packed + sizeof packed; next++) {
        if (*next != '%')
            continue;
        int longs = 0;
        while (is_one_of(*++next, "-+ #.0123456789hlzt"))
            longs += *next == 'l';
        if (*next == 0)
            break;
        if (*next == '%')
            continue;
        union {
            uint64_t integer;
            double real;
        } value;
        uint8_t bytes = 8;
        if (is_one_of(*next, "aAeEfFgG"))
            value.real = va_arg(list, double);
        else if (longs == 2)
            value.integer = va_arg(list, uint64_t);
        else
            value.integer = va_arg(list, uint32_t), bytes = 4;
        *end++ = bytes;
        *end++ = 1;
        end = (uint8_t *)memcpy(end, &value, bytes) + bytes;
    }
    va_end(list);
    return __ferricl_printf(format, packed, (uint32_t)(end - packed));
}

// These formats are on the stack, since the host cannot see the monitor's own memory.
int puts(const char *text) { return printf((char[]){"%s\n"}, text); }

int putchar(int character) { return printf((char[]){"%c"}, character) < 0 ? -1 : character; }
