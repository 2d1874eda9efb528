//! The device's answers to `clGetDeviceInfo`.

use ferricl_abi::dsp;
use ferricl_core::printf;
use ferricl_proto::ti;
use ferricl_proto::v1::property::Value::{self, Long, Size, Text, Word};
use ferricl_proto::v1::{Device, DeviceKind, NameVersion, Property};
use opencl_sys as cl;

use crate::config::Config;
use crate::memory::{ALIGNMENT, Memory};

/// TI's queries: the size of the on-chip memory, of two further banks that this device lacks, and the largest
/// allocations in the main memory, those two banks, on-chip memory and local memory.
const FIRST_TI_QUERY: u32 = 0x4060;

/// The cores must have taken their share of `memory` by now.
pub fn describe(config: &Config, memory: &Memory) -> Device {
    let place = &memory.map.place;
    let (global, local) = (memory.room(&place.buffers).into(), memory.map.sizes.local.0.into());
    let on_chip = place.on_chip_buffers.as_ref().map_or(0, |section| memory.room(section).into());
    let ti_queries = (FIRST_TI_QUERY..).zip([on_chip, 0, 0, global, 0, 0, on_chip, local].map(Long));
    let extensions = dsp::EXTENSIONS.iter().copied().chain([ti::TIMEOUT_EXTENSION, ti::ALLOCATOR_EXTENSION]);
    let extensions = extensions.chain(Some(ti::ON_CHIP_EXTENSION).filter(|_| on_chip > 0));
    let properties = properties(config).into_iter().chain(vector_widths()).chain(images()).chain(ti_queries);
    let (processor, emulated) = (memory.map.processor, !memory.map.is_board());
    Device {
        kind: DeviceKind::Accelerator.into(),
        name: format!("{}{}", processor.title(), if emulated { ", emulated by qemu" } else { "" }),
        vendor: "ferricl".into(),
        emulated,
        only_installed_units: !processor.runs_loaded_code(),
        compute_units: config.cores,
        address_bits: 32,
        global_memory_bytes: global + on_chip,
        max_allocation_bytes: global,
        local_memory_bytes: local,
        max_work_group_size: dsp::MAX_WORK_GROUP_SIZE,
        max_work_item_sizes: vec![dsp::MAX_WORK_GROUP_SIZE; 3],
        extensions: extensions
            .map(|name| NameVersion { name: name.into(), version: cl::make_version(1, 0, 0) })
            .collect(),
        properties: properties.map(|(name, value)| (name, Property { value: Some(value) })).collect(),
        ..Device::default()
    }
}

fn properties(config: &Config) -> Vec<(u32, Value)> {
    let rounding = cl::CL_FP_ROUND_TO_NEAREST | cl::CL_FP_ROUND_TO_ZERO | cl::CL_FP_ROUND_TO_INF;
    let ieee = cl::CL_FP_DENORM | cl::CL_FP_INF_NAN | cl::CL_FP_FMA | rounding;
    let queues = cl::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | cl::CL_QUEUE_PROFILING_ENABLE | ti::QUEUE_TIMEOUT;
    let has_compiler = config.map.processor.runs_loaded_code();
    vec![
        (cl::CL_DEVICE_PROFILE, Text(if has_compiler { "FULL_PROFILE" } else { "EMBEDDED_PROFILE" }.into())),
        (cl::CL_DEVICE_VERSION, Text("OpenCL 1.2 ferricl".into())),
        (cl::CL_DEVICE_OPENCL_C_VERSION, Text("OpenCL C 1.2 ferricl".into())),
        (cl::CL_DRIVER_VERSION, Text(env!("CARGO_PKG_VERSION").into())),
        (cl::CL_DEVICE_VENDOR_ID, Word(0)),
        (cl::CL_DEVICE_MAX_CLOCK_FREQUENCY, Word(config.megahertz)),
        (cl::CL_DEVICE_ENDIAN_LITTLE, Word(cl::CL_TRUE)),
        (cl::CL_DEVICE_ERROR_CORRECTION_SUPPORT, Word(cl::CL_FALSE)),
        (cl::CL_DEVICE_HOST_UNIFIED_MEMORY, Word(cl::CL_FALSE)),
        (cl::CL_DEVICE_GLOBAL_MEM_CACHE_TYPE, Word(cl::CL_READ_WRITE_CACHE)),
        (cl::CL_DEVICE_GLOBAL_MEM_CACHELINE_SIZE, Word(64)),
        (cl::CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, Long(128 << 10)),
        (cl::CL_DEVICE_LOCAL_MEM_TYPE, Word(cl::CL_LOCAL)),
        (cl::CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE, Long(1 << 20)),
        (cl::CL_DEVICE_MAX_CONSTANT_ARGS, Word(128)),
        (cl::CL_DEVICE_MAX_PARAMETER_SIZE, Size(1024)),
        (cl::CL_DEVICE_MEM_BASE_ADDR_ALIGN, Word(8 * ALIGNMENT)),
        (cl::CL_DEVICE_MIN_DATA_TYPE_ALIGN_SIZE, Word(ALIGNMENT)),
        (cl::CL_DEVICE_SINGLE_FP_CONFIG, Long(ieee)),
        (cl::CL_DEVICE_DOUBLE_FP_CONFIG, Long(ieee)),
        (cl::CL_DEVICE_COMPILER_AVAILABLE, Word(has_compiler.into())),
        (cl::CL_DEVICE_LINKER_AVAILABLE, Word(has_compiler.into())),
        (cl::CL_DEVICE_BUILT_IN_KERNELS, Text(String::new())),
        (cl::CL_DEVICE_PRINTF_BUFFER_SIZE, Size(printf::BUFFER_BYTES as u64)),
        (cl::CL_DEVICE_EXECUTION_CAPABILITIES, Long(cl::CL_EXEC_KERNEL)),
        (cl::CL_DEVICE_QUEUE_ON_HOST_PROPERTIES, Long(queues)),
        (cl::CL_DEVICE_PROFILING_TIMER_RESOLUTION, Size(1)),
        (cl::CL_DEVICE_PREFERRED_INTEROP_USER_SYNC, Word(cl::CL_TRUE)),
    ]
}

/// The code for the DSP is scalar.
fn vector_widths() -> impl Iterator<Item = (u32, Value)> {
    let preferred = cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_CHAR..=cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE;
    let native = cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_CHAR..=cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_DOUBLE;
    let halves = [cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_HALF, cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_HALF];
    preferred.chain(native).map(|name| (name, Word(1))).chain(halves.map(|name| (name, Word(0))))
}

fn images() -> impl Iterator<Item = (u32, Value)> {
    let counts = [
        cl::CL_DEVICE_IMAGE_SUPPORT,
        cl::CL_DEVICE_MAX_READ_IMAGE_ARGS,
        cl::CL_DEVICE_MAX_WRITE_IMAGE_ARGS,
        cl::CL_DEVICE_MAX_SAMPLERS,
    ];
    let sizes = cl::CL_DEVICE_IMAGE2D_MAX_WIDTH..=cl::CL_DEVICE_IMAGE3D_MAX_DEPTH;
    let sizes = sizes.chain([cl::CL_DEVICE_IMAGE_MAX_ARRAY_SIZE, cl::CL_DEVICE_IMAGE_MAX_BUFFER_SIZE]);
    counts.into_iter().map(|name| (name, Word(0))).chain(sizes.map(|name| (name, Size(0))))
}
