// Loads and stores of halves, through pointers into the address space `SPACE`.

#include "library.h"
#include "rounding.h"

#define STRIDE(N) (N == 3 ? 4 : N)

BUILTIN float vload_half(size_t offset, const SPACE half *p) { return p[offset]; }
BUILTIN float vloada_half(size_t offset, const SPACE half *p) { return p[offset]; }

#define LOADS(T, N, ...)                                                                           \
    BUILTIN float##N vload_half##N(size_t offset, const SPACE half *p) {                           \
        float##N data;                                                                             \
        EACH_ELEMENT(i, N) data[i] = p[offset * N + i];                                            \
        return data;                                                                               \
    }                                                                                              \
    BUILTIN float##N vloada_half##N(size_t offset, const SPACE half *p) {                          \
        return vload_half##N(0, p + offset * STRIDE(N));                                           \
    }
EACH_WIDTH(float, LOADS)

#define VECTOR_STORES(T, N, suffix, rounding)                                                      \
    BUILTIN void vstore_half##N##suffix(T##N data, size_t offset, SPACE half *p) {                 \
        EACH_ELEMENT(i, N) p[offset * N + i] = to_half(data[i], rounding);                         \
    }                                                                                              \
    BUILTIN void vstorea_half##N##suffix(T##N data, size_t offset, SPACE half *p) {                \
        vstore_half##N##suffix(data, 0, p + offset * STRIDE(N));                                   \
    }
#define STORES(T, suffix, rounding)                                                                \
    BUILTIN void vstore_half##suffix(T data, size_t offset, SPACE half *p) {                       \
        p[offset] = to_half(data, rounding);                                                       \
    }                                                                                              \
    BUILTIN void vstorea_half##suffix(T data, size_t offset, SPACE half *p) {                      \
        vstore_half##suffix(data, offset, p);                                                      \
    }                                                                                              \
    EACH_WIDTH(T, VECTOR_STORES, suffix, rounding)
EACH_REAL(STORES, , RTE)
EACH_REAL(STORES, _rte, RTE)
EACH_REAL(STORES, _rtz, RTZ)
EACH_REAL(STORES, _rtp, RTP)
EACH_REAL(STORES, _rtn, RTN)
