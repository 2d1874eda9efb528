// Defines the atomic functions of OpenCL C 3.0. Every scope is the whole device, and every order
// but the relaxed one is sequentially consistent.

#include "library.h"

#define ORDERED(order, operation, ...)                                                             \
    (order == memory_order_relaxed ? operation(__VA_ARGS__, __ATOMIC_RELAXED)                      \
                                   : operation(__VA_ARGS__, __ATOMIC_SEQ_CST))
#define BITS(T, value) __builtin_astype(value, SIGNED(T))
#define LIST(...) __VA_ARGS__

// Defines the three forms of a function, from an expression that uses `order`.
#define FORMS(Result, name, parameters, arguments, ...)                                            \
    BUILTIN Result name##_explicit(LIST parameters, memory_order order) { return __VA_ARGS__; }    \
    BUILTIN Result name##_explicit(LIST parameters, memory_order order, memory_scope scope) {      \
        return name##_explicit(LIST arguments, order);                                             \
    }                                                                                              \
    BUILTIN Result name parameters { return name##_explicit(LIST arguments, memory_order_seq_cst); }

#define COMPARE_EXCHANGE(T, name)                                                                  \
    BUILTIN bool name(volatile atomic_##T *p, T *expected, T value) {                              \
        return __atomic_compare_exchange_n((SIGNED(T) *)p, (SIGNED(T) *)expected, BITS(T, value),  \
                                           false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);             \
    }                                                                                              \
    BUILTIN bool name##_explicit(volatile atomic_##T *p, T *expected, T value,                     \
                                 memory_order success, memory_order failure) {                     \
        return name(p, expected, value);                                                           \
    }                                                                                              \
    BUILTIN bool name##_explicit(volatile atomic_##T *p, T *expected, T value,                     \
                                 memory_order success, memory_order failure, memory_scope scope) { \
        return name(p, expected, value);                                                           \
    }

#define ACCESSES(T)                                                                                \
    BUILTIN void atomic_init(volatile atomic_##T *p, T value) { *(T *)p = value; }                 \
    FORMS(T, atomic_load, (volatile atomic_##T *p), (p),                                           \
          as_##T((SIGNED(T))ORDERED(order, __atomic_load_n, (SIGNED(T) *)p)))                      \
    FORMS(void, atomic_store, (volatile atomic_##T *p, T value), (p, value),                       \
          ORDERED(order, __atomic_store_n, (SIGNED(T) *)p, BITS(T, value)))                        \
    FORMS(T, atomic_exchange, (volatile atomic_##T *p, T value), (p, value),                       \
          as_##T((SIGNED(T))ORDERED(order, __atomic_exchange_n, (SIGNED(T) *)p, BITS(T, value))))  \
    COMPARE_EXCHANGE(T, atomic_compare_exchange_strong)                                            \
    COMPARE_EXCHANGE(T, atomic_compare_exchange_weak)

#define UPDATE(name, T, Operand)                                                                   \
    FORMS(T, atomic_fetch_##name, (volatile atomic_##T *p, Operand value), (p, value),             \
          ORDERED(order, __atomic_fetch_##name, (T *)p, (T)value))
