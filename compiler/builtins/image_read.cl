// Reading images of the shape `SHAPE`. Whatever the sampler, no read leaves the image's memory.

#include "image.h"

#define IMAGE JOIN(SHAPE, _t)

// A shape's dimensions, and whether layers follow them.
#define LAYOUT_image1d 1, 0
#define LAYOUT_image1d_buffer 1, 0
#define LAYOUT_image1d_array 1, 1
#define LAYOUT_image2d 2, 0
#define LAYOUT_image2d_array 2, 1
#define LAYOUT_image3d 3, 0
#define LAYOUT_image2d_depth 2, 0
#define LAYOUT_image2d_array_depth 2, 1
#define IS_DEPTH_image2d_depth 1
#define IS_DEPTH_image2d_array_depth 1
#define APPLY(F, arguments) F(arguments)
#define FIRST(dimensions, layered) dimensions
#define SUM(dimensions, layered) (dimensions + layered)
#define DIMENSIONS APPLY(FIRST, JOIN(LAYOUT_, SHAPE))
#define AXES APPLY(SUM, JOIN(LAYOUT_, SHAPE))

#if AXES == 1
#define COORDINATES(T) T
#elif AXES == 2
#define COORDINATES(T) T##2
#else
#define COORDINATES(T) T##4
#endif

__attribute__((const)) uint __ferricl_sampler_bits(sampler_t);

#define ADDRESSING(sampler) (sampler & 14)

#define LOAD(T, N, lanes, to_channels, to_words) channels.lanes = to_words(*(global T##_##N *)pixel)

// The channels that hold red, green, blue and alpha, each in the top bits of a word. `checks` is false where `at` is sure
// to lie inside.
HELPER uint4 fetch(Image image, int3 at, bool checks) {
    bool inside = !checks | is_inside(image, at, AXES);
    EACH_ELEMENT(axis, AXES) at[axis] = checks ? __builtin_elementwise_min((uint)at[axis], (uint)image->size[axis] - 1) : at[axis];
    global uchar *pixel = pixel_address(image, at, AXES);
    Image format = format_of(image);
    uint4 words;
    if (__ferricl_is_format_known(image)) {
        uint4 channels = 0;
        FOR_PIXEL_TYPE(format, LOAD)
        EACH_ELEMENT(i, 4) words[i] = channels[format->channel_of[i] & 3] << 8 * (4 - format->channel_bytes);
    } else {
        // A pixel is whole aligned words or lies within one, so loading words suits every format.
        EACH_ELEMENT(i, 4) {
            uint offset = __builtin_elementwise_max(image->channel_of[i], 0) * image->channel_bytes;
            uint word = ((global uint *)((ulong)pixel & ~3UL))[offset / 4] >> 8 * ((ulong)pixel & 3);
            words[i] = word << 8 * (4 - image->channel_bytes - offset % 4);
        }
    }
    EACH_ELEMENT(i, 4) words[i] &= -inside & ~(format->channel_of[i] >> 31);
    return words;
}

HELPER int unused_bits(Image format) { return 32 - 8 * format->channel_bytes; }

// Where the format has no alpha it is one, in the border too.
#define WITH_ALPHA(color) (color.w = format_of(image)->channel_of[3] < 0 ? 1 : color.w, color)

HELPER uint4 pixel_ui(Image image, int3 at, bool checks) {
    uint4 color = fetch(image, at, checks) >> unused_bits(format_of(image));
    return WITH_ALPHA(color);
}

HELPER int4 pixel_i(Image image, int3 at, bool checks) {
    int4 color = as_int4(fetch(image, at, checks)) >> unused_bits(format_of(image));
    return WITH_ALPHA(color);
}

// Within two parts in a million. The curve is t^2.4, and the polynomial gives t^0.4 from t's root.
HELPER float3 from_srgb(float3 c) {
    float3 t = c * (1 / 1.055f) + (1 - 1 / 1.055f), s = __builtin_elementwise_sqrt(t) - 1;
    float3 slope = ((0x1.26cacap-3f * s + 0x1.f48522p-3f) * s + 0x1.a24f34p-3f) * s + 0x1.d67d04p-5f;
    slope = ((slope * s + 0x1.81875p-5f) * s - 0x1.41e492p-4f) * s + 0x1.999f7ap-1f;
    return c <= 0.04045f ? c * (1 / 12.92f) : t * t * (slope * s + 1);
}

HELPER float4 pixel_f(Image image, int3 at, bool checks) {
    Image format = format_of(image);
    uint4 words = fetch(image, at, checks);
    float4 color = as_float4(words);
    if (format->encoding == HALF_FLOAT) {
        ushort4 halves = __builtin_convertvector(words >> 16, ushort4);
        color = vload_half4(0, (half *)&halves);
    } else if (format->encoding != FLOAT) {
        int4 numbers = as_int4(words) >> unused_bits(format);
        bool is_unsigned = format->encoding == UNORM | format->encoding == SRGB;
        numbers &= is_unsigned ? (int)format->channel_max : -1;
        color = __builtin_convertvector(numbers, float4);
        // OpenCL allows 1.5 ulp. Bytes are multiplied so that results match PoCL's and Intel's to
        // the bit. Those two disagree on the other types.
        bool is_byte = format->encoding == UNORM & format->channel_max == 255;
        color = is_byte ? color * (1 / 255.0f) : color / (float)format->channel_max;
        color = is_unsigned ? color : max(color, -1.0f);
        if (RARELY(format->encoding == SRGB))
            color.xyz = from_srgb(color.xyz);
    }
    return WITH_ALPHA(color);
}

// Whether `address` may leave an index outside the image.
HELPER bool may_stray(uint sampler) {
    return ADDRESSING(sampler) == CLK_ADDRESS_CLAMP | ADDRESSING(sampler) == CLK_ADDRESS_REPEAT;
}

// A coordinate in pixels, within the image where the sampler repeats it.
HELPER float unnormalize(float s, int size, uint sampler) {
    if (ADDRESSING(sampler) == CLK_ADDRESS_REPEAT)
        s -= floor(s);
    if (ADDRESSING(sampler) == CLK_ADDRESS_MIRRORED_REPEAT)
        s = fabs(s - 2 * rint(0.5f * s));
    return sampler & CLK_NORMALIZED_COORDS_TRUE ? s * size : s;
}

// Far enough outside is as good as any further.
HELPER int to_index(float whole) { return clamp(whole, -2.0f, 0x1p30f); }

HELPER int address(int index, int size, uint sampler) {
    if (ADDRESSING(sampler) == CLK_ADDRESS_REPEAT)
        return index < 0 ? index + size : index >= size ? index - size : index;
    return ADDRESSING(sampler) == CLK_ADDRESS_CLAMP ? index : clamp(index, 0, size - 1);
}

HELPER int3 nearest(Image image, uint sampler, int3 at) {
    EACH_ELEMENT(axis, AXES) {
        at[axis] = address(at[axis], image->size[axis], axis < DIMENSIONS ? sampler : 0);
    }
    return at;
}

HELPER int3 nearest(Image image, uint sampler, float3 at) {
    int3 index = 0;
    EACH_ELEMENT(axis, AXES) {
        float u = unnormalize(at[axis], image->size[axis], sampler);
        index[axis] = to_index(axis < DIMENSIONS ? floor(u) : rint(at[axis]));
    }
    return nearest(image, sampler, index);
}

// One loop serves both filters, so that a kernel holds one copy of the fetch.
HELPER float4 filter(Image image, uint sampler, float3 at) {
    bool linear = sampler & CLK_FILTER_LINEAR;
    int3 first = nearest(image, sampler, at), second = first;
    float3 fraction = 0;
    if (linear) {
        EACH_ELEMENT(axis, DIMENSIONS) {
            int size = image->size[axis];
            float u = unnormalize(at[axis], size, sampler) - 0.5f;
            first[axis] = address(to_index(floor(u)), size, sampler);
            second[axis] = address(to_index(floor(u)) + 1, size, sampler);
            fraction[axis] = u - floor(u);
        }
    }
    float4 color = 0;
    _Pragma("nounroll") for (int corner = 0; corner < (linear ? 1 << DIMENSIONS : 1); corner++) {
        int3 index = first;
        float weight = 1;
        EACH_ELEMENT(axis, DIMENSIONS) {
            index[axis] = corner >> axis & 1 ? second[axis] : first[axis];
            weight *= corner >> axis & 1 ? fraction[axis] : 1 - fraction[axis];
        }
        float4 pixel = pixel_f(image, index, may_stray(sampler));
        color = linear ? color + weight * pixel : pixel;
    }
    return color;
}

// `finish` makes the result of what `pixel` gives.
#define UNFILTERED(name, Color, finish, pixel, T)                                                  \
    BUILTIN Color name(IMAGE handle, sampler_t sampler, COORDINATES(T) at) {                       \
        Image image = descriptor(handle);                                                          \
        uint bits = __ferricl_sampler_bits(sampler);                                               \
        return finish(pixel(image, nearest(image, bits, widen(at)), may_stray(bits)));             \
    }
#define READS(name, Color, finish, pixel)                                                          \
    UNFILTERED(name, Color, finish, pixel, int)                                                    \
    BUILTIN Color name(IMAGE handle, COORDINATES(int) at) {                                        \
        return finish(pixel(descriptor(handle), widen(at), true));                                 \
    }
#define INTEGER_READS(name, Color, pixel)                                                          \
    READS(name, Color, , pixel) UNFILTERED(name, Color, , pixel, float)
#define REAL_READS(name, Color, finish)                                                            \
    READS(name, Color, finish, pixel_f)                                                            \
    BUILTIN Color name(IMAGE handle, sampler_t sampler, COORDINATES(float) at) {                   \
        return finish(filter(descriptor(handle), __ferricl_sampler_bits(sampler), widen(at)));     \
    }

#define RED(color) (color).x
#define HALVES(color) __builtin_convertvector(color, half4)

#if JOIN(IS_DEPTH_, SHAPE)
REAL_READS(read_imagef, float, RED)
#else
REAL_READS(read_imagef, float4, )
REAL_READS(read_imageh, half4, HALVES)
INTEGER_READS(read_imagei, int4, pixel_i)
INTEGER_READS(read_imageui, uint4, pixel_ui)
#endif
