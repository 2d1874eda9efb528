/* TI's OpenCL extensions for the host, as ferricl's DSP has them. It needs only an ICD loader to link with. */
#ifndef FERRICL_CL_EXT_TI_H
#define FERRICL_CL_EXT_TI_H

#include <CL/cl.h>
#include <stdlib.h>

/* cl_ti_msmc_buffers: a flag for clCreateBuffer that puts the buffer in on-chip memory. */
#define CL_MEM_USE_MSMC_TI (1 << 20)

/* Queries for clGetDeviceInfo, each a cl_ulong. */
#define CL_DEVICE_MSMC_MEM_SIZE_TI 0x4060
#define CL_DEVICE_GLOBAL_EXT1_MEM_SIZE_TI 0x4061
#define CL_DEVICE_GLOBAL_EXT2_MEM_SIZE_TI 0x4062
#define CL_DEVICE_GLOBAL_MEM_MAX_ALLOC_TI 0x4063
#define CL_DEVICE_GLOBAL_EXT1_MEM_MAX_ALLOC_TI 0x4064
#define CL_DEVICE_GLOBAL_EXT2_MEM_MAX_ALLOC_TI 0x4065
#define CL_DEVICE_MSMC_MEM_MAX_ALLOC_TI 0x4066
#define CL_DEVICE_LOCAL_MEM_MAX_ALLOC_TI 0x4067

/* cl_ti_kernel_timeout_compute_unit: a property of a queue on which kernels' timeouts apply. */
#define CL_QUEUE_KERNEL_TIMEOUT_COMPUTE_UNIT_TI (1 << 20)

/* The status of the event of a kernel that called abort, called exit, or ran out of time. */
#define CL_ERROR_KERNEL_ABORT_TI (-7101)
#define CL_ERROR_KERNEL_EXIT_TI (-7102)
#define CL_ERROR_KERNEL_TIMEOUT_TI (-7103)

/* Limits the time that one core may spend on one launch of the kernel. Zero lifts the limit. */
static inline cl_int __ti_set_kernel_timeout_ms(cl_kernel kernel, cl_uint milliseconds) {
    typedef cl_int(CL_API_CALL * Function)(cl_kernel, cl_uint);
    cl_context context;
    cl_device_id devices[256];
    cl_platform_id platform;
    Function function;
    cl_int status = clGetKernelInfo(kernel, CL_KERNEL_CONTEXT, sizeof context, &context, NULL);
    if (status == CL_SUCCESS)
        status = clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof devices, devices, NULL);
    if (status == CL_SUCCESS)
        status = clGetDeviceInfo(devices[0], CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL);
    if (status != CL_SUCCESS)
        return status;
    function = (Function)clGetExtensionFunctionAddressForPlatform(platform, "__ti_set_kernel_timeout_ms");
    return function ? function(kernel, milliseconds) : CL_INVALID_OPERATION;
}

/* cl_ti_clmalloc: memory for CL_MEM_USE_HOST_PTR, aligned as a buffer is. The device may be on another machine, so
 * this is the host's own memory, to which a kernel's results are copied before its event completes.
 * For an on-chip buffer, add CL_MEM_USE_MSMC_TI. */
static inline void *__malloc_ddr(size_t size) {
    void *memory;
    return posix_memalign(&memory, 128, size) == 0 ? memory : NULL;
}

static inline void __free_ddr(void *memory) { free(memory); }

static inline void *__malloc_msmc(size_t size) { return __malloc_ddr(size); }

static inline void __free_msmc(void *memory) { free(memory); }

#endif
