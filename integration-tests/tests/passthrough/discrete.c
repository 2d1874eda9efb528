// Linked against a CPU's driver, this makes its device pass for a card on the PCI bus, with memory of its own. That
// memory is full the first time that a process asks for a buffer of 12,345 bytes.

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

static cl_int device_info(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *size_ret) {
    static const char extensions[] = "cl_khr_pci_bus_info";
    if (name == CL_DEVICE_TYPE) return answer(&(cl_device_type){CL_DEVICE_TYPE_GPU}, 8, value, size_ret);
    if (name == CL_DEVICE_HOST_UNIFIED_MEMORY) return answer(&(cl_bool){CL_FALSE}, 4, value, size_ret);
    if (name == CL_DEVICE_EXTENSIONS) return answer(extensions, sizeof extensions, value, size_ret);
    if (name == CL_DEVICE_PCI_BUS_INFO_KHR) return answer((cl_uint[]){1, 0x3b, 2, 3}, 16, value, size_ret);
    return real.clGetDeviceInfo(device, name, size, value, size_ret);
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *status) {
    static int tries;
    if (size != 12345 || tries++) return real.clCreateBuffer(context, flags, size, host, status);
    *status = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return NULL;
}

__attribute__((constructor)) static void disguise(void) {
    void *(*find)(const char *) = dlsym(RTLD_NEXT, "clGetExtensionFunctionAddress");
    cl_platform_id platform;
    ((clIcdGetPlatformIDsKHR_fn)find("clIcdGetPlatformIDsKHR"))(1, &platform, NULL);
    cl_icd_dispatch *table = *(cl_icd_dispatch **)platform;
    uintptr_t page = (uintptr_t)table & -(uintptr_t)getpagesize();
    mprotect((void *)page, (uintptr_t)(table + 1) - page, PROT_READ | PROT_WRITE);
    real = *table;
    table->clGetDeviceInfo = device_info;
    table->clCreateBuffer = create_buffer;
}
