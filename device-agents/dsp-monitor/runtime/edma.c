// EdmaMgr, done by the calling core.

#include "runtime.h"
#include <dsp_edmamgr.h>
#include <string.h>

static EdmaMgr_Handle allocate(int32_t links, bool ends_with_kernel) {
    if (links < 1 || links > MOST_LINKS)
        return NULL;
    struct core *core = this_core();
    for (struct channel *channel = core->channels; channel < core->channels + CHANNELS; channel++) {
        if (channel->links == 0) {
            channel->links = links;
            channel->ends_with_kernel = ends_with_kernel;
            core->some_channels_end_with_kernel |= ends_with_kernel;
            return channel;
        }
    }
    return NULL;
}

EdmaMgr_Handle __ocl_EdmaMgr_alloc_intrakernel(int32_t links) { return allocate(links, true); }

EdmaMgr_Handle __ocl_EdmaMgr_alloc_crosskernel(int32_t links) { return allocate(links, false); }

void free_channels_of_kernel(void) {
    struct core *core = this_core();
    for (size_t index = 0; core->some_channels_end_with_kernel && index < CHANNELS; index++)
        if (core->channels[index].ends_with_kernel)
            core->channels[index].links = 0;
    core->some_channels_end_with_kernel = false;
}

static bool is_allocated(const struct channel *channel) {
    const struct channel *channels = this_core()->channels;
    return channel >= channels && channel < channels + CHANNELS && channel->links > 0;
}

int32_t EdmaMgr_free(EdmaMgr_Handle channel) {
    if (!is_allocated(channel))
        return EdmaMgr_ERROR_INVHANDLE;
    ((struct channel *)channel)->links = 0;
    return EdmaMgr_SUCCESS;
}

void EdmaMgr_wait(EdmaMgr_Handle channel) { (void)channel; }

int32_t EdmaMgr_copyLinkedFast(EdmaMgr_Handle handle, void *sources[], void *targets[], int32_t count) {
    const struct channel *channel = handle;
    if (!is_allocated(channel))
        return EdmaMgr_ERROR_INVHANDLE;
    if (count < 0 || count > channel->links)
        return EdmaMgr_ERROR_INVARG;
    for (int32_t link = 0; link < count; link++) {
        struct shape shape = channel->last[link];
        if (shape.bytes < 0 || shape.lines < 0)
            return EdmaMgr_ERROR_INVARG;
        for (int32_t line = 0; line < shape.lines; line++)
            memcpy((char *)targets[link] + line * shape.target_pitch, (char *)sources[link] + line * shape.source_pitch,
                   (size_t)shape.bytes);
    }
    return EdmaMgr_SUCCESS;
}

// With no `lines`, each transfer has one.
int32_t EdmaMgr_copy2D2DSepLinked(EdmaMgr_Handle handle, void *sources[], void *targets[], int32_t bytes[],
                                  int32_t lines[], int32_t source_pitches[], int32_t target_pitches[], int32_t count) {
    struct channel *channel = handle;
    for (int32_t link = 0; is_allocated(channel) && link < count && link < channel->links; link++)
        channel->last[link] = (struct shape){bytes[link], lines ? lines[link] : 1, source_pitches[link], target_pitches[link]};
    return EdmaMgr_copyLinkedFast(handle, sources, targets, count);
}

int32_t EdmaMgr_copy1D1DLinked(EdmaMgr_Handle channel, void *sources[], void *targets[], int32_t bytes[], int32_t count) {
    return EdmaMgr_copy2D2DSepLinked(channel, sources, targets, bytes, NULL, bytes, bytes, count);
}

int32_t EdmaMgr_copy2D2DSep(EdmaMgr_Handle channel, void *source, void *target, int32_t bytes, int32_t lines,
                            int32_t source_pitch, int32_t target_pitch) {
    return EdmaMgr_copy2D2DSepLinked(channel, &source, &target, &bytes, &lines, &source_pitch, &target_pitch, 1);
}

int32_t EdmaMgr_copy1D1D(EdmaMgr_Handle channel, void *source, void *target, int32_t bytes) {
    return EdmaMgr_copy2D2DSep(channel, source, target, bytes, 1, 0, 0);
}

int32_t EdmaMgr_copyFast(EdmaMgr_Handle channel, void *source, void *target) {
    return EdmaMgr_copyLinkedFast(channel, &source, &target, 1);
}

#define WITH_PITCH(name, source_pitch, target_pitch)                                                                   \
    int32_t EdmaMgr_copy##name(EdmaMgr_Handle channel, void *source, void *target, int32_t bytes, int32_t lines,       \
                               int32_t pitch) {                                                                        \
        return EdmaMgr_copy2D2DSep(channel, source, target, bytes, lines, source_pitch, target_pitch);                 \
    }                                                                                                                  \
    int32_t EdmaMgr_copy##name##Linked(EdmaMgr_Handle channel, void *sources[], void *targets[], int32_t bytes[],      \
                                       int32_t lines[], int32_t pitch[], int32_t count) {                              \
        return EdmaMgr_copy2D2DSepLinked(channel, sources, targets, bytes, lines, source_pitch, target_pitch, count);  \
    }
WITH_PITCH(1D2D, bytes, pitch)
WITH_PITCH(2D1D, pitch, bytes)
WITH_PITCH(2D2D, pitch, pitch)
