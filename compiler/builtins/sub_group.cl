// Sub-group functions. A sub-group is the items of one SIMD vector, whose linear ids are consecutive.

#include "library.h"
#include "operations.h"

__attribute__((const)) uint __ferricl_sub_group_size(void);
uint __ferricl_sub_group_shuffle(uint value, uint lane);
uint __ferricl_sub_group_ballot(bool vote);

#define LANES __ferricl_sub_group_size()

HELPER uint items_enqueued(void) {
    return __ferricl_enqueued_local_size_x() * __ferricl_enqueued_local_size_y() *
           __ferricl_enqueued_local_size_z();
}

BUILTIN uint get_sub_group_id(void) { return (uint)place_in_group() / LANES; }
BUILTIN uint get_sub_group_local_id(void) { return (uint)place_in_group() % LANES; }
BUILTIN uint get_max_sub_group_size(void) { return min(LANES, items_enqueued()); }
BUILTIN uint get_num_sub_groups(void) { return ((uint)items_in_group() + LANES - 1) / LANES; }
BUILTIN uint get_enqueued_num_sub_groups(void) { return (items_enqueued() + LANES - 1) / LANES; }

BUILTIN uint get_sub_group_size(void) {
    return min(LANES, (uint)items_in_group() - get_sub_group_id() * LANES);
}

// Lanes run in step already. The ballot only keeps the optimiser from moving accesses past it.
BUILTIN void sub_group_barrier(cl_mem_fence_flags flags) { __ferricl_sub_group_ballot(true); }
BUILTIN void sub_group_barrier(cl_mem_fence_flags flags, memory_scope scope) {
    atomic_work_item_fence(flags, memory_order_acq_rel, scope);
    sub_group_barrier(flags);
}

BUILTIN int sub_group_any(int predicate) { return __ferricl_sub_group_ballot(predicate) != 0; }
BUILTIN int sub_group_all(int predicate) { return !sub_group_any(!predicate); }

HELPER int from_lane(int bits, uint lane) { return __ferricl_sub_group_shuffle(bits, lane); }

HELPER long from_lane(long bits, uint lane) {
    return (ulong)from_lane((int)(bits >> 32), lane) << 32 | (uint)from_lane((int)bits, lane);
}

#define SCANS(T, name, identity)                                                                   \
    BUILTIN T sub_group_scan_inclusive_##name(T x) {                                               \
        uint lane = get_sub_group_local_id();                                                      \
        for (uint distance = 1; distance < LANES; distance *= 2) {                                 \
            T earlier = sub_group_broadcast(x, lane - distance);                                   \
            x = lane >= distance ? combine_##name(earlier, x) : x;                                 \
        }                                                                                          \
        return x;                                                                                  \
    }                                                                                              \
    BUILTIN T sub_group_scan_exclusive_##name(T x) {                                               \
        uint lane = get_sub_group_local_id();                                                      \
        T earlier = sub_group_broadcast(sub_group_scan_inclusive_##name(x), lane - 1);             \
        return lane == 0 ? identity : earlier;                                                     \
    }                                                                                              \
    BUILTIN T sub_group_reduce_##name(T x) {                                                       \
        return sub_group_broadcast(sub_group_scan_inclusive_##name(x), get_sub_group_size() - 1);  \
    }

#define COLLECTIVES(T, lowest, highest)                                                            \
    BUILTIN T sub_group_broadcast(T x, uint lane) {                                                \
        return as_##T(from_lane(__builtin_astype(x, SIGNED(T)), lane));                            \
    }                                                                                              \
    SCANS(T, add, 0) SCANS(T, min, highest) SCANS(T, max, lowest)
EACH_COLLECTIVE_TYPE(COLLECTIVES)

HELPER short from_lane(short bits, uint lane) { return from_lane((int)bits, lane); }
OPERATIONS(half)
COLLECTIVES(half, -INFINITY, INFINITY)
