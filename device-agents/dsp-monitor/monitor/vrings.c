/* rpmsg over two of virtio's split rings. The core is the device, and Linux's `virtio_rpmsg_bus` the driver.
 *
 * Linux offers empty buffers in vring 0, and full ones in vring 1. The core writes only to the used rings and to
 * buffers that it holds, so flushing a line never overwrites anything of Linux's. */

#include "ferricl_port.h"
#include "resource_table.h"

#define DRIVER_OK 4
#define NAME_SERVICE_ADDRESS 53
/* The first address that Linux does not reserve. */
#define OWN_ADDRESS 1024

enum { TO_LINUX, FROM_LINUX };

struct descriptor {
    uint32_t address, address_high, length;
    uint16_t flags, next;
};

struct available {
    uint16_t flags, index, ring[];
};

struct used_element {
    uint32_t descriptor, length;
};

struct used {
    uint16_t flags, index;
    struct used_element ring[];
};

struct buffer {
    uint32_t source, destination, reserved;
    uint16_t length, flags;
    uint8_t payload[];
};

static struct vring {
    volatile struct descriptor *descriptors;
    volatile struct available *available;
    volatile struct used *used;
    uint32_t length;
    /* How many buffers the core has given back, modulo 65536. It holds one at most. */
    uint16_t done;
} vrings[2];

static uint32_t buffer_offset, peer;

static void flush(const volatile void *start, size_t size) { ferricl_port_cache(FERRICL_FLUSH_RANGE, start, size); }

static uint16_t next_descriptor(const struct vring *vring) { return vring->available->ring[vring->done % vring->length]; }

static volatile struct buffer *take(struct vring *vring) {
    for (;;) {
        flush(vring->available, sizeof *vring->available);
        if (vring->available->index != vring->done)
            break;
        ferricl_port_wait();
    }
    flush(vring->available->ring, vring->length * sizeof *vring->available->ring);
    volatile struct descriptor *descriptor = &vring->descriptors[next_descriptor(vring)];
    flush(descriptor, sizeof *descriptor);
    volatile struct buffer *buffer = (volatile struct buffer *)(uintptr_t)(uint32_t)(descriptor->address + buffer_offset);
    flush(buffer, descriptor->length);
    return buffer;
}

static void give_back(int direction, uint32_t written) {
    struct vring *vring = &vrings[direction];
    volatile struct used_element *element = &vring->used->ring[vring->done % vring->length];
    element->descriptor = next_descriptor(vring);
    element->length = written;
    flush(element, sizeof *element);
    vring->used->index = ++vring->done;
    flush(vring->used, sizeof *vring->used);
    ferricl_port_notify(ferricl_resource_table.vrings[direction].notify_id);
}

static void send_to(uint32_t destination, const void *message, size_t size) {
    volatile struct buffer *buffer = take(&vrings[TO_LINUX]);
    buffer->source = OWN_ADDRESS;
    buffer->destination = destination;
    buffer->reserved = 0;
    buffer->length = (uint16_t)size;
    buffer->flags = 0;
    for (size_t place = 0; place < size; place++)
        buffer->payload[place] = ((const uint8_t *)message)[place];
    flush(buffer, sizeof *buffer + size);
    give_back(TO_LINUX, (uint32_t)(sizeof *buffer + size));
}

void ferricl_link_send(const void *message, size_t size) { send_to(peer, message, size); }

size_t ferricl_link_receive(void *message) {
    for (;;) {
        volatile struct buffer *buffer = take(&vrings[FROM_LINUX]);
        const size_t size = buffer->length;
        /* Linux announces its own endpoints too. */
        const int is_ours = buffer->destination == OWN_ADDRESS && size <= FERRICL_MESSAGE_BYTES;
        if (is_ours) {
            peer = buffer->source;
            for (size_t place = 0; place < size; place++)
                ((uint8_t *)message)[place] = buffer->payload[place];
        }
        give_back(FROM_LINUX, 0);
        if (is_ours)
            return size;
    }
}

void ferricl_start_vrings(uint32_t physical_offset) {
    static const struct {
        char name[32];
        uint32_t address, flags;
    } announcement = {"rpmsg-raw", OWN_ADDRESS, 0};

    /* Linux fills in the vrings' addresses after it has started the core, and sets the status after that. */
    for (;;) {
        flush(&ferricl_resource_table, sizeof ferricl_resource_table);
        if (ferricl_resource_table.status & DRIVER_OK)
            break;
        ferricl_port_wait();
    }
    flush(&ferricl_resource_table, sizeof ferricl_resource_table);
    for (int direction = 0; direction < 2; direction++) {
        const volatile struct ferricl_vring_resource *resource = &ferricl_resource_table.vrings[direction];
        struct vring *vring = &vrings[direction];
        const uintptr_t alignment = resource->alignment;
        vring->length = resource->length;
        vring->descriptors = (volatile struct descriptor *)(uintptr_t)resource->address;
        vring->available = (volatile struct available *)(vring->descriptors + vring->length);
        /* One more word follows the available ring. */
        const uintptr_t end = (uintptr_t)&vring->available->ring[vring->length + 1];
        vring->used = (volatile struct used *)((end + alignment - 1) & ~(alignment - 1));
        flush(vring->used, sizeof *vring->used + vring->length * sizeof *vring->used->ring);
    }
    buffer_offset = physical_offset;
    send_to(NAME_SERVICE_ADDRESS, &announcement, sizeof announcement);
}
