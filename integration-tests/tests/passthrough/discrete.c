// Linked against a CPU's driver, this makes its device pass for a card on the PCI bus, with memory of its own. That
// memory is full the first time that a process asks for a buffer of 12,345 bytes.

#include "disguise.h"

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
    cl_icd_dispatch *table = open_table();
    table->clGetDeviceInfo = device_info;
    table->clCreateBuffer = create_buffer;
}
