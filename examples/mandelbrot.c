/* An ordinary OpenCL program: it knows nothing of ferricl.
 *
 *   cc -O2 -ffp-contract=off -o mandelbrot mandelbrot.c -lOpenCL
 *   ferricl run -- ./mandelbrot picture.png
 *
 * It draws the Mandelbrot set on the first device, checks every pixel against
 * the host, and writes a PNG.
 */
#define _POSIX_C_SOURCE 200809L
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { WIDTH = 1280, HEIGHT = 960, MAX_STEPS = 255 };

static const float LEFT = -2.25f, TOP = -1.171875f, PITCH = 0.00244140625f;

/* Contraction is off on both sides, so that device and host agree to the bit. */
static const char *SOURCE =
    "#pragma OPENCL FP_CONTRACT OFF\n"
    "kernel void mandelbrot(global uchar *out, float left, float top, float pitch, int max_steps) {\n"
    "    int column = get_global_id(0), row = get_global_id(1), steps = 0;\n"
    "    float cx = left + column * pitch, cy = top + row * pitch, x = 0, y = 0;\n"
    "    for (; steps < max_steps && x * x + y * y <= 4; steps++) {\n"
    "        float next_x = x * x - y * y + cx;\n"
    "        y = 2 * x * y + cy;\n"
    "        x = next_x;\n"
    "    }\n"
    "    out[row * get_global_size(0) + column] = steps;\n"
    "}\n";

static int steps_on_host(int column, int row) {
    int steps = 0;
    float cx = LEFT + column * PITCH, cy = TOP + row * PITCH, x = 0, y = 0;
    for (; steps < MAX_STEPS && x * x + y * y <= 4; steps++) {
        float next_x = x * x - y * y + cx;
        y = 2 * x * y + cy;
        x = next_x;
    }
    return steps;
}

static void check(cl_int status, const char *step) {
    if (status == CL_SUCCESS) return;
    fprintf(stderr, "mandelbrot: cannot %s: OpenCL error %d\n", step, status);
    exit(1);
}

static double milliseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec * 1e-6;
}

static cl_device_id first_device(void) {
    cl_platform_id platform;
    cl_device_id device;
    char platform_name[256], device_name[256];
    cl_uint units;
    check(clGetPlatformIDs(1, &platform, NULL), "find a platform");
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL), "find a device");
    check(clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof platform_name, platform_name, NULL), "name the platform");
    check(clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof device_name, device_name, NULL), "name the device");
    check(clGetDeviceInfo(device, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof units, &units, NULL), "count compute units");
    printf("platform: %s\ndevice:   %s, %u compute units\n", platform_name, device_name, units);
    return device;
}

static cl_kernel build_kernel(cl_context context, cl_device_id device) {
    cl_int status;
    cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, &status);
    check(status, "create the program");
    status = clBuildProgram(program, 1, &device, "", NULL, NULL);
    if (status != CL_SUCCESS) {
        static char log[1 << 16];
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log - 1, log, NULL);
        fputs(log, stderr);
    }
    check(status, "build the program");
    cl_kernel kernel = clCreateKernel(program, "mandelbrot", &status);
    check(status, "create the kernel");
    clReleaseProgram(program);
    return kernel;
}

static void draw(cl_device_id device, uint8_t *steps) {
    const size_t size[] = {WIDTH, HEIGHT}, bytes = WIDTH * HEIGHT;
    const cl_int max_steps = MAX_STEPS;
    cl_int status;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    check(status, "create a context");
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
    check(status, "create a queue");
    cl_mem out = clCreateBuffer(context, CL_MEM_WRITE_ONLY, bytes, NULL, &status);
    check(status, "create a buffer");
    cl_kernel kernel = build_kernel(context, device);
    check(clSetKernelArg(kernel, 0, sizeof out, &out), "set an argument");
    check(clSetKernelArg(kernel, 1, sizeof LEFT, &LEFT), "set an argument");
    check(clSetKernelArg(kernel, 2, sizeof TOP, &TOP), "set an argument");
    check(clSetKernelArg(kernel, 3, sizeof PITCH, &PITCH), "set an argument");
    check(clSetKernelArg(kernel, 4, sizeof max_steps, &max_steps), "set an argument");

    /* The first launch may include compiling the kernel. */
    for (int run = 1; run <= 2; run++) {
        double started = milliseconds();
        check(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, size, NULL, 0, NULL, NULL), "launch the kernel");
        check(clEnqueueReadBuffer(queue, out, CL_TRUE, 0, bytes, steps, 0, NULL, NULL), "read the picture");
        printf("run %d:    %.1f ms\n", run, milliseconds() - started);
    }
    clReleaseKernel(kernel);
    clReleaseMemObject(out);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
}

/* ---- A PNG with a palette, and no compression ---- */

static uint8_t *put_word(uint8_t *at, uint32_t word) {
    for (int shift = 24; shift >= 0; shift -= 8) *at++ = word >> shift;
    return at;
}

static uint32_t crc32(uint32_t crc, const uint8_t *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return crc;
}

static void write_chunk(FILE *file, const char *type, const uint8_t *bytes, size_t count) {
    uint8_t head[8], tail[4];
    memcpy(put_word(head, count), type, 4);
    put_word(tail, ~crc32(crc32(~0u, head + 4, 4), bytes, count));
    fwrite(head, 1, sizeof head, file);
    fwrite(bytes, 1, count, file);
    fwrite(tail, 1, sizeof tail, file);
}

static void write_palette(FILE *file) {
    uint8_t palette[MAX_STEPS + 1][3] = {{0}};
    for (int steps = 0; steps < MAX_STEPS; steps++) {
        float t = steps / (steps + 16.0f), u = 1 - t;
        palette[steps][0] = 255 * 9 * u * t * t * t;
        palette[steps][1] = 255 * 15 * u * u * t * t;
        palette[steps][2] = 255 * 8.5f * u * u * u * t;
    }
    write_chunk(file, "PLTE", (const uint8_t *)palette, sizeof palette);
}

/* A zlib stream of stored blocks, one a row. Each row starts with its filter, 0. */
static void write_pixels(FILE *file, const uint8_t *steps) {
    enum { ROW = 1 + WIDTH };
    static uint8_t stream[2 + HEIGHT * (5 + ROW) + 4] = {0x78, 0x01};
    uint8_t *at = stream + 2;
    uint32_t sum = 1, sum_of_sums = 0;
    for (int row = 0; row < HEIGHT; row++) {
        const uint8_t head[] = {row == HEIGHT - 1, ROW % 256, ROW / 256, 255 - ROW % 256, 255 - ROW / 256};
        memcpy(at, head, sizeof head);
        at += sizeof head;
        memcpy(at + 1, steps + row * WIDTH, WIDTH);
        for (int i = 0; i < ROW; i++) {
            sum = (sum + *at++) % 65521;
            sum_of_sums = (sum_of_sums + sum) % 65521;
        }
    }
    put_word(at, sum_of_sums << 16 | sum);
    write_chunk(file, "IDAT", stream, sizeof stream);
}

static int write_png(const char *path, const uint8_t *steps) {
    uint8_t header[13] = {[8] = 8 /* bits a pixel */, [9] = 3 /* with a palette */};
    put_word(put_word(header, WIDTH), HEIGHT);
    FILE *file = fopen(path, "wb");
    if (!file) return -1;
    fputs("\x89PNG\r\n\x1a\n", file);
    write_chunk(file, "IHDR", header, sizeof header);
    write_palette(file);
    write_pixels(file, steps);
    write_chunk(file, "IEND", header, 0);
    int failed = ferror(file);
    return fclose(file) || failed;
}

int main(int argc, char **argv) {
    static uint8_t steps[WIDTH * HEIGHT];
    const char *path = argc > 1 ? argv[1] : "mandelbrot.png";
    draw(first_device(), steps);

    int wrong = 0;
    double started = milliseconds();
    for (int i = 0; i < WIDTH * HEIGHT; i++) wrong += steps[i] != steps_on_host(i % WIDTH, i / WIDTH);
    if (wrong) {
        fprintf(stderr, "mandelbrot: %d pixels differ from the host's\n", wrong);
        return 1;
    }
    printf("checked:  all %d pixels match the host's, which took %.1f ms\n", WIDTH * HEIGHT, milliseconds() - started);

    if (write_png(path, steps)) {
        perror(path);
        return 1;
    }
    printf("wrote:    %s\n", path);
    return 0;
}
