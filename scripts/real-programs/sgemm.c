/* A matrix product through CLBlast. Its entries are small integers, so the result is exact. It prints the time of the
 * quickest of a few. */
#define _POSIX_C_SOURCE 200809L
#define CL_TARGET_OPENCL_VERSION 120
#include <clblast_c.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define CHECK(call) check((call), #call)

enum { ROWS = 1000, COLUMNS = 1030, DEPTH = 970, REPEATS = 6 };

static float a[ROWS][DEPTH], b[DEPTH][COLUMNS], c[ROWS][COLUMNS];

static void check(int status, const char *call) {
    if (status == 0) return;
    fprintf(stderr, "sgemm: error %d from %s\n", status, call);
    exit(1);
}

static cl_mem random_buffer(cl_context context, void *matrix, size_t bytes) {
    cl_int status;
    float *entries = matrix;
    for (size_t i = 0; i < bytes / sizeof *entries; i++) entries[i] = rand() % 17 - 8;
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, bytes, matrix, &status);
    check(status, "clCreateBuffer");
    return buffer;
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    cl_int status;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    check(status, "clCreateContext");
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
    check(status, "clCreateCommandQueue");

    cl_mem left = random_buffer(context, a, sizeof a), right = random_buffer(context, b, sizeof b);
    cl_mem product = random_buffer(context, c, sizeof c);
    double least = 0;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        double start = milliseconds();
        CHECK(CLBlastSgemm(CLBlastLayoutRowMajor, CLBlastTransposeNo, CLBlastTransposeNo, ROWS, COLUMNS, DEPTH, 1, left,
                           0, DEPTH, right, 0, COLUMNS, 0, product, 0, COLUMNS, &queue, NULL));
        CHECK(clFinish(queue));
        double time = milliseconds() - start;
        if (repeat == 0 || time < least) least = time;
    }
    printf("%.3f ms\n", least);
    CHECK(clEnqueueReadBuffer(queue, product, CL_TRUE, 0, sizeof c, c, 0, NULL, NULL));

    size_t wrong = 0;
    for (size_t row = 0; row < ROWS; row++) {
        for (size_t k = 0; k < DEPTH; k++)
            for (size_t column = 0; column < COLUMNS; column++) c[row][column] -= a[row][k] * b[k][column];
        for (size_t column = 0; column < COLUMNS; column++) wrong += c[row][column] != 0;
    }
    if (wrong)
        printf("%zu entries are wrong\n", wrong);
    else
        puts("all correct");
    return wrong != 0;
}
