/* load: the OpenCL client with which bench/conditions loads a daemon.
 *
 *   load busy SECONDS ITEMS QUEUES   keeps each queue full of launches of ITEMS items, and prints the items done
 *   load idle                        runs one kernel
 *   load objects|commands|kernels N  makes N buffers, waiting commands or kernels in a source, and prints the seconds
 *   load transfers MIB N RANDOM SEED writes MIB MiB to N buffers of unequal sizes, reads them back, and prints the seconds
 *                                    of each. RANDOM bytes of every 64 are random, and the rest are zeros
 *
 * Each prints "ready" first, and waits for a line of input. Each waits for the end of its input before it exits.
 */
#define _POSIX_C_SOURCE 200809L
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(call) check((call), #call)

enum { MOST_QUEUES = 64, MOST_ITEMS = 1 << 22, GROUP = 256 };

static const char churn[] =
    "kernel void k%zu(global uint *out) {"
    "    uint x = get_global_id(0) + %zu;"
    "    for (int i = 0; i < 1000; i++) x = (x ^ x >> 7) * 69069 + 1;"
    "    out[get_global_id(0)] = x;"
    "}\n";

static cl_device_id device;
static cl_context context;

static void check(cl_int status, const char *call) {
    if (status == CL_SUCCESS) return;
    fprintf(stderr, "load: error %d from %s\n", status, call);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static cl_command_queue new_queue(void) {
    cl_int status;
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
    check(status, "clCreateCommandQueue");
    return queue;
}

static cl_mem new_buffer(size_t items) {
    cl_int status;
    cl_mem buffer = clCreateBuffer(context, 0, items * sizeof(cl_uint), NULL, &status);
    check(status, "clCreateBuffer");
    return buffer;
}

/* The first of `count` kernels in one source. */
static cl_kernel build(size_t count, cl_mem out) {
    cl_int status;
    char *source = malloc(count * (sizeof churn + 40)), *end = source;
    if (!source) check(CL_OUT_OF_HOST_MEMORY, "malloc");
    for (size_t i = 0; i < count; i++) end += sprintf(end, churn, i, i);
    cl_program program = clCreateProgramWithSource(context, 1, (const char **)&source, NULL, &status);
    check(status, "clCreateProgramWithSource");
    free(source);
    CHECK(clBuildProgram(program, 1, &device, "", NULL, NULL));
    cl_kernel kernel = clCreateKernel(program, "k0", &status);
    check(status, "clCreateKernel");
    CHECK(clSetKernelArg(kernel, 0, sizeof out, &out));
    return kernel;
}

static void launch(cl_command_queue queue, cl_kernel kernel, size_t items, cl_event *event) {
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, (size_t[]){GROUP}, 0, NULL, event));
}

/* Each queue always has a launch waiting behind the one that runs. */
static size_t keep_busy(cl_kernel kernel, double seconds, size_t items, size_t count) {
    cl_command_queue queues[MOST_QUEUES];
    cl_event launches[2 * MOST_QUEUES] = {0};
    size_t done = 0;
    for (size_t i = 0; i < count; i++) queues[i] = new_queue();
    double end = now() + seconds;
    for (size_t turn = 0; now() < end; turn = (turn + 1) % (2 * count)) {
        if (launches[turn]) {
            CHECK(clWaitForEvents(1, &launches[turn]));
            CHECK(clReleaseEvent(launches[turn]));
            done += items;
        }
        launch(queues[turn % count], kernel, items, &launches[turn]);
        CHECK(clFlush(queues[turn % count]));
    }
    return done;
}

static void grow(const char *what, size_t count, cl_command_queue queue, cl_kernel kernel, cl_mem out) {
    cl_uint zero = 0;
    if (!strcmp(what, "objects")) {
        while (count--) CHECK(clEnqueueFillBuffer(queue, new_buffer(1), &zero, 4, 0, 4, 0, NULL, NULL));
    } else if (!strcmp(what, "commands")) {
        cl_event gate = clCreateUserEvent(context, NULL);
        CHECK(clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL));
        while (count--) CHECK(clEnqueueFillBuffer(queue, out, &zero, 4, 0, 4, 0, NULL, NULL));
        CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    } else if (!strcmp(what, "kernels")) {
        kernel = build(count, out);
    }
    launch(queue, kernel, GROUP, NULL);
    CHECK(clFinish(queue));
}

/* The data is made before the clock starts, and checked after it has stopped. */
static void transfer(cl_command_queue queue, size_t bytes, size_t count, size_t random_bytes, cl_ulong state) {
    unsigned char *data = calloc(bytes, 1), *back = malloc(bytes);
    cl_mem *buffers = malloc(count * sizeof *buffers);
    size_t *starts = malloc((count + 1) * sizeof *starts);
    if (!data || !back || !buffers || !starts) check(CL_OUT_OF_HOST_MEMORY, "malloc");
    state = state * 100 + random_bytes;
    for (size_t i = 0; i < bytes; i++) {
        if (i % 64 >= random_bytes) continue;
        state = state * 6364136223846793005 + 1442695040888963407;
        data[i] = state >> 56;
    }
    memset(back, 1, bytes);
    for (size_t i = 0; i <= count; i++) starts[i] = (size_t)(bytes / 4 * ((double)i * i / count / count)) * 4;
    for (size_t i = 0; i < count; i++) buffers[i] = new_buffer((starts[i + 1] - starts[i]) / 4);
    for (int reads = 0; reads < 2; reads++) {
        double start = now();
        for (size_t i = 0; i < count; i++) {
            size_t size = starts[i + 1] - starts[i];
            if (reads) CHECK(clEnqueueReadBuffer(queue, buffers[i], 0, 0, size, back + starts[i], 0, NULL, NULL));
            else CHECK(clEnqueueWriteBuffer(queue, buffers[i], 0, 0, size, data + starts[i], 0, NULL, NULL));
        }
        CHECK(clFinish(queue));
        double seconds = now() - start;
        if (reads && memcmp(data, back, bytes)) check(CL_INVALID_VALUE, "the comparison of what was read");
        printf("%f\n", seconds);
    }
}

int main(int argc, char **argv) {
    size_t numbers[4] = {0};
    for (int i = 2; i < argc && i < 6; i++) numbers[i - 2] = strtoul(argv[i], NULL, 10);
    int busy = argc > 1 && !strcmp(argv[1], "busy");
    if (argc < 2 || (busy && (numbers[1] > MOST_ITEMS || numbers[2] < 1 || numbers[2] > MOST_QUEUES))) {
        fprintf(stderr, "usage: load busy SECONDS ITEMS QUEUES | idle | objects N | commands N | kernels N\n"
                        "       load transfers MIB N RANDOM SEED\n");
        return 2;
    }
    cl_int status;
    cl_platform_id platform;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    check(status, "clCreateContext");
    cl_command_queue queue = new_queue();
    cl_mem out = new_buffer(busy ? MOST_ITEMS : GROUP);
    cl_kernel kernel = build(1, out);
    launch(queue, kernel, GROUP, NULL);
    CHECK(clFinish(queue));

    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("ready");
    getchar();
    if (busy) {
        printf("%zu\n", keep_busy(kernel, numbers[0], numbers[1], numbers[2]));
    } else if (!strcmp(argv[1], "transfers")) {
        transfer(queue, numbers[0] << 20, numbers[1], numbers[2], numbers[3]);
    } else {
        double start = now();
        grow(argv[1], numbers[0], queue, kernel, out);
        printf("%f\n", now() - start);
    }
    while (getchar() != EOF) continue;
    return 0;
}
