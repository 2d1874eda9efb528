// Sub-group functions. A sub-group is items of one SIMD vector: consecutive in x, within a row.

#include "library.h"
#include "operations.h"

__attribute__((const)) uint __ferricl_sub_group_size(void);
uint __ferricl_sub_group_shuffle(uint value, uint lane);
uint __ferricl_sub_group_ballot(bool vote);

#define LANES __ferricl_sub_group_size()

HELPER uint enqueued_rows(void) {
    return __ferricl_enqueued_local_size_y() * __ferricl_enqueued_local_size_z();
}

// Only a work-group's last sub-group may be short. So where several rows would each end in a short
// one, vectors are split into sub-groups that divide a row. The client driver mirrors this rule.
HELPER uint width(void) {
    uint row = __ferricl_enqueued_local_size_x();
    return enqueued_rows() > 1 && row > LANES ? min(LANES, row & -row) : LANES;
}

HELPER uint first_lane(void) { return __ferricl_local_id_x() & (LANES - width()); }

HELPER uint per_row(uint row) { return (row + width() - 1) / width(); }

BUILTIN uint get_sub_group_local_id(void) { return __ferricl_local_id_x() & (width() - 1); }

BUILTIN uint get_sub_group_size(void) {
    uint first = __ferricl_local_id_x() - get_sub_group_local_id();
    return min(width(), (uint)__ferricl_local_size_x() - first);
}

BUILTIN uint get_max_sub_group_size(void) {
    return min(width(), (uint)__ferricl_enqueued_local_size_x());
}

BUILTIN uint get_sub_group_id(void) {
    uint row = __ferricl_local_id_z() * __ferricl_local_size_y() + __ferricl_local_id_y();
    return row * per_row(__ferricl_local_size_x()) + (uint)__ferricl_local_id_x() / width();
}

BUILTIN uint get_num_sub_groups(void) {
    return per_row(__ferricl_local_size_x()) * __ferricl_local_size_y() * __ferricl_local_size_z();
}

BUILTIN uint get_enqueued_num_sub_groups(void) {
    return per_row(__ferricl_enqueued_local_size_x()) * enqueued_rows();
}

// Lanes run in step already. The ballot only keeps the optimiser from moving accesses past it.
BUILTIN void sub_group_barrier(cl_mem_fence_flags flags) { __ferricl_sub_group_ballot(true); }
BUILTIN void sub_group_barrier(cl_mem_fence_flags flags, memory_scope scope) {
    atomic_work_item_fence(flags, memory_order_acq_rel, scope);
    sub_group_barrier(flags);
}

BUILTIN int sub_group_any(int predicate) {
    return (__ferricl_sub_group_ballot(predicate) >> first_lane() & ~0U >> (32 - width())) != 0;
}

BUILTIN int sub_group_all(int predicate) { return !sub_group_any(!predicate); }

HELPER int from_lane(int bits, uint lane) {
    return __ferricl_sub_group_shuffle(bits, first_lane() + lane);
}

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
