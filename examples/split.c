/* Splits one job over every device that it finds, on however many servers.
 *
 *   cc -O2 -pthread -o split split.c -lOpenCL
 *   FERRICL_SERVERS=ADDRESS,ADDRESS ./split [COUNT]
 *
 * The job counts the steps of the Collatz sequence for the numbers from 1 to COUNT. Each device takes the next piece
 * when it has finished its last, and sizes its pieces to its own speed, so a slow device never holds up the rest.
 */
#define _POSIX_C_SOURCE 200809L
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MOST_DEVICES = 64, GROUP = 64, NUMBERS_PER_ITEM = 64 };
/* In items. Its 512 bytes suit the alignment that any device asks of a sub-buffer. */
enum { SMALLEST_PIECE = 128 };
static const double PIECE_SECONDS = 0.02;

static const char *source =
    "kernel void steps(global uint *totals, uint first) {\n"
    "    ulong start = (first + (ulong)get_global_id(0)) * 64 + 1;\n"
    "    uint total = 0;\n"
    "    for (ulong number = start; number < start + 64; number++)\n"
    "        for (ulong n = number; n != 1; total++) n = n & 1 ? 3 * n + 1 : n / 2;\n"
    "    totals[get_global_id(0)] = total;\n"
    "}\n";

static cl_context context;
static cl_program program;
static cl_mem whole;
static cl_uint *totals;
static size_t items;
static atomic_size_t next_item;
static pthread_barrier_t all_ready;

typedef struct {
    cl_device_id device;
    pthread_t thread;
    size_t done;
} Worker;

static void check(cl_int status, const char *what) {
    if (status == CL_SUCCESS) return;
    fprintf(stderr, "split: %s failed with error %d\n", what, status);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

/* A sub-buffer says which bytes the device touches, so no others move. */
static void run_piece(cl_command_queue queue, cl_kernel kernel, size_t first, size_t count) {
    cl_int status;
    cl_uint start = (cl_uint)first;
    cl_buffer_region region = {first * sizeof *totals, count * sizeof *totals};
    cl_mem piece = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &status);
    check(status, "clCreateSubBuffer");
    check(clSetKernelArg(kernel, 0, sizeof piece, &piece), "clSetKernelArg");
    check(clSetKernelArg(kernel, 1, sizeof start, &start), "clSetKernelArg");
    check(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &count, (size_t[]){GROUP}, 0, NULL, NULL), "a launch");
    check(clEnqueueReadBuffer(queue, piece, CL_TRUE, 0, region.size, totals + first, 0, NULL, NULL), "a read");
    clReleaseMemObject(piece);
}

static void *work(void *argument) {
    Worker *worker = argument;
    cl_int status;
    cl_command_queue queue = clCreateCommandQueue(context, worker->device, 0, &status);
    check(status, "clCreateCommandQueue");
    cl_kernel kernel = clCreateKernel(program, "steps", &status);
    check(status, "clCreateKernel");
    pthread_barrier_wait(&all_ready);

    for (size_t piece = SMALLEST_PIECE, first; (first = atomic_fetch_add(&next_item, piece)) < items;) {
        size_t count = piece < items - first ? piece : items - first;
        double start = now();
        run_piece(queue, kernel, first, count);
        worker->done += count;
        if (now() - start < PIECE_SECONDS / 2) piece *= 2;
    }
    clReleaseKernel(kernel);
    clReleaseCommandQueue(queue);
    return NULL;
}

static cl_uint steps_on_host(size_t item) {
    cl_uint total = 0;
    for (cl_ulong number = item * (cl_ulong)NUMBERS_PER_ITEM + 1; number <= (item + 1) * NUMBERS_PER_ITEM; number++)
        for (cl_ulong n = number; n != 1; total++) n = n & 1 ? 3 * n + 1 : n / 2;
    return total;
}

int main(int argc, char **argv) {
    unsigned long count = argc > 1 ? strtoul(argv[1], NULL, 10) : 30000000;
    if (argc > 2 || count < 1 || count > 4000000000) {
        fprintf(stderr, "usage: split [COUNT], where COUNT is from 1 to 4000000000\n");
        return 2;
    }
    size_t unit = SMALLEST_PIECE * NUMBERS_PER_ITEM;
    items = (count + unit - 1) / unit * SMALLEST_PIECE;
    if (!(totals = calloc(items, sizeof *totals))) check(CL_OUT_OF_HOST_MEMORY, "calloc");

    cl_platform_id platform;
    cl_device_id devices[MOST_DEVICES];
    cl_uint device_count;
    cl_int status;
    check(clGetPlatformIDs(1, &platform, NULL), "finding a platform");
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MOST_DEVICES, devices, &device_count), "finding devices");
    if (device_count > MOST_DEVICES) device_count = MOST_DEVICES;
    context = clCreateContext(NULL, device_count, devices, NULL, NULL, &status);
    check(status, "clCreateContext");
    program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
    check(status, "clCreateProgramWithSource");
    check(clBuildProgram(program, 0, NULL, "", NULL, NULL), "clBuildProgram");
    whole = clCreateBuffer(context, CL_MEM_WRITE_ONLY, items * sizeof *totals, NULL, &status);
    check(status, "clCreateBuffer");

    Worker workers[MOST_DEVICES] = {0};
    pthread_barrier_init(&all_ready, NULL, device_count + 1);
    for (cl_uint i = 0; i < device_count; i++) {
        workers[i].device = devices[i];
        if (pthread_create(&workers[i].thread, NULL, work, &workers[i])) check(CL_OUT_OF_HOST_MEMORY, "a thread");
    }
    pthread_barrier_wait(&all_ready);
    double start = now();
    for (cl_uint i = 0; i < device_count; i++) pthread_join(workers[i].thread, NULL);
    double seconds = now() - start;

    for (size_t item = 0; item < items; item++) {
        if (totals[item] != 0 && (item % 251 != 0 || totals[item] == steps_on_host(item))) continue;
        fprintf(stderr, "split: item %zu is wrong\n", item);
        return 1;
    }
    for (cl_uint i = 0; i < device_count; i++) {
        char name[256] = "";
        clGetDeviceInfo(devices[i], CL_DEVICE_NAME, sizeof name, name, NULL);
        printf("%5.1f%% on %s\n", 100.0 * workers[i].done / items, name);
    }
    printf("%.3f s\n", seconds);
    return 0;
}
