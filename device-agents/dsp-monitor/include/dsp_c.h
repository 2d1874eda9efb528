// The DSP's built-in functions, for standard C. OpenCL C has them without an #include.
#pragma once

#include "stddef.h"
#include "stdint.h"

#ifdef __OPENCL_C_VERSION__
#define DSP_GLOBAL __global
#define DSP_LOCAL __local
#else
#include "stdlib.h"
#define DSP_GLOBAL
#define DSP_LOCAL
typedef signed char char4 __attribute__((ext_vector_type(4)));
typedef uint8_t uchar4 __attribute__((ext_vector_type(4)));
typedef short short2 __attribute__((ext_vector_type(2)));
#endif

// The calling core, from 0 to one less than the number of compute units.
uint32_t __core_num(void);
// The cycle count, and its low 32 bits.
uint64_t __clock64(void);
uint32_t __clock(void);
// Busy-waits for about this many cycles.
void __cycle_delay(uint64_t cycles);
void __mfence(void);
// The clock rate in MHz.
uint32_t __dsp_frequency(void);

#ifdef __DSP_ARM__
// Dot products. `smuad` sums the products of two pairs of shorts, so bytes are first widened in pairs.
int32_t __dsp_dot_halves(uint32_t, uint32_t) __asm__("llvm.arm.smuad");
uint32_t __dsp_even_unsigned(uint32_t) __asm__("llvm.arm.uxtb16");
uint32_t __dsp_even_signed(uint32_t) __asm__("llvm.arm.sxtb16");
#define DSP_DOT_BYTES(name, widen)                                                                 \
    static inline __attribute__((always_inline)) int32_t name(uint32_t a, uint32_t b) {            \
        return __dsp_dot_halves(widen(a), __dsp_even_unsigned(b)) +                                \
               __dsp_dot_halves(widen(a >> 8), __dsp_even_unsigned(b >> 8));                       \
    }
DSP_DOT_BYTES(__dsp_dot_unsigned, __dsp_even_unsigned)
DSP_DOT_BYTES(__dsp_dot_mixed, __dsp_even_signed)
#undef DSP_DOT_BYTES
#else
// Dot products, of one instruction each. The instructions take register pairs, whose upper halves are left zero.
uint64_t __dsp_dot_unsigned(uint64_t, uint64_t) __asm__("llvm.hexagon.M5.vrmpybuu");
uint64_t __dsp_dot_mixed(uint64_t, uint64_t) __asm__("llvm.hexagon.M5.vrmpybsu");
uint64_t __dsp_dot_halves(uint64_t, uint64_t) __asm__("llvm.hexagon.M2.vrmpy.s0");
#endif
#define DSP_DOT(Result, Left, Right, instruction)                                                  \
    static inline __attribute__((overloadable, always_inline)) Result dot(Left a, Right b) {       \
        union { Left vector; uint32_t word; } left = {a};                                          \
        union { Right vector; uint32_t word; } right = {b};                                        \
        return (Result)instruction(left.word, right.word);                                         \
    }
DSP_DOT(uint32_t, uchar4, uchar4, __dsp_dot_unsigned)
DSP_DOT(int32_t, char4, uchar4, __dsp_dot_mixed)
DSP_DOT(int32_t, short2, short2, __dsp_dot_halves)
#undef DSP_DOT

// Heaps in buffers of the program's own. Those in DDR and MSMC are shared by all cores and outlast a kernel.
#define DSP_HEAP(name)                                                                             \
    void __heap_init_##name(DSP_GLOBAL void *start, size_t size);                                  \
    void *__malloc_##name(size_t size);                                                            \
    void *__calloc_##name(size_t count, size_t size);                                              \
    void *__realloc_##name(void *block, size_t size);                                              \
    void *__memalign_##name(size_t alignment, size_t size);                                        \
    void __free_##name(void *block);
DSP_HEAP(ddr)
DSP_HEAP(msmc)
#undef DSP_HEAP
// A heap of the calling core's, in local memory. It lasts as long as that memory does.
void __heap_init_l2(DSP_LOCAL void *start, size_t size);
void *__malloc_l2(size_t size);

// Each core divides its L1 data memory and its L2 between cache and scratch memory. The functions that set a cache's
// size return 1. They change no real cache. Each flush or invalidation writes back and drops the whole data cache.
int __cache_l1d_none(void), __cache_l1d_4k(void), __cache_l1d_8k(void), __cache_l1d_16k(void), __cache_l1d_all(void);
int __cache_l2_none(void), __cache_l2_32k(void), __cache_l2_64k(void), __cache_l2_128k(void);
int __cache_l2_256k(void), __cache_l2_512k(void);
uint32_t __cache_l1d_size(void), __cache_l2_size(void);
void __cache_l1d_flush(void), __cache_l2_flush(void);
void __cache_l2_wbinv(uint8_t *start, size_t size), __cache_l2_inv(uint8_t *start, size_t size);
void *__scratch_l1d_start(void), *__scratch_l2_start(void);
uint32_t __scratch_l1d_size(void), __scratch_l2_size(void);
void __touch(const DSP_GLOBAL char *start, uint32_t size);

#undef DSP_GLOBAL
#undef DSP_LOCAL
