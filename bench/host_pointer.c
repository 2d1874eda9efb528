// Times programs that map their CL_MEM_USE_HOST_PTR buffers as the specification asks, and checks their results.
//
//   host_pointer [SECONDS]      prints the median time of a round, in microseconds, for each pattern and size

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MOST_ROUNDS 2000
#define STEPS 10
#define LONG_TURNS 200

static const char *SOURCE =
    "kernel void step(global const uint *in, global uint *out, int turns) {"
    "    uint x = in[get_global_id(0)];"
    "    while (turns--) x = x * 3 + 1;"
    "    out[get_global_id(0)] = x;"
    "}";

static cl_context context;
static cl_command_queue queue;
static cl_kernel kernel;
static size_t words;
static cl_uint *memory[2];
static cl_mem buffers[2];

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "host_pointer: %s\n", what);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void create(void) {
    for (int i = 0; i < 2; i++) {
        buffers[i] = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, 4 * words, memory[i], NULL);
        require(buffers[i] != NULL, "cannot make a buffer");
    }
}

static void release(void) {
    for (int i = 0; i < 2; i++) clReleaseMemObject(buffers[i]);
}

static cl_uint *map(cl_mem buffer, cl_map_flags flags) {
    cl_uint *mapped = clEnqueueMapBuffer(queue, buffer, CL_TRUE, flags, 0, 4 * words, 0, NULL, NULL, NULL);
    require(mapped != NULL, "cannot map a buffer");
    return mapped;
}

static void fill(cl_uint *restrict values, size_t count, cl_uint seed) {
    for (size_t i = 0; i < count; i++) values[i] = seed + (cl_uint)i;
}

static void write_input(cl_map_flags flags, cl_uint seed) {
    cl_uint *mapped = map(buffers[0], flags);
    fill(mapped, words, seed);
    clEnqueueUnmapMemObject(queue, buffers[0], mapped, 0, NULL, NULL);
}

static void step(int from, int to, int turns) {
    clSetKernelArg(kernel, 0, sizeof(cl_mem), &buffers[from]);
    clSetKernelArg(kernel, 1, sizeof(cl_mem), &buffers[to]);
    clSetKernelArg(kernel, 2, sizeof turns, &turns);
    require(!clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &words, NULL, 0, NULL, NULL), "cannot launch");
}

static void check_output(int which, cl_uint seed, int steps) {
    cl_uint *mapped = map(buffers[which], CL_MAP_READ), factor = 1, wrong = 0;
    while (steps--) factor *= 3, seed = seed * 3 + 1;
    for (size_t i = 0, count = words; i < count; i++) wrong |= mapped[i] ^ (seed + factor * (cl_uint)i);
    require(!wrong, "a result is wrong");
    clEnqueueUnmapMemObject(queue, buffers[which], mapped, 0, NULL, NULL);
}

static void one_launch(cl_uint seed) {
    write_input(CL_MAP_WRITE, seed);
    step(0, 1, 1);
    check_output(1, seed, 1);
}

static void computing(cl_uint seed) {
    write_input(CL_MAP_WRITE, seed);
    step(0, 1, LONG_TURNS);
    check_output(1, seed, LONG_TURNS);
}

static void invalidating(cl_uint seed) {
    write_input(CL_MAP_WRITE_INVALIDATE_REGION, seed);
    step(0, 1, 1);
    check_output(1, seed, 1);
}

static void ten_launches(cl_uint seed) {
    write_input(CL_MAP_WRITE, seed);
    for (int i = 0; i < STEPS; i++) step(0, 0, 1);
    check_output(0, seed, STEPS);
}

static void new_buffers(cl_uint seed) {
    release();
    fill(memory[0], words, seed);
    create();
    step(0, 1, 1);
    check_output(1, seed, 1);
}

static void ten_finishes(cl_uint seed) {
    write_input(CL_MAP_WRITE, seed);
    for (int i = 0; i < STEPS; i++) step(0, 0, 1), clFinish(queue);
    check_output(0, seed, STEPS);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(const char *name, void (*round)(cl_uint), double seconds) {
    static double times[MOST_ROUNDS];
    int count = 0;
    create();
    round(0);
    for (double end = now() + seconds; count < 5 || (count < MOST_ROUNDS && now() < end); count++) {
        double start = now();
        round(count + 1);
        times[count] = now() - start;
    }
    release();
    qsort(times, count, sizeof *times, ascending);
    printf("%s_%zuKiB %.1f\n", name, words / 256, times[count / 2] * 1e6);
}

int main(int argc, char **argv) {
    double seconds = argc > 1 ? atof(argv[1]) : 0.5;
    cl_platform_id platform;
    cl_device_id device;
    require(!clGetPlatformIDs(1, &platform, NULL), "there is no platform");
    require(!clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL), "there is no CPU device");
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, NULL);
    require(!clBuildProgram(program, 0, NULL, NULL, NULL, NULL), "the build failed");
    kernel = clCreateKernel(program, "step", NULL);
    for (words = 4 << 10; words <= 16 << 20; words *= 64) {
        for (int i = 0; i < 2; i++) require((memory[i] = calloc(words, 4)) != NULL, "out of memory");
        measure("computing", computing, seconds);
        measure("one_launch", one_launch, seconds);
        measure("invalidating", invalidating, seconds);
        measure("ten_launches", ten_launches, seconds);
        measure("new_buffers", new_buffers, seconds);
        measure("ten_finishes", ten_finishes, seconds);
        for (int i = 0; i < 2; i++) free(memory[i]);
    }
}
