// Copies through DMA channels, under the names of TI's EdmaMgr. Here a copy is complete when its call returns, but a
// portable program still calls EdmaMgr_wait.
#pragma once

#include "stdint.h"

typedef void *EdmaMgr_Handle;

#define EdmaMgr_SUCCESS 0
#define EdmaMgr_ERROR_INVARG (-1)
#define EdmaMgr_ERROR_INVCFG (-2)
#define EdmaMgr_ERROR_RMANINIT (-3)
#define EdmaMgr_ERROR_INVHANDLE (-4)
#define EdmaMgr_ERROR_FREE (-5)

// A channel for up to `links` linked transfers, or null if the core has none left. One of the first kind is freed when
// its kernel ends.
EdmaMgr_Handle __ocl_EdmaMgr_alloc_intrakernel(int32_t links);
EdmaMgr_Handle __ocl_EdmaMgr_alloc_crosskernel(int32_t links);
#define EdmaMgr_alloc __ocl_EdmaMgr_alloc_crosskernel
int32_t EdmaMgr_free(EdmaMgr_Handle channel);
void EdmaMgr_wait(EdmaMgr_Handle channel);

// A 1D side is packed. On a 2D side, lines of `bytes` begin `pitch` apart.
int32_t EdmaMgr_copy1D1D(EdmaMgr_Handle channel, void *source, void *target, int32_t bytes);
int32_t EdmaMgr_copy1D2D(EdmaMgr_Handle channel, void *source, void *target, int32_t bytes, int32_t lines, int32_t pitch);
int32_t EdmaMgr_copy2D1D(EdmaMgr_Handle channel, void *source, void *target, int32_t bytes, int32_t lines, int32_t pitch);
int32_t EdmaMgr_copy2D2D(EdmaMgr_Handle channel, void *source, void *target, int32_t bytes, int32_t lines, int32_t pitch);
int32_t EdmaMgr_copy2D2DSep(EdmaMgr_Handle channel, void *source, void *target, int32_t bytes, int32_t lines,
                            int32_t source_pitch, int32_t target_pitch);
#define EdmaMgr_copy1D2DLarge EdmaMgr_copy1D2D
#define EdmaMgr_copy2D1DLarge EdmaMgr_copy2D1D

// Several transfers at once, each array having one entry for each.
int32_t EdmaMgr_copy1D1DLinked(EdmaMgr_Handle channel, void *sources[], void *targets[], int32_t bytes[], int32_t count);
int32_t EdmaMgr_copy1D2DLinked(EdmaMgr_Handle channel, void *sources[], void *targets[], int32_t bytes[],
                               int32_t lines[], int32_t pitches[], int32_t count);
int32_t EdmaMgr_copy2D1DLinked(EdmaMgr_Handle channel, void *sources[], void *targets[], int32_t bytes[],
                               int32_t lines[], int32_t pitches[], int32_t count);
int32_t EdmaMgr_copy2D2DLinked(EdmaMgr_Handle channel, void *sources[], void *targets[], int32_t bytes[],
                               int32_t lines[], int32_t pitches[], int32_t count);
int32_t EdmaMgr_copy2D2DSepLinked(EdmaMgr_Handle channel, void *sources[], void *targets[], int32_t bytes[],
                                  int32_t lines[], int32_t source_pitches[], int32_t target_pitches[], int32_t count);

// The channel's last transfers again, between other addresses.
int32_t EdmaMgr_copyFast(EdmaMgr_Handle channel, void *source, void *target);
int32_t EdmaMgr_copyLinkedFast(EdmaMgr_Handle channel, void *sources[], void *targets[], int32_t count);
