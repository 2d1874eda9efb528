/* Checks sizes and kernel arguments between a client of any width and a 64-bit CPU device.
 *
 *   sizes sizes.cl|BINARY
 */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "sizes: not true: %s\n", #condition), exit(1)))
#define CHECK(call) REQUIRE((call) == CL_SUCCESS)

/* The answer must fill the variable exactly. */
#define ASK(variable, query, ...)                                           \
    do {                                                                    \
        size_t filled = 0;                                                  \
        CHECK(query(__VA_ARGS__, sizeof(variable), &(variable), &filled)); \
        REQUIRE(filled == sizeof(variable));                                \
    } while (0)

typedef struct {
    cl_char small;
    cl_ulong large;
    cl_float3 vector;
    cl_short last;
} Mixed;

static void check_device(cl_device_id device) {
    cl_uint bits;
    size_t group, items[3], parameters, width;
    cl_ulong allocation, shared;
    ASK(bits, clGetDeviceInfo, device, CL_DEVICE_ADDRESS_BITS);
    ASK(group, clGetDeviceInfo, device, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    ASK(items, clGetDeviceInfo, device, CL_DEVICE_MAX_WORK_ITEM_SIZES);
    ASK(parameters, clGetDeviceInfo, device, CL_DEVICE_MAX_PARAMETER_SIZE);
    ASK(width, clGetDeviceInfo, device, CL_DEVICE_IMAGE2D_MAX_WIDTH);
    ASK(allocation, clGetDeviceInfo, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    ASK(shared, clGetDeviceInfo, device, CL_DEVICE_SVM_CAPABILITIES);
    REQUIRE(bits == 64 && group >= 256 && items[2] == items[0] && parameters >= 1024 && width >= 8192);
    REQUIRE(allocation == (size_t)allocation);
    REQUIRE((shared != 0) == (sizeof(void *) == 8));
}

static cl_program load(cl_context context, cl_device_id device, const char *path) {
    static char bytes[1 << 20];
    FILE *file = fopen(path, "rb");
    REQUIRE(file);
    const char *start = bytes;
    size_t length = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    cl_program program =
        strstr(path, ".cl") ? clCreateProgramWithSource(context, 1, &start, &length, NULL)
                            : clCreateProgramWithBinary(context, 1, &device, &length, (void *)&start, NULL, NULL);
    CHECK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
    ASK(length, clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES);
    return program;
}

int main(int count, char **words) {
    REQUIRE(count == 2);
    cl_platform_id platform;
    cl_device_id device;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL));
    check_device(device);

    cl_context_properties named[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
    cl_queue_properties profiled[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0};
    cl_context context = clCreateContext(named, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, profiled, NULL);
    cl_kernel kernel = clCreateKernel(load(context, device, words[1]), "sizes", NULL);

    /* The last id does not fit in 31 bits. */
    const size_t offset = 0xf0000000, global = 48, local = 24;
    const cl_char small = 3;
    const cl_ulong large = 0x123456789abcdef0;
    const Mixed mixed = {5, 0xfedcba9876543210, {{1, 2, 7}}, 11};
    const cl_double real = 0x1p40;
    const cl_long2 pair = {{1, INT64_MAX}};
    const cl_ulong expected[] = {8, 3, large, 5, mixed.large, 7, 11, 1ull << 40, INT64_MAX, 1, global, offset + local - 1};
    cl_ulong seen[sizeof expected / sizeof *expected], started, ended;
    const cl_buffer_region part = {1024, sizeof seen};
    cl_mem whole = clCreateBuffer(context, 0, 4096, NULL, NULL), absent = NULL;
    cl_mem out = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &part, NULL);
    size_t origin;
    ASK(origin, clGetMemObjectInfo, out, CL_MEM_OFFSET);
    REQUIRE(origin == part.origin);

    REQUIRE(clSetKernelArg(kernel, 2, 4, &large) == CL_INVALID_ARG_SIZE);
    CHECK(clSetKernelArg(kernel, 0, sizeof out, &out));
    CHECK(clSetKernelArg(kernel, 1, sizeof small, &small));
    CHECK(clSetKernelArg(kernel, 2, sizeof large, &large));
    CHECK(clSetKernelArg(kernel, 3, sizeof mixed, &mixed));
    CHECK(clSetKernelArg(kernel, 4, sizeof real, &real));
    CHECK(clSetKernelArg(kernel, 5, sizeof pair, &pair));
    CHECK(clSetKernelArg(kernel, 6, local * sizeof(cl_ulong), NULL));
    CHECK(clSetKernelArg(kernel, 7, sizeof absent, &absent));
    cl_event event;
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, &offset, &global, &local, 0, NULL, &event));
    CHECK(clEnqueueReadBuffer(queue, whole, CL_TRUE, part.origin, sizeof seen, seen, 0, NULL, NULL));
    REQUIRE(memcmp(seen, expected, sizeof seen) == 0);
    ASK(started, clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_START);
    ASK(ended, clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_END);
    REQUIRE(started <= ended);
    printf("sizes and arguments are right for a %zu-bit client\n", 8 * sizeof(void *));
}
