//! Kernel objects, their arguments and their launches.

use std::ptr::null;

use ferricl_integration_tests::{Cl, Daemon, Transport, role};
use opencl_sys as cl;

use crate::calls::{NULL, buffer, build, contents, kernel, launch, program, set_argument, source, wait};

const PARAMETERS: &str = "kernel void k(global const int *restrict in, local float *scratch, short2 pair) {}";

#[test]
fn parameters_are_described_if_the_build_asks() {
    let cl = Cl::new();
    let unasked = query!(clGetKernelArgInfo(kernel(cl.context.get(), PARAMETERS), 0, cl::CL_KERNEL_ARG_NAME));
    assert_eq!(unasked.0, Err(cl::CL_KERNEL_ARG_INFO_NOT_AVAILABLE));
    let program = cl.build(PARAMETERS, "-cl-kernel-arg-info");
    let kernel = create!(clCreateKernel(program.get(), c"k".as_ptr())).unwrap();
    assert_eq!(query!(clGetKernelInfo(kernel, cl::CL_KERNEL_NUM_ARGS)).value::<u32>(), 3);
    let about = |index, name| query!(clGetKernelArgInfo(kernel, index, name));
    assert_eq!(about(0, cl::CL_KERNEL_ARG_TYPE_NAME).text(), "int*");
    let qualifiers = cl::CL_KERNEL_ARG_TYPE_CONST | cl::CL_KERNEL_ARG_TYPE_RESTRICT;
    assert_eq!(about(0, cl::CL_KERNEL_ARG_TYPE_QUALIFIER).value::<u64>(), qualifiers.into());
    assert_eq!(about(1, cl::CL_KERNEL_ARG_ADDRESS_QUALIFIER).value::<u32>(), cl::CL_KERNEL_ARG_ADDRESS_LOCAL);
    assert_eq!(about(2, cl::CL_KERNEL_ARG_NAME).text(), "pair");
    assert_eq!(about(3, cl::CL_KERNEL_ARG_NAME).0, Err(cl::CL_INVALID_ARG_INDEX));
}

#[test]
fn arguments_are_checked_against_their_parameters() {
    let cl = Cl::new();
    let (kernel, value) = (kernel(cl.context.get(), PARAMETERS), source(&[0_u64; 2]));
    for (index, size, value, status) in [
        (3, 4, value, cl::CL_INVALID_ARG_INDEX),
        (0, 4, value, cl::CL_INVALID_ARG_SIZE),
        (1, 4, value, cl::CL_INVALID_ARG_VALUE),
        (2, 8, value, cl::CL_INVALID_ARG_SIZE),
        (2, 4, NULL, cl::CL_INVALID_ARG_VALUE),
        (0, size_of::<usize>(), NULL, 0),
        (1, 1 << 30, NULL, 0),
    ] {
        assert_eq!(call!(clSetKernelArg(kernel, index, size, value)), status, "{index} {size}");
    }
    assert_eq!(launch(cl.queue.get(), kernel, 1, &[]), Err(cl::CL_INVALID_KERNEL_ARGS));
    set_argument(kernel, 2, &0);
    assert_eq!(query!(clGetKernelWorkGroupInfo(kernel, NULL, cl::CL_KERNEL_LOCAL_MEM_SIZE)).value::<u64>(), 1 << 30);
    assert_eq!(launch(cl.queue.get(), kernel, 1, &[]), Err(cl::CL_OUT_OF_RESOURCES));
}

#[test]
fn an_argument_keeps_no_buffer_alive_but_a_launch_does() {
    let cl = Cl::new();
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let copy = kernel(context, "kernel void k(global char *from, global char *to) { *to = *from; }");
    let (from, to, gate) = (buffer(context, 0, &[4]), buffer(context, 0, &[0]), crate::calls::user_event(context));
    set_argument(copy, 0, &from);
    set_argument(copy, 1, &to);
    launch(queue, copy, 1, &[gate]).unwrap();
    ok!(clReleaseMemObject(from));
    ok!(clSetUserEventStatus(gate, 0));
    assert_eq!(contents(queue, to), [4]);
    assert_eq!(launch(queue, copy, 1, &[]), Err(cl::CL_INVALID_KERNEL_ARGS));
}

#[test]
fn work_sizes_are_checked() {
    let cl = Cl::new();
    let (queue, most) = (cl.queue.get(), cl.device.max_work_group_size().unwrap());
    let run = |kernel, offset: &[usize], global: &[usize], local: &[usize]| {
        let dimensions = global.len().try_into().unwrap();
        let local = if local.is_empty() { null() } else { local.as_ptr() };
        enqueue!(clEnqueueNDRangeKernel(queue, kernel, dimensions, offset.as_ptr(), global.as_ptr(), local))
            .map_or_else(|error| error, wait)
    };
    let (free, zeros) = (kernel(cl.context.get(), "kernel void k() {}"), [0; 4]);
    assert_eq!(run(free, &zeros, &[1; 4], &[]), cl::CL_INVALID_WORK_DIMENSION);
    assert_eq!(run(free, &[usize::MAX], &[2], &[]), cl::CL_INVALID_GLOBAL_OFFSET);
    assert_eq!(run(free, &zeros, &[10], &[3]), cl::CL_INVALID_WORK_GROUP_SIZE);
    assert_eq!(run(free, &zeros, &[10], &[0]), cl::CL_INVALID_WORK_GROUP_SIZE);
    assert_eq!(run(free, &zeros, &[most, 2], &[most, 2]), cl::CL_INVALID_WORK_GROUP_SIZE);
    assert_eq!(run(free, &zeros, &[most + 1], &[most + 1]), cl::CL_INVALID_WORK_ITEM_SIZE);
    assert_eq!(run(free, &zeros, &[4, 0], &[]), 0);

    let fixed = kernel(cl.context.get(), "kernel __attribute__((reqd_work_group_size(2, 1, 1))) void k() {}");
    assert_eq!(run(fixed, &zeros, &[4], &[4]), cl::CL_INVALID_WORK_GROUP_SIZE);
    assert_eq!(run(fixed, &zeros, &[4], &[]), 0);
    let uneven = cl.build("kernel void k() {}", "-cl-std=CL3.0");
    let status = if cl.device.non_uniform_work_group_support().unwrap() { 0 } else { cl::CL_INVALID_WORK_GROUP_SIZE };
    assert_eq!(run(create!(clCreateKernel(uneven.get(), c"k".as_ptr())).unwrap(), &zeros, &[10], &[3]), status);
}

#[test]
fn a_clone_has_its_own_arguments() {
    let cl = Cl::new();
    let (queue, bytes) = (cl.queue.get(), buffer(cl.context.get(), 0, &[0; 2]));
    let original = kernel(cl.context.get(), "kernel void k(global char *p, char at) { p[at] = 1 + at; }");
    set_argument(original, 0, &bytes);
    set_argument(original, 1, &0_u8);
    let clone = create!(clCloneKernel(original)).unwrap();
    set_argument(clone, 1, &1_u8);
    launch(queue, original, 1, &[]).unwrap();
    ok!(clReleaseKernel(original));
    launch(queue, clone, 1, &[]).unwrap();
    assert_eq!(contents(queue, bytes), [1, 2]);
}

#[test]
fn kernels_need_a_build_and_then_forbid_another() {
    let program = program(Cl::new().context.get(), "kernel void a() {} kernel void b() {}");
    assert_eq!(create!(clCreateKernel(program, c"a".as_ptr())), Err(cl::CL_INVALID_PROGRAM_EXECUTABLE));
    assert_eq!(build(program, ""), 0);
    assert_eq!(create!(clCreateKernel(program, c"c".as_ptr())), Err(cl::CL_INVALID_KERNEL_NAME));
    let kernels = cl3::kernel::create_kernels_in_program(program).unwrap();
    let names = kernels.iter().map(|&kernel| query!(clGetKernelInfo(kernel, cl::CL_KERNEL_FUNCTION_NAME)).text());
    assert_eq!(names.collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(build(program, ""), cl::CL_INVALID_OPERATION);
    kernels.into_iter().for_each(|kernel| ok!(clReleaseKernel(kernel)));
    assert_eq!(build(program, ""), 0);
}

#[test]
fn printed_text_comes_before_the_launch_ends() {
    if role().is_some() {
        let cl = Cl::new();
        let greet = kernel(cl.context.get(), r#"kernel void k() { printf("said: kernel\n"); }"#);
        assert_eq!(wait(launch(cl.queue.get(), greet, 1, &[]).unwrap()), 0);
        return println!("said: host");
    }
    let daemon = Daemon::start(Transport::chosen());
    let child = daemon.client("client");
    assert_eq!([child.line("said: "), child.line("said: ")], ["kernel", "host"]);
}

#[test]
fn the_suggested_local_size_is_the_one_that_a_launch_gets_and_may_ask_for() {
    let cl = Cl::new();
    let (context, queue, sizes) = (cl.context.get(), cl.queue.get(), buffer(cl.context.get(), 0, &[0; 16]));
    let suggest = |kernel, global: [usize; 2]| {
        let mut local = [0; 3];
        let (sizes, answer) = (global.as_ptr(), local.as_mut_ptr());
        let status = extension!(clGetKernelSuggestedLocalWorkSizeKHR_t(queue, kernel, 2, null(), sizes, answer));
        if status == 0 { Ok(local) } else { Err(status) }
    };
    let tell = "p[0] = get_local_size(0); p[1] = get_local_size(1);";
    for (attribute, body) in [("", tell), ("", ""), ("__attribute__((reqd_work_group_size(3, 1, 1)))", tell)] {
        let kernel = kernel(context, &format!("kernel {attribute} void k(global ulong *p) {{ {body} }}"));
        assert_eq!(suggest(kernel, [3, 1]), Err(cl::CL_INVALID_KERNEL_ARGS));
        set_argument(kernel, 0, &sizes);
        assert_eq!(suggest(kernel, [3, 0]), Err(cl::CL_INVALID_GLOBAL_WORK_SIZE));
        for global in [[6, 10], [3 * 10_007, 2]] {
            let [x, y, untouched] = suggest(kernel, global).unwrap();
            assert_eq!((global[0] % x, global[1] % y, untouched), (0, 0, 0));
            enqueue!(clEnqueueNDRangeKernel(queue, kernel, 2, null(), global.as_ptr(), null())).unwrap();
            assert!(body.is_empty() || contents(queue, sizes) == [x, y].map(usize::to_ne_bytes).concat());
        }
    }
}

#[test]
fn the_cpu_has_opencl_3_1_whose_local_arguments_may_be_empty() {
    let cl = Cl::new();
    let (device, platform) = (cl.device.id(), cl.device.platform().unwrap());
    assert_eq!(query!(clGetDeviceInfo(device, cl::CL_DEVICE_VERSION)).text(), "OpenCL 3.1 ferricl");
    assert_eq!(
        query!(clGetDeviceInfo(device, cl::CL_DEVICE_NUMERIC_VERSION)).value::<u32>(),
        cl::make_version(3, 1, 0)
    );
    assert!(query!(clGetPlatformInfo(platform, cl::CL_PLATFORM_VERSION)).text().starts_with("OpenCL 3.1 "));
    let (context, queue) = (cl.context.get(), cl.queue.get());
    let (out, tell) =
        (buffer(context, 0, &[0]), kernel(context, "kernel void k(global char *p, local int *l) { *p = 7; }"));
    assert_eq!([set_argument(tell, 0, &out), call!(clSetKernelArg(tell, 1, 0, NULL))], [0; 2]);
    launch(queue, tell, 1, &[]).unwrap();
    assert_eq!(contents(queue, out), [7]);
}
