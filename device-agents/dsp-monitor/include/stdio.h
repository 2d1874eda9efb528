// Output goes to the host program's standard output. A width or a precision cannot be `*`.
#pragma once

#include "stddef.h"

int printf(const char *format, ...) __attribute__((format(printf, 1, 2)));
int puts(const char *text);
int putchar(int character);
