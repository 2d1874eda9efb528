// Takes a 15 kHz whistle out of a 440 Hz tone, on every core of the DSP. The argument is fir_filter.c's object.

#include "fir_filter.c"
#include "host.h"
#include <math.h>
#include <string.h>

enum { RATE = 48000, SAMPLES = RATE, BLOCK = 500, TAPS = 63, CUTOFF = 4000, TONE = 440, WHISTLE = 15000 };

static const char *source =
    "void fir_filter(global const short *, global const short *, int, global short *, int);\n"
    "kernel void filter(global const short *input, global const short *taps, global short *output) {\n"
    "    int first = get_global_id(0) * BLOCK;\n"
    "    fir_filter(input + first, taps, TAPS, output + first, BLOCK);\n"
    "}\n";

// The amplitude of one frequency, in decibels of full scale.
static double level(const int16_t *samples, double frequency) {
    double real = 0, imaginary = 0;
    for (int i = 0; i < SAMPLES; i++) {
        real += samples[i] * cos(2 * M_PI * frequency * i / RATE);
        imaginary += samples[i] * sin(2 * M_PI * frequency * i / RATE);
    }
    return 20 * log10(2 * hypot(real, imaginary) / SAMPLES / 32768);
}

int main(int argc, char **argv) {
    static int16_t input[SAMPLES + TAPS - 1], taps[TAPS], output[SAMPLES], expected[SAMPLES];
    if (argc != 2) {
        fprintf(stderr, "usage: %s OBJECT\n", argv[0]);
        return EXIT_FAILURE;
    }
    for (int i = 0; i < SAMPLES + TAPS - 1; i++)
        input[i] = (int16_t)(12000 * (sin(2 * M_PI * TONE * i / RATE) + sin(2 * M_PI * WHISTLE * i / RATE)));
    // A sinc under a Hamming window.
    for (int tap = 0; tap < TAPS; tap++) {
        double t = tap - TAPS / 2, width = 2.0 * CUTOFF / RATE;
        double sinc = t == 0 ? width : sin(M_PI * width * t) / (M_PI * t);
        taps[tap] = (int16_t)lround(32768 * sinc * (0.54 + 0.46 * cos(2 * M_PI * t / (TAPS - 1))));
    }

    struct dsp dsp = open_dsp();
    cl_int status;
    char options[4200];
    snprintf(options, sizeof options, "-DBLOCK=%d -DTAPS=%d \"%s\"", BLOCK, TAPS, argv[1]);
    cl_program program = clCreateProgramWithSource(dsp.context, 1, &source, NULL, &status);
    check(status, "clCreateProgramWithSource");
    check(clBuildProgram(program, 0, NULL, options, NULL, NULL), "clBuildProgram");
    cl_kernel kernel = clCreateKernel(program, "filter", &status);
    check(status, "clCreateKernel");

    void *arrays[] = {input, taps, output};
    size_t sizes[] = {sizeof input, sizeof taps, sizeof output}, blocks = SAMPLES / BLOCK;
    cl_mem buffer;
    for (cl_uint index = 0; index < 3; index++) {
        buffer = clCreateBuffer(dsp.context, CL_MEM_COPY_HOST_PTR, sizes[index], arrays[index], &status);
        check(status, "clCreateBuffer");
        check(clSetKernelArg(kernel, index, sizeof buffer, &buffer), "clSetKernelArg");
    }
    check(clEnqueueNDRangeKernel(dsp.queue, kernel, 1, NULL, &blocks, NULL, 0, NULL, NULL), "the launch");
    check(clEnqueueReadBuffer(dsp.queue, buffer, CL_TRUE, 0, sizeof output, output, 0, NULL, NULL), "the read");

    fir_filter(input, taps, TAPS, expected, SAMPLES);
    printf("%5d Hz: %6.1f dB before, %6.1f dB after\n", TONE, level(input, TONE), level(output, TONE));
    printf("%5d Hz: %6.1f dB before, %6.1f dB after\n", WHISTLE, level(input, WHISTLE), level(output, WHISTLE));
    int same = memcmp(output, expected, sizeof output) == 0;
    puts(same ? "Every sample matches the host's." : "The DSP's samples differ from the host's.");
    return same ? EXIT_SUCCESS : EXIT_FAILURE;
}
