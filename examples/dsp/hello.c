// Runs the function of hello_unit.c. The argument is the compiled unit's file, or `units=hello` once that is installed.

#include "host.h"
#include <string.h>

int main(int argc, char **argv) {
    static unsigned char binary[1 << 20];
    if (argc != 2) {
        fprintf(stderr, "usage: %s FILE | units=NAME\n", argv[0]);
        return EXIT_FAILURE;
    }
    FILE *file = fopen(argv[1], "rb");
    const unsigned char *bytes = file ? binary : (const unsigned char *)argv[1];
    size_t length = file ? fread(binary, 1, sizeof binary, file) : strlen(argv[1]);

    struct dsp dsp = open_dsp();
    cl_int status, control = 0;
    cl_program program = clCreateProgramWithBinary(dsp.context, 1, &dsp.device, &length, &bytes, NULL, &status);
    check(status, "loading the unit");
    cl_kernel kernel = clCreateKernel(program, "HelloKnl_funcA", &status);
    check(status, "clCreateKernel");

    char text[64];
    cl_int size = sizeof text;
    cl_mem buffer = clCreateBuffer(dsp.context, CL_MEM_WRITE_ONLY, sizeof text, NULL, &status);
    check(status, "clCreateBuffer");
    check(clSetKernelArg(kernel, 0, sizeof buffer, &buffer), "setting the buffer");
    check(clSetKernelArg(kernel, 1, sizeof size, &size), "setting its size");
    check(clSetKernelArg(kernel, 2, sizeof control, &control), "setting the control word");
    check(clEnqueueTask(dsp.queue, kernel, 0, NULL, NULL), "clEnqueueTask");
    check(clEnqueueReadBuffer(dsp.queue, buffer, CL_TRUE, 0, sizeof text, text, 0, NULL, NULL), "reading the buffer");
    puts(text);
}
