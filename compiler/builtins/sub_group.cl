// A sub-group's ids and barrier, its votes, and the sets of lanes that ballots give.

#include "sub_group.h"

BUILTIN uint get_sub_group_id(void) { return (uint)place_in_group() / LANES; }
BUILTIN uint get_sub_group_local_id(void) { return own_lane(); }
BUILTIN uint get_sub_group_size(void) { return filled_lanes(); }
BUILTIN uint get_max_sub_group_size(void) { return most_lanes(); }
BUILTIN uint get_num_sub_groups(void) { return ((uint)items_in_group() + LANES - 1) / LANES; }
BUILTIN uint get_enqueued_num_sub_groups(void) { return (items_enqueued() + LANES - 1) / LANES; }

// Lanes run in step already. The ballot only keeps the optimiser from moving accesses past it.
BUILTIN void sub_group_barrier(cl_mem_fence_flags flags) { active_lanes(); }
BUILTIN void sub_group_barrier(cl_mem_fence_flags flags, memory_scope scope) {
    atomic_work_item_fence(flags, memory_order_acq_rel, scope);
    sub_group_barrier(flags);
}

BUILTIN int sub_group_any(int predicate) { return __ferricl_sub_group_ballot(predicate) != 0; }
BUILTIN int sub_group_all(int predicate) { return !sub_group_any(!predicate); }
BUILTIN int sub_group_non_uniform_any(int predicate) { return sub_group_any(predicate); }
BUILTIN int sub_group_non_uniform_all(int predicate) { return sub_group_all(predicate); }
BUILTIN int sub_group_elect(void) { return own_lane() == lowest_lane(active_lanes()); }

#define ALL_EQUAL(T, ...)                                                                          \
    BUILTIN int sub_group_non_uniform_all_equal(T x) {                                             \
        return sub_group_all(x == from_lane(x, lowest_lane(active_lanes())));                      \
    }
EACH_SCALAR(ALL_EQUAL)

HELPER uint4 as_ballot(uint lanes) { return (uint4)(lanes, 0, 0, 0); }
HELPER uint every_lane(void) { return first_lanes(most_lanes()); }
HELPER uint earlier_lanes(void) { return lanes_below(own_lane()); }
HELPER uint lanes_so_far(void) { return first_lanes(own_lane() + 1); }

BUILTIN uint4 get_sub_group_eq_mask(void) { return as_ballot(1U << own_lane()); }
BUILTIN uint4 get_sub_group_lt_mask(void) { return as_ballot(earlier_lanes()); }
BUILTIN uint4 get_sub_group_le_mask(void) { return as_ballot(lanes_so_far()); }
BUILTIN uint4 get_sub_group_ge_mask(void) { return as_ballot(every_lane() & ~earlier_lanes()); }
BUILTIN uint4 get_sub_group_gt_mask(void) { return as_ballot(every_lane() & ~lanes_so_far()); }

BUILTIN uint4 sub_group_ballot(int vote) { return as_ballot(__ferricl_sub_group_ballot(vote)); }
BUILTIN int sub_group_inverse_ballot(uint4 set) { return set.x >> own_lane() & 1; }
BUILTIN int sub_group_ballot_bit_extract(uint4 set, uint lane) { return set.x >> lane & 1; }
BUILTIN uint sub_group_ballot_bit_count(uint4 set) { return popcount(set.x & every_lane()); }
BUILTIN uint sub_group_ballot_inclusive_scan(uint4 set) { return popcount(set.x & lanes_so_far()); }
BUILTIN uint sub_group_ballot_exclusive_scan(uint4 set) { return popcount(set.x & earlier_lanes()); }
BUILTIN uint sub_group_ballot_find_lsb(uint4 set) { return lowest_lane(set.x & every_lane()); }
BUILTIN uint sub_group_ballot_find_msb(uint4 set) { return highest_lane(set.x & every_lane()); }
