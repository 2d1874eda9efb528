// Image queries. The access qualifier makes no difference to any image function.

#include "image.h"

#define QUERY(Result, name, T, ...)                                                                \
    BUILTIN Result get_image_##name(T handle) {                                                    \
        Image image = descriptor(handle);                                                          \
        return __VA_ARGS__;                                                                        \
    }

#define ANY_IMAGE(T)                                                                               \
    QUERY(int, width, T, image->size[0])                                                           \
    QUERY(int, channel_order, T, format_of(image)->channel_order)                                  \
    QUERY(int, channel_data_type, T, format_of(image)->channel_type)
ANY_IMAGE(image1d_t)
ANY_IMAGE(image1d_buffer_t)
ANY_IMAGE(image1d_array_t)
ANY_IMAGE(image3d_t)

#define PLANE(T)                                                                                   \
    ANY_IMAGE(T)                                                                                   \
    QUERY(int, height, T, image->size[1])                                                          \
    QUERY(int2, dim, T, (int2)(image->size[0], image->size[1]))
PLANE(image2d_t)
PLANE(image2d_array_t)
PLANE(image2d_depth_t)
PLANE(image2d_array_depth_t)

QUERY(int, height, image3d_t, image->size[1])
QUERY(int, depth, image3d_t, image->size[2])
QUERY(int4, dim, image3d_t, (int4)(image->size[0], image->size[1], image->size[2], 0))
QUERY(size_t, array_size, image1d_array_t, image->size[1])
QUERY(size_t, array_size, image2d_array_t, image->size[2])
QUERY(size_t, array_size, image2d_array_depth_t, image->size[2])
