// An image's descriptor, as `ferricl_abi::image::Descriptor` lays it out.

#include "library.h"

enum { UNORM, SNORM, INTEGER, HALF_FLOAT, FLOAT, SRGB };

typedef struct {
    ulong address;
    ulong pitch[3];
    int size[3];
    uint channel_order, channel_type;
    uint encoding;
    uint channel_bytes, channel_count;
    // The largest value of a channel, as an integer.
    uint channel_max;
    // For red, green, blue and alpha: which channel holds it, or -1.
    int channel_of[4];
    // For each channel: which of red, green, blue and alpha it holds.
    uint component_of[4];
} Descriptor;

typedef constant Descriptor *Image;

#define DESCRIPTOR(T)                                                                              \
    __attribute__((const, overloadable)) Image descriptor(T) __asm__("__ferricl_image_descriptor");
#define DESCRIPTORS(access)                                                                        \
    DESCRIPTOR(access image1d_t) DESCRIPTOR(access image1d_buffer_t)                               \
    DESCRIPTOR(access image1d_array_t) DESCRIPTOR(access image2d_t)                                \
    DESCRIPTOR(access image2d_array_t) DESCRIPTOR(access image3d_t)                                \
    DESCRIPTOR(access image2d_depth_t) DESCRIPTOR(access image2d_array_depth_t)
DESCRIPTORS(read_only)
DESCRIPTORS(write_only)

// Whether the code is being made for this image's format. The image then spans less than 2 GiB.
__attribute__((const)) bool __ferricl_is_format_known(Image);
// A constant descriptor that holds the format if so, and otherwise the image's own.
__attribute__((const)) Image __ferricl_format_of(Image);
#define format_of __ferricl_format_of

// A pixel's channels as one value, aligned as a single channel is.
#define PIXEL_TYPES(T)                                                                             \
    typedef T T##_1;                                                                               \
    typedef T##2 __attribute__((aligned(sizeof(T)))) T##_2;                                        \
    typedef T##4 __attribute__((aligned(sizeof(T)))) T##_4;
PIXEL_TYPES(uchar)
PIXEL_TYPES(ushort)
PIXEL_TYPES(uint)
#define FOR_PIXEL_TYPE(format, F)                                                                  \
    if (format->channel_bytes == 1) FOR_CHANNELS(format, F, uchar)                                 \
    else if (format->channel_bytes == 2) FOR_CHANNELS(format, F, ushort)                           \
    else FOR_CHANNELS(format, F, uint)
#define FOR_CHANNELS(format, F, T)                                                                 \
    {                                                                                              \
        if (format->channel_count == 1) F(T, 1, x, (T), (uint));                                   \
        else if (format->channel_count == 2) F(T, 2, xy, convert_##T##2, convert_uint2);           \
        else F(T, 4, xyzw, convert_##T##4, convert_uint4);                                         \
    }

// Coordinates with zeros in the dimensions that they lack.
#define WIDEN(T)                                                                                   \
    HELPER T##3 widen(T at) { return (T##3)(at, 0, 0); }                                           \
    HELPER T##3 widen(T##2 at) { return (T##3)(at, 0); }                                           \
    HELPER T##3 widen(T##4 at) { return at.xyz; }
WIDEN(int)
WIDEN(float)

// `axes` counts an array's layers as a dimension.
HELPER bool is_inside(Image image, int3 at, int axes) {
    bool inside = true;
    EACH_ELEMENT(axis, 3) inside &= axis >= axes | (uint)at[axis] < (uint)image->size[axis];
    return inside;
}

HELPER global uchar *pixel_address(Image image, int3 at, int axes) {
    if (__ferricl_is_format_known(image)) {
        Image format = format_of(image);
        int offset = 0;
        EACH_ELEMENT(axis, 3) offset += axis > 0 && axis < axes ? at[axis] * (int)image->pitch[axis] : 0;
        return (global uchar *)image->address + (offset + at.x * (int)(format->channel_bytes * format->channel_count));
    }
    // Pixels and rows are less than 4 GiB apart, and SIMD units multiply 32-bit numbers best.
    ulong offset = axes == 3 ? (uint)at.z * image->pitch[2] : 0;
    EACH_ELEMENT(axis, 2) offset += axis < axes ? (ulong)(uint)at[axis] * (uint)image->pitch[axis] : 0;
    return (global uchar *)image->address + offset;
}
