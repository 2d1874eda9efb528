//! What a parameter is comes from the vendor's compiler, and never from a value's size or a client's word.

use ferricl_integration_tests::Arg;
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::program::Program;
use opencl_sys as cl;

use crate::vendors_device;

#[test]
fn a_value_of_a_handles_size_stays_a_value_and_structures_have_their_sizes() {
    let source = "
        typedef ulong word;
        typedef struct { uchar bytes[300]; } block;
        struct pair { char low; int high; };
        kernel void without_parameters(void) {}
        kernel void k(global ulong *out, ulong a, word b, block c, struct pair d) {
            out[0] = a, out[1] = b, out[2] = c.bytes[299], out[3] = d.high;
        }";
    let cl = vendors_device();
    let (kernel, out) = (cl.kernel(source, "k"), cl.blank::<u64>(4));
    let Arg::Memory(handle) = out.arg() else { unreachable!() };
    let handle = handle.addr() as u64;
    let arguments = |block| [out.arg(), Arg::value(handle), Arg::value(!handle), Arg::Value(block), Arg::value([1, 9])];
    cl.run(&kernel, &arguments(vec![7; 300]), &[1], &[]);
    assert_eq!(cl.read(&out), [handle, !handle, 7, 9]);
    assert_eq!(cl.try_launch(&kernel, &arguments(vec![7; 299]), &[1], &[]).unwrap_err().0, cl::CL_INVALID_ARG_SIZE);
}

#[test]
fn a_sampler_under_another_name_takes_no_bytes() {
    let source = "typedef sampler_t word;\nkernel void k(word w) {}\n#define word ulong\n#define sampler_t int";
    let cl = vendors_device();
    let kernel = cl.kernel(source, "k");
    let refusal = cl.try_launch(&kernel, &[Arg::value(0x1000_u64)], &[1], &[]).unwrap_err();
    assert_eq!(refusal.0, cl::CL_INVALID_SAMPLER);
    let sampler = cl3::sampler::create_sampler_with_properties(cl.context.get(), [0].as_ptr()).unwrap();
    // SAFETY: the value is a handle. It is not launched, because PoCL 3.1 takes this parameter for a buffer.
    unsafe { kernel.set_arg(0, &sampler) }.unwrap();
}

#[test]
fn a_binary_that_calls_a_pointer_a_value_is_not_believed() {
    /// The magic, the version and the checksum.
    const HEAD: usize = 24;
    let cl = vendors_device();
    let mut binary = cl.build("kernel void k(global long *p) { *p = 1; }", "").get_binaries().unwrap().remove(0);
    // `kind: GLOBAL, name: "p"` becomes `kind: VALUE, size: 8`, with a byte of padding in the number.
    let at = binary.windows(5).position(|field| field == b"\x08\x02\x1a\x01p").unwrap();
    binary[at..at + 5].copy_from_slice(b"\x08\x01\x10\x88\x00");
    let checksum = crc32fast::hash(&binary[HEAD..]);
    binary[HEAD - 4..HEAD].copy_from_slice(&checksum.to_le_bytes());

    let program = Program::create_and_build_from_binary(&cl.context, &[&binary], "").unwrap();
    let launch = cl.try_launch(&Kernel::create(&program, "k").unwrap(), &[Arg::value(0x1000_u64)], &[1], &[]).unwrap();
    assert!(launch.wait().is_err());
    assert_eq!(launch.command_execution_status().unwrap().0, cl::CL_INVALID_ARG_VALUE);
    assert_eq!(cl.read(&cl.buffer(&[5])), [5], "the session goes on");
}

#[test]
fn a_run_of_launches_gives_each_its_own_arguments() {
    let cl = vendors_device();
    let add = cl.kernel("kernel void k(global uint *sum, uint value) { *sum = *sum * 31 + value; }", "k");
    // A new buffer may take the place of the last one in the worker.
    for _ in 0..20 {
        let (sums, mut want) = ([cl.buffer(&[0_u32]), cl.buffer(&[0_u32])], [0_u32; 2]);
        for step in 0..100_u32 {
            let (which, value) = (step as usize / 7 % 2, step / 3);
            cl.try_launch(&add, &[sums[which].arg(), Arg::value(value)], &[1], &[]).unwrap();
            want[which] = want[which].wrapping_mul(31).wrapping_add(value);
        }
        assert_eq!(sums.each_ref().map(|sum| cl.read(sum)[0]), want);
    }
}
