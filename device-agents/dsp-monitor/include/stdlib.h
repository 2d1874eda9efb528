// The heap is the memory map's, and all cores share it.
#pragma once

#include "stddef.h"

void *malloc(size_t size);
void *calloc(size_t count, size_t size);
void *realloc(void *block, size_t size);
void *memalign(size_t alignment, size_t size);
void free(void *block);
int abs(int value);

// Each ends the running kernel, whose event gets CL_ERROR_KERNEL_ABORT_TI or CL_ERROR_KERNEL_EXIT_TI.
__attribute__((noreturn)) void abort(void);
__attribute__((noreturn)) void exit(int status);
