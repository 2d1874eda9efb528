// Work-item functions, barriers, fences and address spaces.

#include "library.h"

#define BY_DIMENSION(function, name, beyond)                                                       \
    BUILTIN size_t function(uint dimension) {                                                      \
        return dimension == 0   ? __ferricl_##name##_x()                                           \
               : dimension == 1 ? __ferricl_##name##_y()                                           \
               : dimension == 2 ? __ferricl_##name##_z()                                           \
                                : beyond;                                                          \
    }
BY_DIMENSION(get_global_id, global_id, 0)
BY_DIMENSION(get_local_id, local_id, 0)
BY_DIMENSION(get_group_id, group_id, 0)
BY_DIMENSION(get_global_offset, global_offset, 0)
BY_DIMENSION(get_global_size, global_size, 1)
BY_DIMENSION(get_local_size, local_size, 1)
BY_DIMENSION(get_enqueued_local_size, enqueued_local_size, 1)
BY_DIMENSION(get_num_groups, group_count, 1)

BUILTIN uint get_work_dim(void) { return __ferricl_work_dim(); }

BUILTIN size_t get_local_linear_id(void) { return place_in_group(); }

BUILTIN size_t get_global_linear_id(void) {
    ulong x = __ferricl_global_id_x() - __ferricl_global_offset_x();
    ulong y = __ferricl_global_id_y() - __ferricl_global_offset_y();
    ulong z = __ferricl_global_id_z() - __ferricl_global_offset_z();
    return (z * __ferricl_global_size_y() + y) * __ferricl_global_size_x() + x;
}

// A group runs on one thread, so only what other groups can see needs the processor's fence.
BUILTIN void mem_fence(cl_mem_fence_flags flags) {
    if (flags & CLK_GLOBAL_MEM_FENCE)
        __atomic_thread_fence(__ATOMIC_ACQ_REL);
    else
        __atomic_signal_fence(__ATOMIC_ACQ_REL);
}
BUILTIN void read_mem_fence(cl_mem_fence_flags flags) { mem_fence(flags); }
BUILTIN void write_mem_fence(cl_mem_fence_flags flags) { mem_fence(flags); }

HELPER bool spans_groups(memory_scope scope) {
    return scope == memory_scope_device || scope == memory_scope_all_devices;
}

BUILTIN void atomic_work_item_fence(cl_mem_fence_flags flags, memory_order order,
                                    memory_scope scope) {
    if (order == memory_order_seq_cst && spans_groups(scope))
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
    else if (order != memory_order_relaxed)
        __atomic_thread_fence(__ATOMIC_ACQ_REL);
}

BUILTIN void barrier(cl_mem_fence_flags flags) { __ferricl_barrier(); }
BUILTIN void work_group_barrier(cl_mem_fence_flags flags) { __ferricl_barrier(); }
BUILTIN void work_group_barrier(cl_mem_fence_flags flags, memory_scope scope) {
    if (spans_groups(scope))
        mem_fence(flags);
    __ferricl_barrier();
}

// Clang turns `to_local` and its kin into calls of these.
local void *__to_local(void *p) { return __ferricl_is_local(p) ? (local void *)p : 0; }
private void *__to_private(void *p) { return __ferricl_is_private(p) ? (private void *)p : 0; }
global void *__to_global(void *p) {
    return __ferricl_is_local(p) || __ferricl_is_private(p) ? 0 : (global void *)p;
}

BUILTIN cl_mem_fence_flags get_fence(const void *p) {
    return __ferricl_is_local(p) ? CLK_LOCAL_MEM_FENCE : CLK_GLOBAL_MEM_FENCE;
}

BUILTIN void wait_group_events(int count, event_t *events) { __ferricl_barrier(); }
