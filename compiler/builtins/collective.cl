// Work-group functions. Each item leaves its value in local memory, and the first combines them.

#include "library.h"
#include "operations.h"

// A slot for the group's result, and then one for each item.
__attribute__((const)) local ulong *__ferricl_group_slots(void);

#define RESULT(T) (*(local T *)__ferricl_group_slots())
#define SLOT(T, item) (*(local T *)(__ferricl_group_slots() + 1 + (item)))

// This many running totals hide the latency of an addition.
#define CHAINS 8

// No item writes another's slot, or the result, before the first barrier. So none needs to wait for
// the others to have read what the previous function left there.
#define COMBINE(T, name, identity)                                                                 \
    SHARED T scan_##name(T x, bool inclusive) {                                                    \
        SLOT(T, place_in_group()) = x;                                                             \
        __ferricl_barrier();                                                                       \
        if (place_in_group() == 0) {                                                               \
            T total = identity;                                                                    \
            _Pragma("nounroll") for (ulong item = 0; item < items_in_group(); item++) {            \
                T next = combine_##name(total, SLOT(T, item));                                     \
                SLOT(T, item) = inclusive ? next : total;                                          \
                total = next;                                                                      \
            }                                                                                      \
        }                                                                                          \
        __ferricl_barrier();                                                                       \
        return SLOT(T, place_in_group());                                                          \
    }                                                                                              \
    BUILTIN T work_group_scan_inclusive_##name(T x) { return scan_##name(x, true); }               \
    BUILTIN T work_group_scan_exclusive_##name(T x) { return scan_##name(x, false); }              \
    BUILTIN T work_group_reduce_##name(T x) {                                                      \
        SLOT(T, place_in_group()) = x;                                                             \
        __ferricl_barrier();                                                                       \
        if (place_in_group() == 0) {                                                               \
            ulong items = items_in_group(), whole = items / CHAINS * CHAINS;                       \
            T totals[CHAINS], total = identity;                                                    \
            EACH_ELEMENT(i, CHAINS) totals[i] = identity;                                          \
            _Pragma("nounroll") for (ulong item = 0; item < whole; item += CHAINS)                 \
                EACH_ELEMENT(i, CHAINS) totals[i] = combine_##name(totals[i], SLOT(T, item + i));  \
            EACH_ELEMENT(i, CHAINS) total = combine_##name(total, totals[i]);                      \
            _Pragma("nounroll") for (ulong item = whole; item < items; item++)                     \
                total = combine_##name(total, SLOT(T, item));                                      \
            RESULT(T) = total;                                                                     \
        }                                                                                          \
        __ferricl_barrier();                                                                       \
        return RESULT(T);                                                                          \
    }

#define BROADCASTS(T, ...)                                                                         \
    BUILTIN T work_group_broadcast(T value, size_t x, size_t y, size_t z) {                        \
        __ferricl_barrier();                                                                       \
        if (place_in_group() == place_in_group(x, y, z))                                           \
            RESULT(T) = value;                                                                     \
        __ferricl_barrier();                                                                       \
        return RESULT(T);                                                                          \
    }                                                                                              \
    BUILTIN T work_group_broadcast(T value, size_t x, size_t y) {                                  \
        return work_group_broadcast(value, x, y, 0);                                               \
    }                                                                                              \
    BUILTIN T work_group_broadcast(T value, size_t x) { return work_group_broadcast(value, x, 0); }

// Only SPIR-V has the narrow integers, the products and the bitwise operations.
EACH_INTEGER(EACH_INTEGER_OPERATION, COMBINE)
EACH_REAL(EACH_REAL_OPERATION, COMBINE)
EACH_TYPE(BROADCASTS)

BUILTIN int work_group_all(int predicate) { return work_group_reduce_min(predicate != 0); }
BUILTIN int work_group_any(int predicate) { return work_group_reduce_max(predicate != 0); }

// A running sum in `half` would stop growing at 2,048 times the size of its terms.
#define IN_FLOAT(name)                                                                             \
    BUILTIN half work_group_reduce_##name(half x) { return work_group_reduce_##name((float)x); }   \
    BUILTIN half work_group_scan_inclusive_##name(half x) {                                        \
        return work_group_scan_inclusive_##name((float)x);                                         \
    }                                                                                              \
    BUILTIN half work_group_scan_exclusive_##name(half x) {                                        \
        return work_group_scan_exclusive_##name((float)x);                                         \
    }
IN_FLOAT(add)
IN_FLOAT(mul)
IN_FLOAT(min)
IN_FLOAT(max)
BROADCASTS(half)
