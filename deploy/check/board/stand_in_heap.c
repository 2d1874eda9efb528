// Stands for /dev/dma_heap/ferricl, a dma-heap over a reserved region such as vendors' kernels have. Debian's kernel is
// built with no heaps. The request's layout is from Linux's header, and the buffer is one of Linux's own dma-bufs.

#include <linux/dma-buf.h>
#include <linux/genalloc.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/of.h>
#include <linux/platform_device.h>
#include <linux/uaccess.h>
#include <uapi/linux/dma-heap.h>

static struct gen_pool *pool;

static struct sg_table *map_for_device(struct dma_buf_attachment *attachment, enum dma_data_direction direction) {
    return ERR_PTR(-EOPNOTSUPP);
}

static void unmap_for_device(struct dma_buf_attachment *attachment, struct sg_table *table,
                             enum dma_data_direction direction) {}

static void release(struct dma_buf *buffer) { gen_pool_free(pool, (unsigned long)buffer->priv, buffer->size); }

static int map_for_process(struct dma_buf *buffer, struct vm_area_struct *area) {
    return vm_iomap_memory(area, (unsigned long)buffer->priv, buffer->size);
}

static const struct dma_buf_ops buffer_operations = {
    .map_dma_buf = map_for_device, .unmap_dma_buf = unmap_for_device, .release = release, .mmap = map_for_process};

static long allocate(struct file *heap, unsigned int command, unsigned long argument) {
    struct dma_heap_allocation_data request, __user *in_process = (void __user *)argument;
    struct dma_buf_export_info wanted = {.exp_name = "ferricl", .ops = &buffer_operations};
    struct dma_buf *buffer;
    int descriptor;
    if (command != DMA_HEAP_IOCTL_ALLOC || copy_from_user(&request, in_process, sizeof request) || request.fd ||
        request.heap_flags || request.fd_flags & ~DMA_HEAP_VALID_FD_FLAGS)
        return -EINVAL;
    wanted.size = PAGE_ALIGN(request.len);
    wanted.flags = request.fd_flags;
    wanted.priv = (void *)gen_pool_alloc(pool, wanted.size);
    buffer = wanted.priv ? dma_buf_export(&wanted) : ERR_PTR(-ENOMEM);
    descriptor = IS_ERR(buffer) ? PTR_ERR(buffer) : dma_buf_fd(buffer, request.fd_flags);
    return descriptor < 0 ? descriptor : put_user(descriptor, &in_process->fd);
}

static int probe(struct platform_device *device) {
    static const struct file_operations operations = {.unlocked_ioctl = allocate};
    static struct miscdevice heap = {
        .minor = MISC_DYNAMIC_MINOR, .name = "stand-in-heap", .nodename = "dma_heap/ferricl", .fops = &operations};
    pool = gen_pool_create(PAGE_SHIFT, NUMA_NO_NODE);
    if (!pool || gen_pool_add(pool, device->resource->start, resource_size(device->resource), NUMA_NO_NODE))
        return -ENOMEM;
    return misc_register(&heap);
}

static const struct of_device_id matches[] = {{.compatible = "ferricl,stand-in-heap"}, {}};
static struct platform_driver heap_driver = {
    .probe = probe, .driver = {.name = "stand-in-heap", .of_match_table = matches}};
module_platform_driver(heap_driver);
MODULE_IMPORT_NS(DMA_BUF);
MODULE_LICENSE("Dual MIT/GPL");
