// What every file of the built-in library starts from.
//
// A function that works on each element alone is written for scalars only, and one that takes a
// pointer for the generic address space only: the compiler derives the other overloads.

#pragma once
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable

#define BUILTIN __attribute__((overloadable))
#define HELPER static inline __attribute__((overloadable, always_inline, unused))
// One copy serves all of a kernel's calls, unless the code generator finds it worth inlining.
#define SHARED static __attribute__((overloadable, noinline))

// For arguments that programs seldom give. The code generator never inlines a function with such a name.
#define COLD(result, name, ...)                                                                    \
    static result name(__VA_ARGS__) __asm__("outlined." #name);                                    \
    static __attribute__((cold, noinline)) result name(__VA_ARGS__)

// Vector code jumps over such a branch unless one of its lanes takes it.
#define RARELY(condition) __builtin_expect(condition, 0)

#define JOIN_EXPANDED(a, b) a##b
#define JOIN(a, b) JOIN_EXPANDED(a, b)

#define EACH_INTEGER(F, ...)                                                                       \
    F(char, __VA_ARGS__) F(uchar, __VA_ARGS__) F(short, __VA_ARGS__) F(ushort, __VA_ARGS__)        \
    F(int, __VA_ARGS__) F(uint, __VA_ARGS__) F(long, __VA_ARGS__) F(ulong, __VA_ARGS__)
#define EACH_REAL(F, ...) F(float, __VA_ARGS__) F(double, __VA_ARGS__)
#define EACH_TYPE(F, ...) EACH_INTEGER(F, __VA_ARGS__) EACH_REAL(F, __VA_ARGS__)
#define EACH_WIDTH(T, F, ...)                                                                      \
    F(T, 2, __VA_ARGS__) F(T, 3, __VA_ARGS__) F(T, 4, __VA_ARGS__) F(T, 8, __VA_ARGS__)            \
    F(T, 16, __VA_ARGS__)
#define EACH_ELEMENT(i, n) _Pragma("unroll") for (int i = 0; i < n; i++)

#define BITS_OF(T) (8 * (int)sizeof(T))
#define IS_SIGNED(T) ((T)-1 < 0)
#define MAX_OF(T) ((T)(~0UL >> (64 - BITS_OF(T) + IS_SIGNED(T))))
#define MIN_OF(T) ((T)~MAX_OF(T))

// The integer types of the same size as a type.
#define SIGNED(T) JOIN(signed_, T)
#define UNSIGNED(T) JOIN(u, SIGNED(T))
#define signed_char char
#define signed_uchar char
#define signed_short short
#define signed_ushort short
#define signed_half short
#define signed_int int
#define signed_uint int
#define signed_float int
#define signed_long long
#define signed_ulong long
#define signed_double long

// The primitives, which the code generator implements.
#define PRIMITIVE_TRIPLE(name)                                                                     \
    __attribute__((const)) ulong __ferricl_##name##_x(void);                                       \
    __attribute__((const)) ulong __ferricl_##name##_y(void);                                       \
    __attribute__((const)) ulong __ferricl_##name##_z(void);
PRIMITIVE_TRIPLE(global_id)
PRIMITIVE_TRIPLE(local_id)
PRIMITIVE_TRIPLE(group_id)
PRIMITIVE_TRIPLE(local_size)
PRIMITIVE_TRIPLE(enqueued_local_size)
PRIMITIVE_TRIPLE(global_size)
PRIMITIVE_TRIPLE(global_offset)
PRIMITIVE_TRIPLE(group_count)
__attribute__((const)) uint __ferricl_work_dim(void);
__attribute__((const)) bool __ferricl_is_local(const void *);
__attribute__((const)) bool __ferricl_is_private(const void *);
void __ferricl_barrier(void);

HELPER ulong items_in_group(void) {
    return __ferricl_local_size_x() * __ferricl_local_size_y() * __ferricl_local_size_z();
}

HELPER ulong place_in_group(ulong x, ulong y, ulong z) {
    return (z * __ferricl_local_size_y() + y) * __ferricl_local_size_x() + x;
}

HELPER ulong place_in_group(void) {
    return place_in_group(__ferricl_local_id_x(), __ferricl_local_id_y(), __ferricl_local_id_z());
}
