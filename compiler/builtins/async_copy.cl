// Copies between global and local memory, for the element type `TYPE`.
//
// A group runs on one thread, so one item does the whole copy. That is the last item: every other
// one has reached the copy by then.

#include "library.h"

HELPER bool is_last_item(void) { return place_in_group() == items_in_group() - 1; }

#define COPIES(T, to, from, to_stride, from_stride)                                                \
    BUILTIN event_t async_work_group_copy(to T *target, const from T *source, size_t count,        \
                                          event_t event) {                                         \
        if (is_last_item())                                                                        \
            __builtin_memcpy(target, source, count * sizeof(T));                                   \
        return event;                                                                              \
    }                                                                                              \
    BUILTIN event_t async_work_group_strided_copy(to T *target, const from T *source,              \
                                                  size_t count, size_t stride, event_t event) {    \
        if (is_last_item())                                                                        \
            for (size_t i = 0; i < count; i++)                                                     \
                target[i * to_stride] = source[i * from_stride];                                   \
        return event;                                                                              \
    }

#define FOR_WIDTH(T, N, ...)                                                                       \
    COPIES(JOIN(T, N), local, global, 1, stride)                                                   \
    COPIES(JOIN(T, N), global, local, stride, 1)                                                   \
    BUILTIN void prefetch(const global JOIN(T, N) * p, size_t count) {}
FOR_WIDTH(TYPE, )
EACH_WIDTH(TYPE, FOR_WIDTH)
