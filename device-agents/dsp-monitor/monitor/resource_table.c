/* This variable must go in an output section named `.resource_table`, in cache lines of its own. C99 cannot say so, and
 * leaves that to the linker script. */

#include "resource_table.h"
#include <stddef.h>

#define RSC_VDEV 3
#define VIRTIO_ID_RPMSG 7
#define NAME_SERVICE_FEATURE 1
#define ANY_ADDRESS 0xffffffffUL

volatile struct ferricl_resource_table ferricl_resource_table = {
    .version = 1,
    .entry_count = 1,
    .entry_offset = offsetof(struct ferricl_resource_table, entry_type),
    .entry_type = RSC_VDEV,
    .device_id = VIRTIO_ID_RPMSG,
    .device_features = NAME_SERVICE_FEATURE,
    .vring_count = 2,
    .vrings = {{ANY_ADDRESS, 4096, 16, 0, 0}, {ANY_ADDRESS, 4096, 16, 1, 0}},
};
