//! Devices and sub-devices.

use std::ptr::null;

use ferricl_integration_tests::{Cl, device, platform};
use opencl_sys as cl;

use crate::calls::{NULL, Object, buffer, contents, kernel, launch, program, queue_with, set_argument, source, wait};

#[test]
fn devices_are_found_by_type() {
    let find = |device_type| {
        let mut found = NULL;
        (call!(clGetDeviceIDs(platform().id(), device_type, 1, &raw mut found, NULL.cast())), found)
    };
    assert_eq!(find(cl::CL_DEVICE_TYPE_DEFAULT), (0, device().id()));
    assert_eq!(find(cl::CL_DEVICE_TYPE_CPU | cl::CL_DEVICE_TYPE_GPU), (0, device().id()));
    assert_eq!(find(cl::CL_DEVICE_TYPE_CUSTOM).0, cl::CL_DEVICE_NOT_FOUND);
    assert_eq!(find(1 << 20).0, cl::CL_INVALID_DEVICE_TYPE);
}

#[test]
fn every_query_of_opencl_3_is_answered() {
    let device = device().id();
    // The first belongs to half precision, and the second is unassigned.
    let optional = [0x1033, 0x105f];
    for name in
        (cl::CL_DEVICE_TYPE..=cl::CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED).filter(|it| !optional.contains(it))
    {
        assert!(query!(clGetDeviceInfo(device, name)).0.is_ok(), "{name:#x}");
    }
    assert_eq!(query!(clGetDeviceInfo(device, cl::CL_DEVICE_PLATFORM)).object(), platform().id());
    assert_ne!(query!(clGetDeviceInfo(device, cl::CL_DEVICE_UUID_KHR)).value::<[u8; 16]>(), [0; 16]);
    assert_eq!(query!(clGetDeviceInfo(device, 0)).0, Err(cl::CL_INVALID_VALUE));
}

#[test]
fn absent_features_are_refused_as_prescribed() {
    let cl = Cl::new();
    let (context, device, queue) = (cl.context.get(), cl.device.id(), cl.queue.get());
    assert_eq!(query!(clGetDeviceInfo(device, cl::CL_DEVICE_PIPE_SUPPORT)).value::<u32>(), cl::CL_FALSE);
    assert_eq!(create!(clCreatePipe(context, 0, 4, 4, null())), Err(cl::CL_INVALID_OPERATION));
    assert_eq!(call!(clSetDefaultDeviceCommandQueue(context, device, queue)), cl::CL_INVALID_OPERATION);
    assert_eq!(query!(clGetCommandQueueInfo(queue, cl::CL_QUEUE_SIZE)).0, Err(cl::CL_INVALID_COMMAND_QUEUE));
    let native = enqueue!(clEnqueueNativeKernel(queue, None, NULL, 0, 0, null(), null()));
    assert_eq!(native, Err(cl::CL_INVALID_OPERATION));
    assert_eq!(create!(clCreateFromGLBuffer(context, 0, 1)), Err(cl::CL_INVALID_OPERATION));
}

fn partition(device: Object, properties: &[isize]) -> Result<Vec<Object>, i32> {
    cl3::device::create_sub_devices(device, properties)
}

#[test]
fn sub_devices_share_their_parents_memory_and_programs() {
    let cl = Cl::new();
    let (context, root) = (cl.context.get(), cl.device.id());
    let units: u32 = query!(clGetDeviceInfo(root, cl::CL_DEVICE_MAX_COMPUTE_UNITS)).value();
    let scheme = [cl::CL_DEVICE_PARTITION_EQUALLY, 1, 0];
    if units == 1 {
        return assert_eq!(partition(root, &scheme), Err(cl::CL_INVALID_VALUE));
    }
    let parts = partition(root, &scheme).unwrap();
    assert_eq!(parts.len(), units as usize);
    assert_eq!(query!(clGetDeviceInfo(parts[1], cl::CL_DEVICE_PARENT_DEVICE)).object(), root);
    assert_eq!(query!(clGetDeviceInfo(parts[1], cl::CL_DEVICE_PARTITION_TYPE)).list::<isize>(), scheme);
    assert_eq!(query!(clGetDeviceInfo(parts[1], cl::CL_DEVICE_MAX_COMPUTE_UNITS)).value::<u32>(), 1);
    let whole = [cl::CL_DEVICE_PARTITION_EQUALLY, units.try_into().unwrap(), 0];
    let [all] = partition(root, &whole).unwrap()[..] else { panic!("there is one part") };
    assert_eq!(query!(clGetDeviceInfo(all, cl::CL_DEVICE_MAX_COMPUTE_UNITS)).value::<u32>(), units);
    let unsplit = call!(clCreateSubDevices(all, whole.as_ptr(), 2, [NULL; 2].as_mut_ptr(), NULL.cast()));
    assert_eq!(unsplit, cl::CL_DEVICE_PARTITION_FAILED);

    let mixed = create!(clCreateContext(null(), 2, [parts[0], root].as_ptr(), None, NULL)).unwrap();
    let inherited = program(mixed, "kernel void k() {}");
    ok!(clBuildProgram(inherited, 1, &root, null(), None, NULL));
    let status = query!(clGetProgramBuildInfo(inherited, parts[0], cl::CL_PROGRAM_BUILD_STATUS));
    assert_eq!(status.value::<i32>(), cl::CL_BUILD_SUCCESS);
    let too_many = [cl::CL_DEVICE_PARTITION_BY_COUNTS, units.try_into().unwrap(), 1, 0, 0];
    assert_eq!(partition(root, &too_many), Err(cl::CL_INVALID_DEVICE_PARTITION_COUNT));

    let (bytes, add) =
        (buffer(context, 0, &[1; 8]), kernel(context, "kernel void k(global char *p) { p[get_global_id(0)]++; }"));
    set_argument(add, 0, &bytes);
    for &part in &parts[..2] {
        let queue = create!(clCreateCommandQueue(context, part, 0)).unwrap();
        ok!(clReleaseDevice(part));
        assert_eq!(wait(launch(queue, add, 8, &[]).unwrap()), 0);
    }
    assert_eq!(contents(cl.queue.get(), bytes), [3; 8]);
}

#[test]
fn the_device_timer_is_the_profiling_clock() {
    let cl = Cl::new();
    let timers = || cl3::device::get_device_and_host_timer(cl.device.id()).unwrap();
    let (queue, bytes) = (queue_with(&cl, cl::CL_QUEUE_PROFILING_ENABLE), buffer(cl.context.get(), 0, &[0; 4]));
    let before = timers();
    let write = enqueue!(clEnqueueWriteBuffer(queue, bytes, cl::CL_TRUE, 0, 4, source(&1))).unwrap();
    let host = cl3::device::get_host_timer(cl.device.id()).unwrap();
    let after = timers();
    let started = query!(clGetEventProfilingInfo(write, cl::CL_PROFILING_COMMAND_START)).value();
    assert!((before[0]..=after[0]).contains(&started) && (before[1]..=after[1]).contains(&host));
}
