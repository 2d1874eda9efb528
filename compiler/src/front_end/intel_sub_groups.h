// The functions of `cl_intel_subgroups` and its kin, which Clang does not declare by itself.

#define __BUILTIN __attribute__((overloadable, convergent))

#define __SHUFFLES(T)                                                                              \
    __BUILTIN T intel_sub_group_shuffle(T, uint);                                                  \
    __BUILTIN T intel_sub_group_shuffle_xor(T, uint);                                              \
    __BUILTIN T intel_sub_group_shuffle_down(T, T, uint);                                          \
    __BUILTIN T intel_sub_group_shuffle_up(T, T, uint);
#define __EACH_WIDTH(F, T) F(T) F(T##2) F(T##3) F(T##4) F(T##8) F(T##16)
__EACH_WIDTH(__SHUFFLES, int)
__EACH_WIDTH(__SHUFFLES, uint)
__EACH_WIDTH(__SHUFFLES, float)
__SHUFFLES(long)
__SHUFFLES(ulong)
__SHUFFLES(double)
__SHUFFLES(half)

#define __BROADCAST(T) __BUILTIN T intel_sub_group_broadcast(T, uint);
#define __SCANS(T, operation)                                                                      \
    __BUILTIN T intel_sub_group_reduce##operation(T);                                              \
    __BUILTIN T intel_sub_group_scan_inclusive##operation(T);                                      \
    __BUILTIN T intel_sub_group_scan_exclusive##operation(T);
#define __NARROW(T)                                                                                \
    __EACH_WIDTH(__SHUFFLES, T) __EACH_WIDTH(__BROADCAST, T)                                       \
    __SCANS(T, _add) __SCANS(T, _min) __SCANS(T, _max)
__NARROW(char)
__NARROW(uchar)
__NARROW(short)
__NARROW(ushort)

#define __IMAGE_READ(suffix, V, access)                                                            \
    __BUILTIN V intel_sub_group_block_read##suffix(access image2d_t, int2);
#define __IMAGE_WRITE(suffix, V, access)                                                           \
    __BUILTIN void intel_sub_group_block_write##suffix(access image2d_t, int2, V);
#if __OPENCL_C_VERSION__ >= 200
#define __IMAGE_UPDATE(suffix, V)                                                                  \
    __IMAGE_READ(suffix, V, __read_write) __IMAGE_WRITE(suffix, V, __read_write)
#else
#define __IMAGE_UPDATE(suffix, V)
#endif
#define __BUFFER(suffix, T, V, space)                                                              \
    __BUILTIN V intel_sub_group_block_read##suffix(const space T *);                               \
    __BUILTIN void intel_sub_group_block_write##suffix(space T *, V);
#define __BLOCK(suffix, T, V)                                                                      \
    __BUFFER(suffix, T, V, __global) __BUFFER(suffix, T, V, __local) __IMAGE_UPDATE(suffix, V)     \
    __IMAGE_READ(suffix, V, __read_only) __IMAGE_WRITE(suffix, V, __write_only)
#define __BLOCKS(suffix, T)                                                                        \
    __BLOCK(suffix, T, T) __BLOCK(suffix##2, T, T##2) __BLOCK(suffix##4, T, T##4)                  \
    __BLOCK(suffix##8, T, T##8) __BLOCK(suffix##16, T, T##16)
__BLOCKS(, uint)
__BLOCKS(_uc, uchar)
__BLOCKS(_us, ushort)
__BLOCKS(_ui, uint)
__BLOCKS(_ul, ulong)

#undef __BUILTIN
#undef __SHUFFLES
#undef __EACH_WIDTH
#undef __BROADCAST
#undef __SCANS
#undef __NARROW
#undef __IMAGE_READ
#undef __IMAGE_WRITE
#undef __IMAGE_UPDATE
#undef __BUFFER
#undef __BLOCK
#undef __BLOCKS
