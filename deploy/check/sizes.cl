// Takes every kind of argument whose size or layout could differ between a client and a device.
typedef struct {
    char small;
    ulong large;
    float3 vector;
    short last;
} Mixed;

kernel void sizes(global ulong *out, char small, ulong large, Mixed mixed, double real, long2 pair, local ulong *shared,
                  global const int *absent) {
    shared[get_local_id(0)] = get_global_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_global_id(0) != get_global_offset(0)) return;
    const ulong seen[] = {
        sizeof(size_t), small,  large,  mixed.small, mixed.large,       mixed.vector.z,
        mixed.last,     real,   pair.y, !absent,     get_global_size(0), shared[get_local_size(0) - 1],
    };
    for (int i = 0; i < sizeof seen / sizeof *seen; i++) out[i] = seen[i];
    printf("the kernel has %lu\n", large);
}
