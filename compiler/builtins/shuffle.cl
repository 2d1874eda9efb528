// `shuffle` and `shuffle2`, for the element type `TYPE`.

#include "library.h"

#define VECTOR(N) JOIN(TYPE, N)
#define MASK(N) JOIN(UNSIGNED(TYPE), N)

#define SHUFFLES(M, N)                                                                             \
    BUILTIN VECTOR(N) shuffle(VECTOR(M) x, MASK(N) mask) {                                         \
        VECTOR(N) result;                                                                          \
        EACH_ELEMENT(i, N) result[i] = x[mask[i] % M];                                             \
        return result;                                                                             \
    }                                                                                              \
    BUILTIN VECTOR(N) shuffle2(VECTOR(M) x, VECTOR(M) y, MASK(N) mask) {                           \
        VECTOR(N) result;                                                                          \
        EACH_ELEMENT(i, N) result[i] = mask[i] & M ? y[mask[i] % M] : x[mask[i] % M];              \
        return result;                                                                             \
    }
#define FROM(M) SHUFFLES(M, 2) SHUFFLES(M, 4) SHUFFLES(M, 8) SHUFFLES(M, 16)
FROM(2)
FROM(4)
FROM(8)
FROM(16)
