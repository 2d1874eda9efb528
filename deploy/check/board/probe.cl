// Kernels for probe.c.

void *malloc(size_t);

kernel void count(global uint *out) { *out += 1; }

kernel void fault(global uint *out) { *(volatile global uint *)(size_t)(64 + *out) = 1; }

kernel void hang(global uint *out) {
    printf("hanging\n");
    for (;;)
        __mfence();
}

// It is computed, so that no program holds it.
uint secret(volatile global uint *zero) { return 0x5ec4e700 + zero[1] + 0x77; }

// In a buffer, in local memory, on the stack and on the heap.
kernel void leave_secret(global uint *out) {
    volatile local uint in_local[64];
    volatile uint on_stack[64], *on_heap = malloc(256);
    for (int index = 0; index < 64; index++)
        out[2 + index] = in_local[index] = on_stack[index] = on_heap[index] = secret(out);
}

// Counts it at the start of the heap, local memory and the buffers, as two-cores.toml places them.
kernel void find_secret(global uint *out) {
    const uint starts[] = {0x82000000, 0x8E200000, 0x90000000};
    uint found = 0, wanted = secret(out);
    for (int section = 0; section < 3; section++)
        for (uint at = starts[section]; at < starts[section] + 0x100000; at += 4)
            found += *(volatile global uint *)at == wanted;
    *out = found;
}
