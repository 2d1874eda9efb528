// First-fit heaps. Free neighbours are joined as a search passes them.

#include "runtime.h"
#include <dsp_c.h>
#include <string.h>

// It lies just before the bytes that it describes. The last block of a heap is empty, and marked as used.
struct block {
    uint32_t size;
    uint32_t used;
};

static struct block *after(struct block *block) { return (struct block *)((char *)(block + 1) + block->size); }

static uintptr_t round_up(uintptr_t number, uintptr_t multiple) { return (number + multiple - 1) & ~(multiple - 1); }

static struct block *lay_out(void *start, size_t size) {
    uintptr_t first = round_up((uintptr_t)start, sizeof(struct block)), end = ((uintptr_t)start + size) & -8U;
    if (end < first + 3 * sizeof(struct block))
        return NULL;
    struct block *block = (struct block *)first;
    *block = (struct block){end - first - 2 * sizeof *block, false};
    *after(block) = (struct block){0, true};
    return block;
}

// Cuts a block down to `size`, and returns the free one that follows it. There must be room for that.
static struct block *split(struct block *block, size_t size) {
    uint32_t rest = block->size - size - sizeof *block;
    block->size = size;
    *after(block) = (struct block){rest, false};
    return after(block);
}

static void *search(struct block *block, size_t alignment, size_t size) {
    for (; block->size > 0 || !block->used; block = after(block)) {
        if (block->used)
            continue;
        while (!after(block)->used)
            block->size += sizeof *block + after(block)->size;
        size_t skipped = round_up((uintptr_t)(block + 1), alignment) - (uintptr_t)(block + 1);
        if (block->size < skipped || block->size - skipped < size)
            continue;
        if (skipped > 0)
            block = split(block, skipped - sizeof *block);
        if (block->size > size)
            split(block, size);
        block->used = true;
        return block + 1;
    }
    return NULL;
}

static void *allocate(struct heap *heap, size_t alignment, size_t size) {
    if (size == 0 || size > INT32_MAX || alignment & (alignment - 1))
        return NULL;
    lock(heap);
    if (!heap->first && heap == &heaps()->system)
        heap->first = lay_out((void *)setup()->heap, setup()->heap_size);
    void *bytes = heap->first ? search(heap->first, alignment < 8 ? 8 : alignment, round_up(size, 8)) : NULL;
    unlock(heap);
    return bytes;
}

static void release(struct heap *heap, void *bytes) {
    if (!bytes)
        return;
    lock(heap);
    ((struct block *)bytes - 1)->used = false;
    unlock(heap);
}

static void *allocate_zeros(struct heap *heap, size_t count, size_t each) {
    size_t size;
    void *bytes = __builtin_mul_overflow(count, each, &size) ? NULL : allocate(heap, 0, size);
    return bytes ? memset(bytes, 0, size) : NULL;
}

static void *resize(struct heap *heap, void *old, size_t size) {
    void *new = allocate(heap, 0, size);
    if (old && new) {
        size_t had = ((struct block *)old - 1)->size;
        memcpy(new, old, had < size ? had : size);
    }
    if (new || size == 0)
        release(heap, old);
    return new;
}

#define FUNCTIONS(heap, prefix, suffix)                                                            \
    void *prefix##malloc##suffix(size_t size) { return allocate(heap, 0, size); }                  \
    void *prefix##memalign##suffix(size_t to, size_t size) { return allocate(heap, to, size); }    \
    void *prefix##calloc##suffix(size_t n, size_t size) { return allocate_zeros(heap, n, size); }  \
    void *prefix##realloc##suffix(void *block, size_t size) { return resize(heap, block, size); }  \
    void prefix##free##suffix(void *block) { release(heap, block); }
FUNCTIONS(&heaps()->system, , )
FUNCTIONS(&heaps()->ddr, __, _ddr)
FUNCTIONS(&heaps()->msmc, __, _msmc)

void __heap_init_ddr(void *start, size_t size) { heaps()->ddr.first = lay_out(start, size); }

void __heap_init_msmc(void *start, size_t size) { heaps()->msmc.first = lay_out(start, size); }

void __heap_init_l2(void *start, size_t size) { this_core()->l2_heap.first = lay_out(start, size); }

void *__malloc_l2(size_t size) { return allocate(&this_core()->l2_heap, 0, size); }
