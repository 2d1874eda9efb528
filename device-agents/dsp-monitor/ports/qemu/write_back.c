// For tests: a write-back cache that is not coherent. The core's writes reach memory only at cache operations, and it
// goes on seeing what it first read until then.
//
// The real memory is moved to another address, and private pages that may not be touched take its place. A fault fills
// one of those, and keeps a clean copy of it. A line is dirty where the two differ.

#include "qemu.h"
#include <resource_table.h>

enum { LINE_WORDS = 8, PAGE_WORDS = PAGE_BYTES / 4, CAPACITY = 16384, MOST_SPANS = 64 };
enum { PRIVATE_ANONYMOUS = 0x22, MAP_FIXED = 0x10, MREMAP_FIXED = 3, FIRST_ERROR = -4095 };

static struct span {
    uint32_t start, size, memory;
} spans[MOST_SPANS];
static uint32_t span_count;

// Each page has its clean copy at the same index.
static struct page {
    volatile uint32_t *cached, *memory;
} pages[CAPACITY];
static uint32_t (*clean)[PAGE_WORDS];
static uint32_t page_count;

static uint32_t checked(uint32_t result) {
    if (result >= (uint32_t)FIRST_ERROR)
        qemu_halt();
    return result;
}

static uint32_t reserve(uint32_t start, uint32_t size, uint32_t access) {
    return checked(qemu_system_call(MMAP, start, size, access, PRIVATE_ANONYMOUS | (start ? MAP_FIXED : 0), -1U, 0));
}

static const struct span *span_of(uint32_t address) {
    for (const struct span *span = spans; span < spans + span_count; span++)
        if (address - span->start < span->size)
            return span;
    return NULL;
}

static void put_behind_cache(uint32_t start, uint32_t size) {
    if (span_of(start))
        return;
    if (span_count == MOST_SPANS)
        qemu_halt();
    if (!clean)
        clean = (void *)reserve(0, CAPACITY * PAGE_BYTES, FERRICL_READ | FERRICL_WRITE);
    uint32_t memory = checked(qemu_system_call(MREMAP, start, size, size, MREMAP_FIXED, reserve(0, size, 0), 0));
    reserve(start, size, 0);
    spans[span_count++] = (struct span){start, size, memory};
}

static void write_back(uint32_t index, uint32_t line) {
    uint32_t changes = 0;
    for (uint32_t word = line; word < line + LINE_WORDS; word++)
        changes |= pages[index].cached[word] ^ clean[index][word];
    for (uint32_t word = line; changes && word < line + LINE_WORDS; word++)
        pages[index].memory[word] = clean[index][word] = pages[index].cached[word];
}

static void read_in(uint32_t index, uint32_t line) {
    for (uint32_t word = line; word < line + LINE_WORDS; word++)
        pages[index].cached[word] = clean[index][word] = pages[index].memory[word];
}

// This may be running on the stack of loaded code, whose pages must stay. Nothing but the core writes to those.
static void flush_all(void) {
    for (uint32_t index = page_count; index-- > 0;) {
        uint32_t address = (uintptr_t)pages[index].cached;
        for (uint32_t line = 0; line < PAGE_WORDS; line += LINE_WORDS)
            write_back(index, line);
        if (address - qemu_setup->stack < qemu_setup->stack_size)
            continue;
        protect(address, PAGE_BYTES, 0);
        pages[index] = pages[--page_count];
        for (uint32_t word = 0; index < page_count && word < PAGE_WORDS; word++)
            clean[index][word] = clean[page_count][word];
    }
}

// The vrings and their buffers are in no section of the map, so they go behind the cache when they are first flushed.
static void flush_range(uint32_t start, uint32_t size) {
    for (uint32_t line = start & -(4 * LINE_WORDS); line < start + size; line += 4 * LINE_WORDS) {
        put_behind_cache(line & -PAGE_BYTES, PAGE_BYTES);
        for (uint32_t index = 0; index < page_count; index++) {
            if ((uintptr_t)pages[index].cached == (line & -PAGE_BYTES)) {
                write_back(index, line % PAGE_BYTES / 4);
                read_in(index, line % PAGE_BYTES / 4);
            }
        }
    }
}

// A fault must not change the list of pages while it is being walked, so the stack that the walk needs is filled first.
static __attribute__((noinline)) void touch_stack(void) {
    volatile char below[512];
    below[0] = 0;
    (void)below[0];
}

// Dropping a page also drops its code. The resource table shares a page with this file's variables, and stays uncached.
void ferricl_port_cache(enum ferricl_cache_operation operation, const volatile void *start, size_t size) {
    touch_stack();
    __sync_synchronize();
    if (operation == FERRICL_FLUSH_ALL)
        flush_all();
    else if (operation == FERRICL_FLUSH_RANGE && start != &ferricl_resource_table)
        flush_range((uintptr_t)start, size);
    __sync_synchronize();
}

void qemu_start_cache(void) {
    for (uint32_t index = 0; index < qemu_setup->section_count; index++)
        put_behind_cache(qemu_setup->sections[index].base, qemu_setup->sections[index].length);
}

int qemu_fill_cache(uint32_t address) {
    const struct span *span = span_of(address);
    if (!span || (qemu_setup && address - qemu_setup->stack < qemu_setup->guard_size))
        return 0;
    if (page_count == CAPACITY)
        flush_all();
    address &= -PAGE_BYTES;
    protect(address, PAGE_BYTES, ANY_ACCESS);
    pages[page_count] = (struct page){(uint32_t *)address, (uint32_t *)(span->memory + address - span->start)};
    for (uint32_t line = 0; line < PAGE_WORDS; line += LINE_WORDS)
        read_in(page_count, line);
    page_count++;
    return 1;
}
