// Runs kernels on the DSP as tasks, each on the same buffer, and prints each one's status and the buffer's first word.
//
//     probe FILE.cl|units=NAME KERNEL...
//
// In place of a kernel, `wait` waits for the end of standard input.

#include "../../../examples/dsp/host.h"
#include <string.h>

int main(int argc, char **argv) {
    static char source[1 << 16];
    struct dsp dsp = open_dsp();
    FILE *file = fopen(argv[1], "r");
    size_t length = file ? fread(source, 1, sizeof source, file) : strlen(argv[1]);
    cl_int status;
    cl_program program =
        file ? clCreateProgramWithSource(dsp.context, 1, &(const char *){source}, &length, &status)
             : clCreateProgramWithBinary(dsp.context, 1, &dsp.device, &length, (const unsigned char **)&argv[1], NULL, &status);
    check(status, "making the program");
    if (clBuildProgram(program, 0, NULL, "", NULL, NULL) != CL_SUCCESS) {
        clGetProgramBuildInfo(program, dsp.device, CL_PROGRAM_BUILD_LOG, sizeof source, source, NULL);
        fputs(source, stderr);
        return EXIT_FAILURE;
    }
    cl_mem buffer = clCreateBuffer(dsp.context, 0, 1 << 16, NULL, NULL);
    for (char **name = argv + 2; name < argv + argc; name++) {
        if (!strcmp(*name, "wait")) {
            getchar();
            continue;
        }
        cl_kernel kernel = clCreateKernel(program, *name, &status);
        check(status, "clCreateKernel");
        check(clSetKernelArg(kernel, 0, sizeof buffer, &buffer), "clSetKernelArg");
        cl_event event;
        cl_uint word = 0;
        check(clEnqueueTask(dsp.queue, kernel, 0, NULL, &event), "clEnqueueTask");
        clWaitForEvents(1, &event);
        clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
        clEnqueueReadBuffer(dsp.queue, buffer, CL_TRUE, 0, sizeof word, &word, 0, NULL, NULL);
        printf("%s: %d %u\n", *name, status, word);
        fflush(stdout);
    }
}
