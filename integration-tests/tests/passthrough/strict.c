// Linked against a CPU's driver, this gives it some habits of NVIDIA's. It refuses a value of the wrong size, which is
// always eight bytes here, and a worker needs the builder's cache. Its log tells which process built, and how often.
// Its shared virtual memory starts at an address that a test knows. It reads SPIR-V by building the source in the module.

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "disguise.h"

static int builds;

static cl_int build(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                    void(CL_CALLBACK *notify)(cl_program, void *), void *data) {
    // The working directory is the process's home.
    static const char entry[] = ".nv/ComputeCache/a/entry";
    if (!strncmp(getenv("FERRICL_OPENCL_ROLE"), "build", 5)) {
        mkdir(".nv", 0700), mkdir(".nv/ComputeCache", 0700), mkdir(".nv/ComputeCache/a", 0700);
        fclose(fopen(entry, "w"));
    } else if (access(entry, R_OK)) {
        return CL_INVALID_BINARY;
    }
    builds++;
    return real.clBuildProgram(program, count, devices, options, notify, data);
}

static cl_int compile(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                      cl_uint header_count, const cl_program *headers, const char **names,
                      void(CL_CALLBACK *notify)(cl_program, void *), void *data) {
    builds++;
    return real.clCompileProgram(program, count, devices, options, header_count, headers, names, notify, data);
}

static cl_int build_info(cl_program program, cl_device_id device, cl_program_build_info name, size_t size, void *value,
                         size_t *size_ret) {
    char log[32];
    if (name == CL_PROGRAM_BUILD_LOG) return answer(log, sprintf(log, "%d %d", getpid(), builds) + 1, value, size_ret);
    return real.clGetProgramBuildInfo(program, device, name, size, value, size_ret);
}

static cl_int set_argument(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
    // Whether PoCL itself takes zeros for a sampler under another name depends on its LLVM.
    cl_program program;
    char source[1024] = "";
    real.clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof program, &program, NULL);
    real.clGetProgramInfo(program, CL_PROGRAM_SOURCE, sizeof source, source, NULL);
    if (strstr(source, "typedef sampler_t") && size == 8 && value && !memcmp(value, &(cl_ulong){0}, 8)) return CL_INVALID_SAMPLER;
    return size == 8 ? real.clSetKernelArg(kernel, index, size, value) : CL_INVALID_ARG_SIZE;
}

static void *allocate(cl_context context, cl_svm_mem_flags flags, size_t size, cl_uint alignment) {
    static char *next = (char *)0x1000000000;
    char *start = mmap(next, size + 128, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    next += (size + 128 + 0xffff) & ~0xffffL;
    return start + 128;
}

static void keep(cl_context context, void *pointer) {}

static cl_int device_info(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *size_ret) {
    if (name == CL_DEVICE_IL_VERSION) return answer("SPIR-V_1.0", sizeof "SPIR-V_1.0", value, size_ret);
    return real.clGetDeviceInfo(device, name, size, value, size_ret);
}

static cl_program create_with_il(cl_context context, const void *module, size_t size, cl_int *status) {
    return real.clCreateProgramWithSource(context, 1, &(const char *){memmem(module, size, "kernel ", 7)}, NULL, status);
}

__attribute__((constructor)) static void disguise(void) {
    cl_icd_dispatch *table = open_table();
    table->clBuildProgram = build;
    table->clCompileProgram = compile;
    table->clGetProgramBuildInfo = build_info;
    table->clSetKernelArg = set_argument;
    table->clSVMAlloc = allocate;
    table->clSVMFree = keep;
    table->clGetDeviceInfo = device_info;
    table->clCreateProgramWithIL = create_with_il;
}
