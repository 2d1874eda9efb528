/* The table in which a firmware asks Linux's remoteproc for an rpmsg device. Its layout is that of
 * `struct resource_table` and `struct fw_rsc_vdev` in Linux's `include/linux/remoteproc.h`. */
#ifndef FERRICL_RESOURCE_TABLE_H
#define FERRICL_RESOURCE_TABLE_H

#include <stdint.h>

struct ferricl_vring_resource {
    uint32_t address, alignment, length, notify_id, physical_address;
};

struct ferricl_resource_table {
    uint32_t version, entry_count, reserved[2], entry_offset;

    uint32_t entry_type, device_id, notify_id, device_features, driver_features, config_length;
    uint8_t status, vring_count, padding[2];
    struct ferricl_vring_resource vrings[2];
};

/* Linux writes the status and the vrings' addresses here. */
extern volatile struct ferricl_resource_table ferricl_resource_table;

#endif
