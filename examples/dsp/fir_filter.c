// A FIR filter in standard C, which fir.c calls from OpenCL C and also runs on the host.
//
//     ferricl compile --device dsp -c fir_filter.c -o fir_filter.o

#include <stdint.h>

// Samples and taps are Q15. `input` has `tap_count - 1` more samples than `output`.
void fir_filter(const int16_t *input, const int16_t *taps, int tap_count, int16_t *output, int count) {
    for (int i = 0; i < count; i++) {
        int32_t sum = 1 << 14;
        for (int tap = 0; tap < tap_count; tap++)
            sum += taps[tap] * input[i + tap_count - 1 - tap];
        output[i] = (int16_t)(sum >> 15);
    }
}
