// `select`, `bitselect`, `any` and `all`. A vector's element is true if its top bit is set.

#include "library.h"

#define SCALAR_SELECTIONS(T, ...)                                                                  \
    BUILTIN T select(T a, T b, SIGNED(T) c) { return c ? b : a; }                                  \
    BUILTIN T select(T a, T b, UNSIGNED(T) c) { return c ? b : a; }                                \
    BUILTIN T bitselect(T a, T b, T c) {                                                           \
        SIGNED(T) x = __builtin_astype(a, SIGNED(T)), y = __builtin_astype(b, SIGNED(T));          \
        return __builtin_astype((SIGNED(T))(x ^ ((x ^ y) & __builtin_astype(c, SIGNED(T)))), T);   \
    }
EACH_TYPE(SCALAR_SELECTIONS)
SCALAR_SELECTIONS(half)

#define VECTOR_SELECTIONS(T, N, ...)                                                               \
    BUILTIN T##N select(T##N a, T##N b, JOIN(SIGNED(T), N) c) { return c ? b : a; }                \
    BUILTIN T##N select(T##N a, T##N b, JOIN(UNSIGNED(T), N) c) {                                  \
        return __builtin_astype(c, JOIN(SIGNED(T), N)) ? b : a;                                    \
    }
EACH_TYPE(EACH_WIDTH, VECTOR_SELECTIONS)
EACH_WIDTH(half, VECTOR_SELECTIONS)

#define VECTOR_SIGNS(T, N, ...)                                                                    \
    BUILTIN int any(T##N x) {                                                                      \
        T bits = 0;                                                                                \
        EACH_ELEMENT(i, N) bits |= x[i];                                                           \
        return bits < 0;                                                                           \
    }                                                                                              \
    BUILTIN int all(T##N x) { return !any(~x); }
#define SIGNS(T)                                                                                   \
    BUILTIN int any(T x) { return x < 0; }                                                         \
    BUILTIN int all(T x) { return x < 0; }                                                         \
    EACH_WIDTH(T, VECTOR_SIGNS)
SIGNS(char)
SIGNS(short)
SIGNS(int)
SIGNS(long)
