// The functions that give an item the value of another item of its sub-group.

#include "sub_group.h"

// A work-group smaller than a vector has one sub-group, whose size need not be a power of two.
HELPER uint rotated_lane(int delta) {
    int size = most_lanes();
    return size == LANES ? own_lane() + delta : (own_lane() + size + delta % size) % size;
}

#define SHUFFLES(T, ...)                                                                           \
    BUILTIN T sub_group_broadcast(T x, uint lane) { return from_lane(x, lane); }                   \
    BUILTIN T sub_group_non_uniform_broadcast(T x, uint lane) { return from_lane(x, lane); }       \
    BUILTIN T sub_group_broadcast_first(T x) { return from_lane(x, lowest_lane(active_lanes())); } \
    BUILTIN T sub_group_shuffle(T x, uint lane) { return from_lane(x, lane); }                     \
    BUILTIN T sub_group_shuffle_xor(T x, uint mask) { return from_lane(x, own_lane() ^ mask); }    \
    BUILTIN T sub_group_shuffle_up(T x, uint delta) { return from_lane(x, own_lane() - delta); }   \
    BUILTIN T sub_group_shuffle_down(T x, uint delta) { return from_lane(x, own_lane() + delta); } \
    BUILTIN T sub_group_rotate(T x, int delta) { return from_lane(x, rotated_lane(delta)); }       \
    BUILTIN T sub_group_clustered_rotate(T x, int delta, uint cluster) {                           \
        return from_lane(x, (own_lane() & -cluster) | (own_lane() + delta & cluster - 1));         \
    }
EACH_SCALAR(SHUFFLES)

// Every item takes part in both shuffles, since another may want either of its values.
#define INTEL_SHUFFLES(T, ...)                                                                     \
    BUILTIN T intel_sub_group_broadcast(T x, uint lane) { return from_lane(x, lane); }             \
    BUILTIN T intel_sub_group_shuffle(T x, uint lane) { return from_lane(x, lane); }               \
    BUILTIN T intel_sub_group_shuffle_xor(T x, uint mask) {                                        \
        return sub_group_shuffle_xor(x, mask);                                                     \
    }                                                                                              \
    BUILTIN T intel_sub_group_shuffle_down(T current, T next, uint delta) {                        \
        uint lane = own_lane() + delta;                                                            \
        T near = from_lane(current, lane), far = from_lane(next, lane - most_lanes());             \
        return lane < most_lanes() ? near : far;                                                   \
    }                                                                                              \
    BUILTIN T intel_sub_group_shuffle_up(T previous, T current, uint delta) {                      \
        int lane = own_lane() - delta;                                                             \
        T near = from_lane(current, lane), far = from_lane(previous, lane + most_lanes());         \
        return lane >= 0 ? near : far;                                                             \
    }
EACH_SCALAR(INTEL_SHUFFLES)
