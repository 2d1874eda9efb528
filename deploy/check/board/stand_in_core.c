// The part of remoteproc that a chip's maker writes: a core's memory, its power switch and its mailbox.
// `power`, on the machine that runs qemu, is at the other end of the control page.

#include <linux/delay.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/of.h>
#include <linux/platform_device.h>
#include <linux/remoteproc.h>

enum { FIRMWARE_BYTES = 0xf0000, VRING_BYTES = 0x4000, CONTROL_OFFSET = FIRMWARE_BYTES + 2 * VRING_BYTES };

// Each flip of the switch adds one to `wanted`, which is odd for on. `done` and `crashed` answer with its value.
struct control {
    u32 entry, wanted, done, crashed;
};

struct core {
    struct rproc *rproc;
    struct resource *resource;
    void *memory;
    struct control *control;
    struct rproc_subdev mailbox;
    struct task_struct *poller;
    unsigned long last_message;
};

// As TI's driver does for a pair of R5s, refuse to stop the first core while the second runs.
static bool stop_in_order;
module_param(stop_in_order, bool, 0644);
static struct rproc *pair[2];

irqreturn_t rproc_vq_interrupt(struct rproc *rproc, int vring);

static void add_carveout(struct core *core, const char *name, size_t offset, size_t size) {
    phys_addr_t address = core->resource->start + offset;
    rproc_add_carveout(core->rproc, rproc_mem_entry_init(core->rproc->dev.parent, core->memory + offset, address, size,
                                                         address, NULL, NULL, "%s", name));
}

static int prepare(struct rproc *rproc) {
    add_carveout(rproc->priv, "firmware", 0, FIRMWARE_BYTES);
    add_carveout(rproc->priv, "vdev0vring0", FIRMWARE_BYTES, VRING_BYTES);
    add_carveout(rproc->priv, "vdev0vring1", FIRMWARE_BYTES + VRING_BYTES, VRING_BYTES);
    return 0;
}

static void flip_switch(struct control *control) {
    wmb();
    WRITE_ONCE(control->wanted, control->wanted + 1);
    while (READ_ONCE(control->done) != control->wanted)
        usleep_range(1000, 2000);
}

// It stands for the mailbox's interrupt, and for a watchdog's.
static int poll_core(void *data) {
    struct core *core = data;
    bool has_reported = false;
    while (!kthread_should_stop()) {
        if ((rproc_vq_interrupt(core->rproc, 0) | rproc_vq_interrupt(core->rproc, 1)) == IRQ_HANDLED)
            WRITE_ONCE(core->last_message, jiffies);
        if (!has_reported && READ_ONCE(core->control->crashed) == core->control->wanted) {
            rproc_report_crash(core->rproc, RPROC_FATAL_ERROR);
            has_reported = true;
        }
        if (time_before(jiffies, READ_ONCE(core->last_message) + HZ / 10))
            usleep_range(500, 600);
        else
            usleep_range(20000, 30000);
    }
    return 0;
}

static int start_mailbox(struct rproc_subdev *mailbox) {
    struct core *core = container_of(mailbox, struct core, mailbox);
    core->poller = kthread_run(poll_core, core, "stand-in-mailbox");
    return PTR_ERR_OR_ZERO(core->poller);
}

static void stop_mailbox(struct rproc_subdev *mailbox, bool crashed) {
    struct core *core = container_of(mailbox, struct core, mailbox);
    // Linux stops the subdevices again after a stop that was refused.
    if (core->poller)
        kthread_stop(core->poller);
    core->poller = NULL;
}

// The mailbox is the last subdevice, so that it stops before the vrings are freed.
static int start(struct rproc *rproc) {
    struct core *core = rproc->priv;
    core->control->entry = rproc->bootaddr;
    flip_switch(core->control);
    rproc_add_subdev(rproc, &core->mailbox);
    return 0;
}

static int stop(struct rproc *rproc) {
    struct core *core = rproc->priv;
    if (stop_in_order && rproc == pair[0] && pair[1]->state != RPROC_OFFLINE)
        return -EPERM;
    rproc_remove_subdev(rproc, &core->mailbox);
    flip_switch(core->control);
    return 0;
}

// The core polls its vrings.
static void kick(struct rproc *rproc, int vring) { WRITE_ONCE(((struct core *)rproc->priv)->last_message, jiffies); }

static const struct rproc_ops operations = {.prepare = prepare, .start = start, .stop = stop, .kick = kick};

static int probe(struct platform_device *device) {
    struct rproc *rproc = devm_rproc_alloc(&device->dev, dev_name(&device->dev), &operations, NULL, sizeof(struct core));
    struct core *core;
    if (!rproc)
        return -ENOMEM;
    core = rproc->priv;
    *core = (struct core){rproc, device->resource, .mailbox = {.start = start_mailbox, .stop = stop_mailbox}};
    core->memory = devm_memremap(&device->dev, core->resource->start, resource_size(core->resource), MEMREMAP_WC);
    if (IS_ERR(core->memory))
        return PTR_ERR(core->memory);
    core->control = core->memory + CONTROL_OFFSET;
    rproc->auto_boot = false;
    if (!pair[1])
        pair[pair[0] ? 1 : 0] = rproc;
    return devm_rproc_add(&device->dev, rproc);
}

static const struct of_device_id matches[] = {{.compatible = "ferricl,stand-in-core"}, {}};
static struct platform_driver core_driver = {
    .probe = probe, .driver = {.name = "stand-in-core", .of_match_table = matches}};
module_platform_driver(core_driver);
MODULE_LICENSE("Dual MIT/GPL");
