// What the DSP examples share.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

static void check(cl_int status, const char *what) {
    if (status != CL_SUCCESS) {
        fprintf(stderr, "%s failed with error %d\n", what, status);
        exit(EXIT_FAILURE);
    }
}

struct dsp {
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
};

static struct dsp open_dsp(void) {
    struct dsp dsp;
    cl_platform_id platform;
    cl_int status;
    check(clGetPlatformIDs(1, &platform, NULL), "finding a platform");
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ACCELERATOR, 1, &dsp.device, NULL), "finding the DSP");
    dsp.context = clCreateContext(NULL, 1, &dsp.device, NULL, NULL, &status);
    check(status, "clCreateContext");
    dsp.queue = clCreateCommandQueue(dsp.context, dsp.device, 0, &status);
    check(status, "clCreateCommandQueue");
    return dsp;
}
