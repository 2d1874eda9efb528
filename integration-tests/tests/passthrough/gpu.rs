//! A GPU beside the CPU device. PoCL stands in for it, through `gpu.c`. It can run no kernel, as a GPU's
//! sandbox has no linker.

use std::ptr;

use ferricl_integration_tests::opencl3::command_queue::CommandQueue;
use ferricl_integration_tests::opencl3::context::Context;
use ferricl_integration_tests::opencl3::device::Device;
use ferricl_integration_tests::opencl3::kernel::get_kernel_sub_group_info;
use ferricl_integration_tests::opencl3::memory::{Buffer, ClMem};
use ferricl_integration_tests::{Arg, Cl, Daemon, Running, Transport, ferricl, platform, rerun_as, role};
use opencl_sys as cl;

/// Outside a child, runs the test in one that has no variable for its devices.
fn is_parent() -> bool {
    if role().is_some() {
        return false;
    }
    let dir = tempfile::tempdir().unwrap();
    let driver = dir.path().join("libgpu.so");
    crate::build_disguised_driver("gpu.c", &driver, &[]);
    let mut command = ferricl();
    command.env_remove("FERRICL_AGENTS").env("OCL_ICD_VENDORS", &driver);
    let daemon = Daemon::start_with(Transport::chosen(), command, None);
    Running::start(rerun_as("client", &daemon.address).env_remove("FERRICL_DEVICE")).expect_success();
    true
}

#[test]
fn a_gpu_comes_first_and_is_the_default_device() {
    if is_parent() {
        return;
    }
    let types = |wanted| {
        Vec::from_iter(
            platform().get_devices(wanted).unwrap().into_iter().map(|id| Device::new(id).dev_type().unwrap()),
        )
    };
    assert_eq!(types(cl::CL_DEVICE_TYPE_ALL), [cl::CL_DEVICE_TYPE_GPU, cl::CL_DEVICE_TYPE_CPU]);
    assert_eq!(types(cl::CL_DEVICE_TYPE_DEFAULT), [cl::CL_DEVICE_TYPE_GPU]);
}

#[test]
fn the_driver_answers_each_query_about_sub_groups() {
    if is_parent() {
        return;
    }
    let cl = Cl::new();
    let kernel = cl.kernel("kernel void k(global int *p) {}", "k");
    let ask = |name, input: &[usize]| {
        let pointer = input.first().map_or(ptr::null(), ptr::from_ref).cast();
        get_kernel_sub_group_info(kernel.get(), cl.device.id(), name, size_of_val(input), pointer).unwrap()
    };
    for (local, answers) in [(&[256][..], [16, 16]), (&[12, 2], [4, 6]), (&[3, 2, 2], [1, 12])] {
        let names = [cl::CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, cl::CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE];
        assert_eq!(names.map(|name| ask(name, local).to_size()), answers, "{local:?}");
    }
    assert_eq!(ask(cl::CL_KERNEL_MAX_NUM_SUB_GROUPS, &[]).to_size(), 99);
    assert_eq!(ask(cl::CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT, &[3]).to_vec_size(), [48, 1, 1]);
}

#[test]
fn a_host_pointer_that_the_gpu_has_written_becomes_coherent_when_the_cpu_uses_it() {
    if is_parent() {
        return;
    }
    let devices = platform().get_devices(cl::CL_DEVICE_TYPE_ALL).unwrap();
    let context = Context::from_devices(&devices, &[], None, ptr::null_mut()).unwrap();
    let [gpu, queue] = [0, 1].map(|index| {
        // SAFETY: the device is the context's.
        unsafe { CommandQueue::create_with_properties(&context, devices[index], 0, 0) }.unwrap()
    });
    let (cl, host) = (Cl { queue, context, device: Device::new(devices[1]) }, vec![1_u32; 5000].leak().as_mut_ptr());
    // SAFETY: the memory is never freed, and has that many words.
    let mut buffer = unsafe { Buffer::<u32>::create(&cl.context, cl::CL_MEM_USE_HOST_PTR, 5000, host.cast()) }.unwrap();
    let triple = cl.kernel("kernel void k(global uint *p) { p[get_global_id(0)] *= 3; }", "k");
    // SAFETY: no command is using it.
    let ends = || unsafe { [host.read(), host.add(4999).read()] };
    // The GPU's first result stays there, since a program must map it.
    for (filled, after_gpu, after_cpu) in [(5, [1, 1], [15, 3]), (7, [7, 3], [21, 9])] {
        // SAFETY: the call copies the pattern.
        unsafe { gpu.enqueue_fill_buffer(&mut buffer, &[filled], 0, 4, &[]) }.unwrap().wait().unwrap();
        assert_eq!(ends(), after_gpu);
        cl.run(&triple, &[Arg::Memory(buffer.get())], &[5000], &[]);
        assert_eq!(ends(), after_cpu);
    }
}

/// On a GPU, a long transfer goes straight between the device and the ring if its queue is idle, and waits otherwise.
#[test]
fn long_transfers_keep_their_bytes_and_their_order_on_a_gpu() {
    if is_parent() {
        return;
    }
    let cl = Cl::new();
    for length in [100 << 10, (1 << 20) + 1, (9 << 20) + 3] {
        let (mut bytes, mut back) = (vec![0_u8; length], vec![0_u8; length]);
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        let mut buffer = cl.buffer(&bytes);
        assert!(cl.read(&buffer) == bytes, "{length}");
        // SAFETY: the last call blocks until the queue has done with both slices.
        unsafe {
            cl.queue
                .enqueue_write_buffer(&mut buffer.memory, cl::CL_NON_BLOCKING, 7, &bytes[..length - 7], &[])
                .unwrap();
            cl.queue.enqueue_read_buffer(&buffer.memory, cl::CL_NON_BLOCKING, 0, &mut back, &[]).unwrap();
            cl.queue.enqueue_write_buffer(&mut buffer.memory, cl::CL_BLOCKING, 0, &bytes, &[]).unwrap();
        }
        assert!(back[..7] == bytes[..7] && back[7..] == bytes[..length - 7], "{length}");
        assert!(cl.read(&buffer) == bytes, "{length}");
    }
}
