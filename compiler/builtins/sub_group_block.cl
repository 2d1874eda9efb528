// Intel's block reads and writes. An item's elements are a whole sub-group's width apart in a buffer,
// and one row apart in an image, so each is one vector access.

#include "image.h"
#include "sub_group.h"

HELPER int row_bytes(Image image) { return image->size[0] * (int)image->pitch[0]; }

HELPER global uchar *row_address(Image image, int y) {
    return (global uchar *)image->address + y * image->pitch[1];
}

// Beyond its ends, a row repeats its first or last pixel.
COLD(ulong, read_past_edge, global uchar *row, int length, int pixel, int x, int bytes) {
    ulong value = 0;
    _Pragma("nounroll") for (long at = (long)x + bytes - 1; at >= x; at--) {
        int within = at & (pixel - 1);
        value = value << 8 | row[at < 0 ? within : at >= length ? length - pixel + within : at];
    }
    return value;
}

COLD(void, write_past_edge, global uchar *row, int length, int x, int bytes, ulong value) {
    _Pragma("nounroll") for (long at = x; at < (long)x + bytes; at++, value >>= 8)
        if (at >= 0 && at < length)
            row[at] = value;
}

// `x` counts bytes, from the block's left side.
#define ELEMENTS(T)                                                                                \
    typedef T __attribute__((aligned(1))) unaligned_##T;                                           \
    HELPER T read_##T(Image image, int x, int y) {                                                 \
        global uchar *row = row_address(image, clamp(y, 0, image->size[1] - 1));                   \
        int at = x + own_lane() * (uint)sizeof(T), length = row_bytes(image);                      \
        if (RARELY(at < 0 | at > length - (int)sizeof(T)))                                         \
            return read_past_edge(row, length, image->pitch[0], at, sizeof(T));                    \
        return *(global unaligned_##T *)(row + at);                                                \
    }                                                                                              \
    HELPER void write_##T(Image image, int x, int y, T value) {                                    \
        if ((uint)y >= (uint)image->size[1])                                                       \
            return;                                                                                \
        global uchar *row = row_address(image, y);                                                 \
        int at = x + own_lane() * (uint)sizeof(T), length = row_bytes(image);                      \
        if (RARELY(at < 0 | at > length - (int)sizeof(T)))                                         \
            write_past_edge(row, length, at, sizeof(T), value);                                    \
        else                                                                                       \
            *(global unaligned_##T *)(row + at) = value;                                           \
    }
ELEMENTS(uchar)
ELEMENTS(ushort)
ELEMENTS(uint)
ELEMENTS(ulong)

// `V` has `n` elements of type `T`.
#define BLOCK(suffix, T, V, n)                                                                     \
    BUILTIN V intel_sub_group_block_read##suffix(const T *block) {                                 \
        V data;                                                                                    \
        EACH_ELEMENT(i, n) ((T *)&data)[i] = (block + i * most_lanes())[own_lane()];               \
        return data;                                                                               \
    }                                                                                              \
    BUILTIN void intel_sub_group_block_write##suffix(T *block, V data) {                           \
        EACH_ELEMENT(i, n) (block + i * most_lanes())[own_lane()] = ((T *)&data)[i];               \
    }                                                                                              \
    BUILTIN V intel_sub_group_block_read##suffix(read_only image2d_t image, int2 at) {             \
        V data;                                                                                    \
        EACH_ELEMENT(i, n) ((T *)&data)[i] = read_##T(descriptor(image), at.x, at.y + i);          \
        return data;                                                                               \
    }                                                                                              \
    BUILTIN void intel_sub_group_block_write##suffix(write_only image2d_t to, int2 at, V data) {   \
        EACH_ELEMENT(i, n) write_##T(descriptor(to), at.x, at.y + i, ((T *)&data)[i]);             \
    }

#define BLOCKS(suffix, T)                                                                          \
    BLOCK(suffix, T, T, 1) BLOCK(suffix##2, T, T##2, 2) BLOCK(suffix##4, T, T##4, 4)               \
    BLOCK(suffix##8, T, T##8, 8) BLOCK(suffix##16, T, T##16, 16)
BLOCKS(, uint)
BLOCKS(_uc, uchar)
BLOCKS(_us, ushort)
BLOCKS(_ui, uint)
BLOCKS(_ul, ulong)
