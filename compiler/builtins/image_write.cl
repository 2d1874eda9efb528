// Writing to images. A write outside the image does nothing.

#include "image.h"

HELPER uint component(uint4 color, uint index) {
    return index == 0 ? color.x : index == 1 ? color.y : index == 2 ? color.z : color.w;
}

#define STORE(T, N, lanes, to_channels, to_words) *(global T##_##N *)pixel = to_channels(channels.lanes)

HELPER void store(Image image, int3 at, int axes, uint4 color) {
    if (!is_inside(image, at, axes))
        return;
    global uchar *pixel = pixel_address(image, at, axes);
    if (__ferricl_is_format_known(image)) {
        Image format = format_of(image);
        uint4 channels;
        EACH_ELEMENT(channel, 4) channels[channel] = component(color, format->component_of[channel]);
        FOR_PIXEL_TYPE(format, STORE)
        return;
    }
    _Pragma("nounroll") for (uint channel = 0; channel < image->channel_count; channel++) {
        uint bits = component(color, image->component_of[channel]);
        if (image->channel_bytes == 4)
            ((global uint *)pixel)[channel] = bits;
        else if (image->channel_bytes == 2)
            ((global ushort *)pixel)[channel] = bits;
        else
            pixel[channel] = bits;
    }
}

// Within a hundredth of an 8-bit step. The polynomial gives c^(1 / 2.4) from c's fourth root.
HELPER float3 to_srgb(float3 c) {
    float3 s = __builtin_elementwise_sqrt(__builtin_elementwise_sqrt(c > 1 ? 1 : c)) - 1;
    float3 slope = (-0x1.34612p-4f * s - 0x1.1b39dep-4f) * s - 0x1.bfab1cp-4f;
    slope = (slope * s + 0x1.17034cp-1f) * s + 0x1.aa7788p0f;
    return c > 0.0031308f ? slope * s * 1.055f + 1 : c * 12.92f;
}

HELPER uint4 encode(Image format, float4 color) {
    if (format->encoding == FLOAT)
        return as_uint4(color);
    if (format->encoding == HALF_FLOAT) {
        ushort4 halves;
        vstore_half4(color, 0, (half *)&halves);
        return __builtin_convertvector(halves, uint4);
    }
    if (RARELY(format->encoding == SRGB))
        color.xyz = to_srgb(color.xyz);
    int high = format->channel_max, low = format->encoding == SNORM ? ~high : 0;
    return as_uint4(clamp(convert_int4_sat_rte(color * high), low, high));
}

HELPER uint4 encode(Image format, half4 color) {
    return encode(format, __builtin_convertvector(color, float4));
}

HELPER uint4 encode(Image format, float depth) { return encode(format, (float4)depth); }

HELPER uint4 encode(Image format, int4 color) {
    return as_uint4(clamp(color, (int)~format->channel_max, (int)format->channel_max));
}

HELPER uint4 encode(Image format, uint4 color) { return min(color, format->channel_max); }

#define WRITE(name, Color, T, Coordinates, axes)                                                   \
    BUILTIN void name(write_only T handle, Coordinates at, Color color) {                          \
        Image image = descriptor(handle);                                                          \
        store(image, widen(at), axes, encode(format_of(image), color));                            \
    }
// For SPIR-V, whose integers have no sign: the image's format decides.
#define WRITE_INTEGERS(T, Coordinates, axes)                                                       \
    BUILTIN void write_image_integers(write_only T handle, Coordinates at, int4 color) {           \
        Image image = descriptor(handle);                                                          \
        Image format = format_of(image);                                                           \
        bool is_signed = format->channel_type <= CLK_SIGNED_INT32;                                 \
        uint4 bits = is_signed ? encode(format, color) : encode(format, as_uint4(color));          \
        store(image, widen(at), axes, bits);                                                       \
    }
#define WRITES(...)                                                                                \
    WRITE(write_imagef, float4, __VA_ARGS__)                                                       \
    WRITE(write_imageh, half4, __VA_ARGS__)                                                        \
    WRITE(write_imagei, int4, __VA_ARGS__)                                                         \
    WRITE(write_imageui, uint4, __VA_ARGS__)                                                       \
    WRITE_INTEGERS(__VA_ARGS__)
WRITES(image1d_t, int, 1)
WRITES(image1d_buffer_t, int, 1)
WRITES(image1d_array_t, int2, 2)
WRITES(image2d_t, int2, 2)
WRITES(image2d_array_t, int4, 3)
WRITES(image3d_t, int4, 3)
WRITE(write_imagef, float, image2d_depth_t, int2, 2)
WRITE(write_imagef, float, image2d_array_depth_t, int4, 3)
