#include <stdint.h>
#include <string.h>

typedef uint64_t __attribute__((may_alias)) word;

void *memmove(void *target, const void *source, size_t size) {
    unsigned char *to = target;
    const unsigned char *from = source;
    if ((uintptr_t)to - (uintptr_t)from < size) {
        while (size--)
            to[size] = from[size];
        return target;
    }
    if (((uintptr_t)to | (uintptr_t)from) % sizeof(word) == 0)
        for (; size >= sizeof(word); size -= sizeof(word), to += sizeof(word), from += sizeof(word))
            *(word *)to = *(const word *)from;
    while (size--)
        *to++ = *from++;
    return target;
}

void *memcpy(void *restrict, const void *restrict, size_t) __attribute__((alias("memmove")));
#ifdef __hexagon__
void *__hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void *, const void *, size_t) __attribute__((alias("memmove")));
#endif

void *memset(void *target, int byte, size_t size) {
    unsigned char *to = target;
    if ((uintptr_t)to % sizeof(word) == 0)
        for (; size >= sizeof(word); size -= sizeof(word), to += sizeof(word))
            *(word *)to = (unsigned char)byte * 0x0101010101010101ULL;
    while (size--)
        *to++ = (unsigned char)byte;
    return target;
}

int memcmp(const void *left, const void *right, size_t size) {
    for (const unsigned char *a = left, *b = right; size > 0; size--, a++, b++)
        if (*a != *b)
            return *a - *b;
    return 0;
}

int bcmp(const void *, const void *, size_t) __attribute__((alias("memcmp")));

size_t strlen(const char *text) {
    size_t length = 0;
    while (text[length])
        length++;
    return length;
}

char *strcpy(char *restrict target, const char *restrict source) { return memcpy(target, source, strlen(source) + 1); }

char *strncpy(char *restrict target, const char *restrict source, size_t size) {
    for (size_t index = 0; index < size; index++)
        target[index] = *source ? *source++ : 0;
    return target;
}

int strncmp(const char *left, const char *right, size_t size) {
    for (; size > 0 && (*left || *right); size--, left++, right++)
        if (*left != *right)
            return (unsigned char)*left - (unsigned char)*right;
    return 0;
}

int strcmp(const char *left, const char *right) { return strncmp(left, right, SIZE_MAX); }
