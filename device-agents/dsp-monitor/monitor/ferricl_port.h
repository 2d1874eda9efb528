/* What the monitor needs from a chip. */
#ifndef FERRICL_PORT_H
#define FERRICL_PORT_H

#include "ferricl_protocol.h"
#include <stddef.h>

/* Every port defines the next three. */

enum ferricl_cache_operation {
    FERRICL_FLUSH_RANGE,    /* write back and then invalidate the data cache's lines that hold these bytes */
    FERRICL_FLUSH_ALL,      /* do that to the whole data cache */
    FERRICL_INVALIDATE_CODE /* invalidate the instruction cache and the branch predictor */
};

/* Each operation is complete on return, and is a memory barrier even on a core that has no cache. */
void ferricl_port_cache(enum ferricl_cache_operation operation, const volatile void *start, size_t size);

/* The core's cycle count. */
uint64_t ferricl_port_clock(void);

/* A session begins. This may do nothing, or have an MPU forbid the first `guard_size` bytes at `stack`, so that loaded
 * code faults when its stack overflows. `guard_size` is zero if there is no such stack. Each call replaces the last one's
 * guard, and `*setup` lasts until the next. */
void ferricl_port_start_session(const struct ferricl_setup *setup);

/* The link to Linux. `vrings.c` defines these two. A firmware that has its vendor's rpmsg leaves out that file and
 * `resource_table.c`, announces an endpoint named "rpmsg-raw", and defines them itself. */

/* Waits for a message, copies at most FERRICL_MESSAGE_BYTES of it, and returns its size. */
size_t ferricl_link_receive(void *message);

/* Sends to the endpoint that the last message came from, and waits for room if need be. */
void ferricl_link_send(const void *message, size_t size);

/* A port that uses `vrings.c` defines the next two as well. */

/* Interrupts Linux, which has something new in vring 0 or 1. */
void ferricl_port_notify(uint32_t vring);

/* Sleeps until Linux interrupts the core, or returns at once if it has done so since the last call. Returning early
 * does no harm, so a port that polls may do nothing. */
void ferricl_port_wait(void);

/* Call this before `ferricl_serve`. It waits for Linux's driver, and announces the endpoint. The core sees rpmsg's
 * buffers at their physical addresses plus `physical_offset`. It uses the vrings' addresses as Linux gives them. */
void ferricl_start_vrings(uint32_t physical_offset);

#endif
