//! OpenCL C's built-in functions, against results worked out on the host.

mod atomics;
mod bytes_and_bits;
mod clock;
mod conversions;
mod float_atomics;
mod groups;
mod halves;
mod image_formats;
mod images;
mod integers;
mod math;
mod memory;
mod printf;

use bytemuck::Pod;
use ferricl_integration_tests::Cl;
use ferricl_integration_tests::opencl3::kernel::Kernel;

/// A type that OpenCL C has too.
trait Scalar: Pod {
    const NAME: &str;
}

macro_rules! scalars {
    ($($ty:ty = $name:literal),*) => { $(impl Scalar for $ty { const NAME: &str = $name; })* };
}
scalars!(i8 = "char", u8 = "uchar", i16 = "short", u16 = "ushort", i32 = "int", u32 = "uint");
scalars!(i64 = "long", u64 = "ulong", f32 = "float", f64 = "double");

/// The kernel `run` of a source in OpenCL C 3.0.
#[track_caller]
fn kernel(cl: &Cl, source: &str) -> Kernel {
    Kernel::create(&cl.build(source, "-cl-std=CL3.0"), "run").unwrap()
}

/// Evaluates each expression for each row of inputs, which it knows as `x`, `y` and `z`.
#[track_caller]
fn evaluate<I: Scalar, O: Scalar>(expressions: &[&str], rows: &[[I; 3]]) -> Vec<Vec<O>> {
    evaluate_with("", expressions, rows)
}

/// The same, with more build options.
#[track_caller]
fn evaluate_with<I: Scalar, O: Scalar>(options: &str, expressions: &[&str], rows: &[[I; 3]]) -> Vec<Vec<O>> {
    let (input, output, count) = (I::NAME, O::NAME, rows.len());
    let stores = expressions.iter().enumerate().map(|(n, value)| format!("out[{n} * {count} + i] = {value};\n"));
    let source = format!(
        "kernel void run(global const {input} *in, global {output} *out) {{
            size_t i = get_global_id(0);
            {input} x = in[3 * i], y = in[3 * i + 1], z = in[3 * i + 2];
            {}
        }}",
        stores.collect::<String>()
    );
    let cl = Cl::new();
    let (rows, out) = (cl.buffer(rows), cl.blank::<O>(count * expressions.len()));
    let kernel = Kernel::create(&cl.build(&source, &format!("-cl-std=CL3.0 {options}")), "run").unwrap();
    cl.run(&kernel, &[rows.arg(), out.arg()], &[count], &[]);
    cl.read(&out).chunks(count).map(<[O]>::to_vec).collect()
}

/// Checks conditions that a kernel evaluates after `setup`. A volatile `one` keeps them from being folded.
#[track_caller]
fn assert_in_kernel(setup: &str, conditions: &[&str]) {
    let stores: String = conditions.iter().enumerate().map(|(n, truth)| format!("out[{n}] = {truth};\n")).collect();
    let source = format!("kernel void run(global int *out) {{ volatile int one = 1; {setup}\n{stores} }}");
    let cl = Cl::new();
    let out = cl.blank::<i32>(conditions.len());
    cl.run(&kernel(&cl, &source), &[out.arg()], &[1], &[]);
    let failed: Vec<_> = conditions.iter().zip(cl.read(&out)).filter(|&(_, truth)| truth == 0).collect();
    assert!(failed.is_empty(), "{failed:#?}");
}
