// What a library needs to replace some calls of the driver that it is linked against.

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static cl_icd_dispatch real;

static cl_int answer(const void *bytes, size_t count, void *value, size_t *size_ret) {
    if (value) memcpy(value, bytes, count);
    if (size_ret) *size_ret = count;
    return CL_SUCCESS;
}

// The driver's dispatch table, made writable. Its own entries are kept in `real`.
static cl_icd_dispatch *open_table(void) {
    void *(*find)(const char *) = dlsym(RTLD_NEXT, "clGetExtensionFunctionAddress");
    cl_platform_id platform;
    ((clIcdGetPlatformIDsKHR_fn)find("clIcdGetPlatformIDsKHR"))(1, &platform, NULL);
    cl_icd_dispatch *table = *(cl_icd_dispatch **)platform;
    uintptr_t page = (uintptr_t)table & -(uintptr_t)getpagesize();
    mprotect((void *)page, (uintptr_t)(table + 1) - page, PROT_READ | PROT_WRITE);
    real = *table;
    return table;
}
