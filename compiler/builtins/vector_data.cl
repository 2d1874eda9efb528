// `vloadn` and `vstoren`, for the element type `TYPE`. Each address space has its own, so that the
// code generator sees which memory is touched.

#include "library.h"

#define LOAD(T, N, space)                                                                          \
    BUILTIN T##N vload##N(size_t offset, const space T *p) {                                       \
        p += offset * N;                                                                           \
        if (N != 3)                                                                                \
            return *(const space unaligned##N *)p;                                                 \
        T##N data;                                                                                 \
        EACH_ELEMENT(i, N) data[i] = p[i];                                                         \
        return data;                                                                               \
    }

#define STORE(T, N, space)                                                                         \
    BUILTIN void vstore##N(T##N data, size_t offset, space T *p) {                                 \
        p += offset * N;                                                                           \
        if (N != 3)                                                                                \
            *(space unaligned##N *)p = data;                                                       \
        else                                                                                       \
            EACH_ELEMENT(i, N) p[i] = data[i];                                                     \
    }

#define ACCESSES(T, N, ...)                                                                        \
    typedef T##N unaligned##N __attribute__((aligned(sizeof(T))));                                 \
    LOAD(T, N, generic) LOAD(T, N, global) LOAD(T, N, local) LOAD(T, N, constant)                  \
    STORE(T, N, generic) STORE(T, N, global) STORE(T, N, local)
EACH_WIDTH(TYPE, ACCESSES)
