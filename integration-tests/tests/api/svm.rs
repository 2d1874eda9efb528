//! Coarse-grained shared virtual memory.

use ferricl_integration_tests::Cl;
use opencl_sys as cl;

use crate::calls::{Mailbox, NULL, Object, contents, kernel, launch, source, target, user_event, wait};

fn allocate(cl: &Cl, size: usize) -> Object {
    let pointer = call!(clSVMAlloc(cl.context.get(), cl::CL_MEM_READ_WRITE, size, 0));
    assert!(!pointer.is_null());
    pointer
}

#[test]
fn a_kernel_follows_the_hosts_pointers() {
    let cl = Cl::new();
    let (queue, first, second) = (cl.queue.get(), allocate(&cl, 32), allocate(&cl, 16));
    let head = first.wrapping_byte_add(16);
    enqueue!(clEnqueueSVMMemcpy(queue, cl::CL_TRUE, second, source(&[0_u64, 5]), 16)).unwrap();
    enqueue!(clEnqueueSVMMap(queue, cl::CL_TRUE, cl::CL_MAP_WRITE, head, 16)).unwrap();
    // SAFETY: the node is mapped.
    unsafe { head.cast::<[u64; 2]>().write([second.addr() as u64, 1]) };
    enqueue!(clEnqueueSVMUnmap(queue, head)).unwrap();

    let text = "typedef struct node { global struct node *next; ulong value; } node;
        kernel void k(global node *n) { for (; n; n = n->next) n->value *= 10; }";
    let scale = kernel(cl.context.get(), text);
    ok!(clSetKernelArgSVMPointer(scale, 0, head));
    ok!(clSetKernelExecInfo(scale, cl::CL_KERNEL_EXEC_INFO_SVM_PTRS, size_of::<Object>(), source(&second)));
    launch(queue, scale, 1, &[]).unwrap();
    for (node, value) in [(head, 10), (second, 50)] {
        enqueue!(clEnqueueSVMMap(queue, cl::CL_TRUE, cl::CL_MAP_READ, node, 16)).unwrap();
        // SAFETY: the node is mapped.
        assert_eq!(unsafe { node.cast::<[u64; 2]>().read() }[1], value);
    }
}

#[test]
fn a_pointer_in_memory_may_lead_to_an_allocation_over_4_gib() {
    let cl = Cl::new();
    let far = usize::try_from(cl.device.max_mem_alloc_size().unwrap() - 4096).unwrap().min(4 << 30);
    let (queue, table, large) = (cl.queue.get(), allocate(&cl, 8), allocate(&cl, far + 4096));
    for (place, word) in [(table, large.addr()), (large, 1), (large.wrapping_byte_add(far + 8), 20)] {
        enqueue!(clEnqueueSVMMemcpy(queue, cl::CL_TRUE, place, source(&word), 8)).unwrap();
    }
    let text = format!(
        "kernel void k(global ulong *table) {{
            global ulong *own = (global ulong *)*table + 8 * get_global_id(0);
            own[4] = own[0] + own[{far} / 8 + 1];
        }}"
    );
    let (add, mut sum) = (kernel(cl.context.get(), &text), 0_u64);
    ok!(clSetKernelArgSVMPointer(add, 0, table));
    ok!(clSetKernelExecInfo(add, cl::CL_KERNEL_EXEC_INFO_SVM_PTRS, size_of::<Object>(), source(&large)));
    launch(queue, add, 64, &[]).unwrap();
    enqueue!(clEnqueueSVMMemcpy(queue, cl::CL_TRUE, target(&mut sum), large.wrapping_byte_add(32), 8)).unwrap();
    assert_eq!(sum, 21);
}

#[test]
fn a_buffer_can_share_an_allocation() {
    let cl = Cl::new();
    let (context, shared) = (cl.context.get(), allocate(&cl, 8));
    let wrap = |size| create!(clCreateBuffer(context, cl::CL_MEM_USE_HOST_PTR, size, shared));
    assert_eq!(wrap(9), Err(cl::CL_INVALID_BUFFER_SIZE));
    let buffer = wrap(4).unwrap();
    assert_eq!(query!(clGetMemObjectInfo(buffer, cl::CL_MEM_USES_SVM_POINTER)).value::<u32>(), cl::CL_TRUE);
    assert_eq!(query!(clGetMemObjectInfo(buffer, cl::CL_MEM_ASSOCIATED_MEMOBJECT)).object(), NULL);
    enqueue!(clEnqueueSVMMemFill(cl.queue.get(), shared.wrapping_byte_add(2), source(&[1_u8, 2]), 2, 6)).unwrap();
    assert_eq!(contents(cl.queue.get(), buffer), [0, 0, 1, 2]);
}

#[test]
fn work_on_the_host_keeps_its_place_in_the_queue() {
    extern "C" fn free(_: Object, count: u32, _: *mut Object, user_data: Object) {
        Mailbox::post(user_data, count);
    }
    let (cl, freed, mut first, mut second) = (Cl::new(), Mailbox::<u32>::new(), 0_u32, 0_u32);
    let (queue, gate, shared) = (cl.queue.get(), user_event(cl.context.get()), allocate(&cl, 4));
    let (near, far) = (target(&mut first), target(&mut second));
    enqueue!(clEnqueueSVMMemFill(queue, shared, source(&7_u32), 4, 4) after gate).unwrap();
    enqueue!(clEnqueueSVMMemcpy(queue, cl::CL_FALSE, near, shared, 4)).unwrap();
    enqueue!(clEnqueueSVMMemcpy(queue, cl::CL_FALSE, far, near, 4)).unwrap();
    let last = enqueue!(clEnqueueSVMFree(queue, 1, &shared.cast_const(), Some(free), freed.user_data)).unwrap();
    assert!(freed.is_empty());
    ok!(clSetUserEventStatus(gate, 0));
    assert_eq!((wait(last), freed.next(), second), (0, 1, 7));
}

#[test]
fn atomics_and_wrong_pointers_are_refused() {
    let cl = Cl::new();
    let (context, queue, shared) = (cl.context.get(), cl.queue.get(), allocate(&cl, 8));
    for (flags, size, alignment) in
        [(cl::CL_MEM_SVM_FINE_GRAIN_BUFFER | cl::CL_MEM_SVM_ATOMICS, 4, 0), (0, 0, 0), (0, 4, 3)]
    {
        assert_eq!(call!(clSVMAlloc(context, flags, size, alignment)), NULL);
    }
    assert_eq!(enqueue!(clEnqueueSVMMap(queue, cl::CL_TRUE, cl::CL_MAP_READ, shared, 9)), Err(cl::CL_INVALID_VALUE));
    let overlapping = enqueue!(clEnqueueSVMMemcpy(queue, cl::CL_TRUE, shared, shared.wrapping_byte_add(1), 2));
    assert_eq!(overlapping, Err(cl::CL_MEM_COPY_OVERLAP));
    let kernel = kernel(context, "kernel void k(global int *p) {}");
    assert_eq!(call!(clSetKernelArgSVMPointer(kernel, 0, source(&0))), cl::CL_INVALID_ARG_VALUE);
}
