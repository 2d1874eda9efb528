//! TI's extensions.

use crate::{Workshop, dsp, output, status};
use ferricl_integration_tests::{Arg, ferricl};

#[test]
fn abort_and_exit_fail_only_their_own_launch() {
    let source = "void abort(void); void exit(int);
        kernel void k(global int *p, int how) { if (get_global_id(0) == 5) { if (how == 1) abort(); if (how == 2) exit(3); } p[get_global_id(0)] = how; }";
    let cl = dsp();
    let (kernel, out) = (cl.kernel(source, "k"), cl.blank::<i32>(64));
    let statuses =
        [1, 2, 3].map(|how| status(&cl.try_launch(&kernel, &[out.arg(), Arg::value(how)], &[64], &[2]).unwrap()));
    assert_eq!((statuses, cl.read(&out)), ([-7101, -7102, 0], vec![3; 64]));
}

#[test]
fn heaps_in_buffers_are_shared_by_the_cores_and_outlast_a_kernel() {
    let source = "kernel void start(global char *ddr) { __heap_init_ddr(ddr, 4096); }
        kernel void take(global uint *out, local char *l2) {
            __free_ddr(__calloc_ddr(10, 10));
            __heap_init_l2(l2, 256);
            out[get_global_id(0)] = __malloc_l2(100) && !__malloc_l2(200) ? (uint)__malloc_ddr(400) : 1;
        }";
    let cl = dsp();
    let (heap, out) = (cl.blank::<u8>(4096), cl.blank::<u32>(16));
    cl.run(&cl.kernel(source, "start"), &[heap.arg()], &[1], &[1]);
    cl.run(&cl.kernel(source, "take"), &[out.arg(), Arg::Local(256)], &[16], &[1]);
    let mut blocks: Vec<u32> = cl.read(&out).into_iter().filter(|&address| address != 0).collect();
    blocks.sort_unstable();
    assert!((8..=10).contains(&blocks.len()) && blocks.windows(2).all(|pair| pair[1] - pair[0] >= 400), "{blocks:x?}");
    assert!(blocks[blocks.len() - 1] + 400 - blocks[0] <= 4096, "{blocks:x?}");
}

#[test]
fn edma_copies_in_one_and_two_dimensions() {
    let source = r#"#include "dsp_edmamgr.h"
        kernel void k(global char *from, global char *to) {
            EdmaMgr_Handle channel = __ocl_EdmaMgr_alloc_intrakernel(1);
            EdmaMgr_copy1D1D(channel, (void *)from, (void *)to, 3);
            EdmaMgr_copy2D1D(channel, (void *)from, (void *)(to + 3), 2, 2, 4);
            EdmaMgr_copyFast(channel, (void *)(from + 2), (void *)(to + 7));
            EdmaMgr_copy1D2D(channel, (void *)from, (void *)(to + 11), 1, 2, 2);
            EdmaMgr_wait(channel);
            to[14] = channel ? '+' : '-';
        }"#;
    let cl = dsp();
    let (kernel, from, to) = (cl.kernel(source, "k"), cl.buffer(b"abcdefgh"), cl.buffer(&[b'.'; 15]));
    // More launches than a core has channels, none of which frees its own.
    (0..40).for_each(|_| cl.run(&kernel, &[from.arg(), to.arg()], &[1], &[1]));
    assert_eq!(cl.read(&to), b"abcabefcdgha.b+");
}

#[test]
fn header_gives_timeouts_on_chip_buffers_and_host_allocators() {
    let source = r#"#include "host.h"
        #include <ferricl/cl_ext_ti.h>
        int main(void) {
            const char *source = "kernel void k(global uint *p, int spin) { while (spin) __mfence(); *p = (uint)p >> 24; }";
            struct dsp dsp = open_dsp();
            cl_ulong on_chip;
            check(clGetDeviceInfo(dsp.device, CL_DEVICE_MSMC_MEM_SIZE_TI, sizeof on_chip, &on_chip, NULL), "the query");
            cl_uint *host = __malloc_msmc(on_chip);
            cl_mem buffer = clCreateBuffer(dsp.context, CL_MEM_USE_MSMC_TI | CL_MEM_USE_HOST_PTR, on_chip, host, NULL);
            cl_command_queue queue = clCreateCommandQueue(dsp.context, dsp.device, CL_QUEUE_KERNEL_TIMEOUT_COMPUTE_UNIT_TI, NULL);
            cl_program program = clCreateProgramWithSource(dsp.context, 1, &source, NULL, NULL);
            check(clBuildProgram(program, 0, NULL, "", NULL, NULL), "the build");
            cl_kernel kernel = clCreateKernel(program, "k", NULL);
            for (cl_int spin = 1, status; spin >= 0; spin--) {
                cl_event event;
                check(__ti_set_kernel_timeout_ms(kernel, spin ? 50 : 60000), "the timeout");
                clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
                clSetKernelArg(kernel, 1, sizeof spin, &spin);
                check(clEnqueueTask(queue, kernel, 0, NULL, &event), "the task");
                clWaitForEvents(1, &event);
                clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
                printf("%d ", status);
            }
            printf("%x %lu\n", *host, (unsigned long)on_chip >> 20);
        }"#;
    let workshop = Workshop::new();
    std::fs::copy(crate::example("host.h"), workshop.path("host.h")).unwrap();
    let host = workshop.host_program(&workshop.write("main.c", source));
    let server = std::env::var("FERRICL_TEST_SERVER").map(|address| format!("--server={address}"));
    assert_eq!(output(ferricl().arg("run").args(server).args(["--device", "dsp", "--"]).arg(host)), "-7103 0 8f 4\n");
}
