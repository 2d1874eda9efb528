// What the sub-group functions share. A sub-group is the items of one SIMD vector, whose linear ids
// are consecutive. It has at most 32, so a set of them is one word.

#include "library.h"

__attribute__((const)) uint __ferricl_sub_group_size(void);
// Zero, unless the kernel has the attribute `intel_reqd_sub_group_size`.
__attribute__((const)) uint __ferricl_required_sub_group_size(void);
// `lane` wraps round, and an inactive one gives any value.
uint __ferricl_sub_group_shuffle(uint value, uint lane);
uint __ferricl_sub_group_ballot(bool vote);

#define LANES __ferricl_sub_group_size()

#define EACH_SCALAR(F) EACH_TYPE(F) F(half)

HELPER uint own_lane(void) { return (uint)place_in_group() % LANES; }
HELPER uint active_lanes(void) { return __ferricl_sub_group_ballot(true); }

// For a count from 1 to 32.
HELPER uint first_lanes(uint count) { return ~0U >> (32 - count); }
HELPER uint lanes_below(uint lane) { return ~(~0U << lane); }

// Each is out of range for an empty set: the highest is -1.
HELPER uint lowest_lane(uint lanes) { return __builtin_ctzg(lanes, 32); }
HELPER int highest_lane(uint lanes) { return 31 - __builtin_clzg(lanes, 32); }

HELPER uint items_enqueued(void) {
    return __ferricl_enqueued_local_size_x() * __ferricl_enqueued_local_size_y() *
           __ferricl_enqueued_local_size_z();
}

HELPER uint most_lanes(void) {
    return __ferricl_required_sub_group_size() ?: __builtin_elementwise_min(LANES, items_enqueued());
}

// The items of this sub-group, which are fewer in a work-group's last one.
HELPER uint filled_lanes(void) {
    uint before = (uint)place_in_group() / LANES * LANES;
    return __builtin_elementwise_min(LANES, (uint)items_in_group() - before);
}

HELPER int bits_from(int bits, uint lane) { return __ferricl_sub_group_shuffle(bits, lane); }
HELPER char bits_from(char bits, uint lane) { return bits_from((int)bits, lane); }
HELPER short bits_from(short bits, uint lane) { return bits_from((int)bits, lane); }
HELPER long bits_from(long bits, uint lane) {
    return (ulong)bits_from((int)(bits >> 32), lane) << 32 | (uint)bits_from((int)bits, lane);
}

#define FROM_LANE(T, ...)                                                                          \
    HELPER T from_lane(T x, uint lane) {                                                           \
        return as_##T(bits_from(__builtin_astype(x, SIGNED(T)), lane));                            \
    }
EACH_SCALAR(FROM_LANE)
