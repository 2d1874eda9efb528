// Reductions and scans over a sub-group, over its active items, and over clusters of those.

#include "sub_group.h"
#include "operations.h"

HELPER int lane_before(void) { return own_lane() - 1; }
HELPER int lane_before(uint members) { return highest_lane(members & lanes_below(own_lane())); }

HELPER uint active_in_cluster(uint size) {
    return active_lanes() & first_lanes(size) << (own_lane() & -size);
}

// Only items that take part are ever read. Each knows the one before it, or -1, and doubles its reach
// at each step by taking over that one's link. Where all are active, the links fold to constants.
#define SCAN(T, name, identity)                                                                    \
    SHARED T scan_##name(T x, int before, uint most) {                                             \
        for (uint reach = 1; reach < LANES && reach < most; reach *= 2) {                          \
            T earlier = from_lane(x, before);                                                      \
            int further = from_lane(before, before);                                               \
            x = before < 0 ? x : combine_##name(earlier, x);                                       \
            before = before < 0 ? before : further;                                                \
        }                                                                                          \
        return x;                                                                                  \
    }                                                                                              \
    HELPER T exclusive_##name(T x, int before) {                                                   \
        T earlier = from_lane(scan_##name(x, before, LANES), before);                              \
        return before < 0 ? identity : earlier;                                                    \
    }                                                                                              \
    HELPER T reduce_##name(T x, uint members, uint most) {                                         \
        return from_lane(scan_##name(x, lane_before(members), most), highest_lane(members));       \
    }

#define UNIFORM(prefix, T, name)                                                                   \
    BUILTIN T prefix##_scan_inclusive_##name(T x) { return scan_##name(x, lane_before(), LANES); } \
    BUILTIN T prefix##_scan_exclusive_##name(T x) { return exclusive_##name(x, lane_before()); }   \
    BUILTIN T prefix##_reduce_##name(T x) {                                                        \
        return from_lane(scan_##name(x, lane_before(), LANES), filled_lanes() - 1);                \
    }

#define NON_UNIFORM(T, name)                                                                       \
    BUILTIN T sub_group_non_uniform_scan_inclusive_##name(T x) {                                   \
        return scan_##name(x, lane_before(active_lanes()), LANES);                                 \
    }                                                                                              \
    BUILTIN T sub_group_non_uniform_scan_exclusive_##name(T x) {                                   \
        return exclusive_##name(x, lane_before(active_lanes()));                                   \
    }                                                                                              \
    BUILTIN T sub_group_non_uniform_reduce_##name(T x) {                                           \
        return reduce_##name(x, active_lanes(), LANES);                                            \
    }                                                                                              \
    BUILTIN T sub_group_clustered_reduce_##name(T x, uint size) {                                  \
        return reduce_##name(x, active_in_cluster(size), size);                                    \
    }

#define COLLECTIVES(T, name, identity)                                                             \
    SCAN(T, name, identity) UNIFORM(sub_group, T, name) NON_UNIFORM(T, name)
EACH_INTEGER(EACH_INTEGER_OPERATION, COLLECTIVES)
EACH_REAL(EACH_REAL_OPERATION, COLLECTIVES)
EACH_REAL_OPERATION(half, COLLECTIVES)

#define LOGICAL(name)                                                                              \
    BUILTIN int sub_group_non_uniform_scan_inclusive_logical_##name(int x) {                       \
        return sub_group_non_uniform_scan_inclusive_##name(x != 0);                                \
    }                                                                                              \
    BUILTIN int sub_group_non_uniform_scan_exclusive_logical_##name(int x) {                       \
        return sub_group_non_uniform_scan_exclusive_##name(x != 0) & 1;                            \
    }                                                                                              \
    BUILTIN int sub_group_non_uniform_reduce_logical_##name(int x) {                               \
        return sub_group_non_uniform_reduce_##name(x != 0);                                        \
    }                                                                                              \
    BUILTIN int sub_group_clustered_reduce_logical_##name(int x, uint size) {                      \
        return sub_group_clustered_reduce_##name(x != 0, size);                                    \
    }
LOGICAL(and)
LOGICAL(or)
LOGICAL(xor)

#define INTEL(T)                                                                                   \
    UNIFORM(intel_sub_group, T, add) UNIFORM(intel_sub_group, T, min)                              \
    UNIFORM(intel_sub_group, T, max)
INTEL(char)
INTEL(uchar)
INTEL(short)
INTEL(ushort)
