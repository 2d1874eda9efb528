//! What the device answers about its arithmetic, its float atomics and its clocks.

use ferricl_abi::host_features;
use ferricl_abi::precompiled::Processor;
use ferricl_proto::v1::property::Value::{self, Long, Raw, Word};
use opencl_sys as cl;

use crate::machine::Machine;

/// `CL_DEVICE_SINGLE_FP_ATOMIC_CAPABILITIES_EXT`, and the same for `double` and `half`.
const FLOAT_ATOMIC_QUERIES: [u32; 3] = [0x4231, 0x4232, 0x4233];
/// Loads and stores, additions, and minima and maxima: in global memory, and in local memory.
const EVERY_FLOAT_ATOMIC: u64 = 0b111 | 0b111 << 16;

pub fn properties(machine: &Machine) -> impl Iterator<Item = (u32, Value)> {
    let rounding = cl::CL_FP_ROUND_TO_NEAREST | cl::CL_FP_ROUND_TO_ZERO | cl::CL_FP_ROUND_TO_INF;
    let ieee = cl::CL_FP_DENORM | cl::CL_FP_INF_NAN | cl::CL_FP_FMA | rounding;
    let dot_inputs =
        cl::CL_DEVICE_INTEGER_DOT_PRODUCT_INPUT_4x8BIT | cl::CL_DEVICE_INTEGER_DOT_PRODUCT_INPUT_4x8BIT_PACKED;
    let clocks = cl::CL_DEVICE_KERNEL_CLOCK_SCOPE_DEVICE_KHR
        | cl::CL_DEVICE_KERNEL_CLOCK_SCOPE_WORK_GROUP_KHR
        | cl::CL_DEVICE_KERNEL_CLOCK_SCOPE_SUB_GROUP_KHR;
    let fixed = [
        (cl::CL_DEVICE_HALF_FP_CONFIG, Long(ieee)),
        (cl::CL_DEVICE_SINGLE_FP_CONFIG, Long(ieee | cl::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT)),
        (cl::CL_DEVICE_DOUBLE_FP_CONFIG, Long(ieee)),
        (cl::CL_DEVICE_INTEGER_DOT_PRODUCT_CAPABILITIES, Long(dot_inputs)),
        (cl::CL_DEVICE_INTEGER_DOT_PRODUCT_ACCELERATION_PROPERTIES_8BIT, dot_acceleration()),
        (cl::CL_DEVICE_INTEGER_DOT_PRODUCT_ACCELERATION_PROPERTIES_4x8BIT_PACKED, dot_acceleration()),
        (cl::CL_DEVICE_KERNEL_CLOCK_CAPABILITIES_KHR, Long(clocks)),
    ];
    let atomics = FLOAT_ATOMIC_QUERIES.map(|query| (query, Long(EVERY_FLOAT_ATOMIC)));
    fixed.into_iter().chain(atomics).chain(vector_widths(machine))
}

/// A `cl_bool` for each of the three mixes of signs, and for each again with saturation. One instruction serves all.
fn dot_acceleration() -> Value {
    let accelerated = matches!(Processor::chosen(), Ok(None)) && host_features::has_dot_products();
    Raw(u32::from(accelerated).to_le_bytes().repeat(6).into())
}

/// Scalar code is preferred, since work-items fill the SIMD lanes.
fn vector_widths(machine: &Machine) -> impl Iterator<Item = (u32, Value)> {
    let widths = [
        (cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_CHAR, cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_CHAR, 1),
        (cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_SHORT, cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_SHORT, 2),
        (cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_INT, cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_INT, 4),
        (cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_LONG, cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_LONG, 8),
        (cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT, cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, 4),
        (cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE, cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_DOUBLE, 8),
        (cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_HALF, cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_HALF, 2),
    ];
    widths.into_iter().flat_map(|(preferred, native, bytes)| {
        [(preferred, Word(1)), (native, Word((machine.vector_bytes / bytes).min(16)))]
    })
}
