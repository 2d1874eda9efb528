//! The device's answers to `clGetDeviceInfo`.

use ferricl_abi::call::ALIGNMENT;
use ferricl_abi::{il, image, language};
use ferricl_core::printf;
use ferricl_proto::v1::property::Value::{self, Long, Size, Text, Word};
use ferricl_proto::v1::{AddressRange, Device, DeviceKind, NameVersion, NameVersions, Property, SupportedImageFormat};
use opencl_sys as cl;

use crate::machine::Machine;
use crate::numbers;

const LOCAL_MEMORY_BYTES: u64 = 256 << 10;
const MAX_IMAGE_PIXELS: u64 = 1 << 30;

/// Far from where Linux puts programs, heaps and mappings, so that it is free in clients too.
pub const SHARED_ADDRESSES: AddressRange = if cfg!(target_arch = "x86_64") {
    AddressRange { start: 1 << 45, size: 1 << 42 }
} else {
    AddressRange { start: 1 << 37, size: 1 << 37 }
};

/// Extensions that add nothing to the language.
const API_EXTENSIONS: &[&str] = &[
    "cl_intel_spirv_subgroups",
    "cl_khr_expect_assume",
    "cl_khr_il_program",
    "cl_khr_image2d_from_buffer",
    "cl_khr_spirv_linkonce_odr",
    "cl_khr_spirv_no_integer_wrap_decoration",
];

pub fn describe(machine: &Machine) -> Device {
    // The rest is left to the system and to the programs themselves.
    let global_memory_bytes = (machine.memory_bytes / 4 * 3) & !0xf_ffff;
    let max_allocation_bytes = global_memory_bytes / 2;
    let supported = |format| SupportedImageFormat { format: Some(format), read: true, write: true, read_write: true };
    let properties = [hardware(machine, max_allocation_bytes), language(), images(max_allocation_bytes), runtime()];
    let properties = properties.into_iter().flatten().chain(numbers::properties(machine));
    Device {
        kind: DeviceKind::Cpu.into(),
        name: machine.model.clone(),
        vendor: machine.vendor.clone(),
        compute_units: machine.cores,
        address_bits: usize::BITS,
        global_memory_bytes,
        max_allocation_bytes,
        local_memory_bytes: LOCAL_MEMORY_BYTES,
        max_work_group_size: language::MAX_WORK_GROUP_SIZE,
        max_work_item_sizes: vec![language::MAX_WORK_GROUP_SIZE; 3],
        extensions: language::EXTENSIONS.iter().chain(API_EXTENSIONS).map(|name| extension(name)).collect(),
        image_formats: image::formats().map(supported).collect(),
        properties: properties.map(|(name, value)| (name, Property { value: Some(value) })).collect(),
        shared_addresses: Some(SHARED_ADDRESSES),
        ..Device::default()
    }
}

fn hardware(machine: &Machine, max_allocation_bytes: u64) -> Vec<(u32, Value)> {
    let pci_vendor = match &*machine.vendor {
        "GenuineIntel" => 0x8086,
        "AuthenticAMD" => 0x1022,
        _ if cfg!(target_arch = "aarch64") => 0x13b5,
        _ => 0,
    };
    let alignment = u32::try_from(ALIGNMENT).expect("the alignment is small");
    vec![
        (cl::CL_DEVICE_VENDOR_ID, Word(pci_vendor)),
        (cl::CL_DEVICE_MAX_CLOCK_FREQUENCY, Word(machine.megahertz)),
        (cl::CL_DEVICE_ENDIAN_LITTLE, Word(cl::CL_TRUE)),
        (cl::CL_DEVICE_ERROR_CORRECTION_SUPPORT, Word(cl::CL_FALSE)),
        (cl::CL_DEVICE_HOST_UNIFIED_MEMORY, Word(cl::CL_FALSE)),
        (cl::CL_DEVICE_GLOBAL_MEM_CACHE_TYPE, Word(cl::CL_READ_WRITE_CACHE)),
        (cl::CL_DEVICE_GLOBAL_MEM_CACHELINE_SIZE, Word(64)),
        (cl::CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, Long(machine.cache_bytes)),
        (cl::CL_DEVICE_LOCAL_MEM_TYPE, Word(cl::CL_GLOBAL)),
        (cl::CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE, Long(max_allocation_bytes.min(16 << 20))),
        (cl::CL_DEVICE_MEM_BASE_ADDR_ALIGN, Word(8 * alignment)),
        (cl::CL_DEVICE_MIN_DATA_TYPE_ALIGN_SIZE, Word(alignment)),
        (cl::CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE, Size(language::PREFERRED_SIZE_MULTIPLE)),
    ]
}

fn language() -> Vec<(u32, Value)> {
    let list = |items| Value::NameVersions(NameVersions { items });
    let versions = language::VERSIONS.iter().map(|&version| named("OpenCL C", version)).collect();
    let features = language::FEATURES.iter().map(|name| named(name, (3, 0))).collect();
    let ils = il::VERSIONS.iter().map(|&version| named("SPIR-V", version)).collect();
    let il_names: Vec<_> = il::VERSIONS.iter().map(|(major, minor)| format!("SPIR-V_{major}.{minor}")).collect();
    let capabilities = il::CAPABILITIES.iter().flat_map(|&capability| (capability as u32).to_le_bytes());
    let sub_group_sizes = language::SUB_GROUP_SIZES.iter().flat_map(|size| size.to_le_bytes());
    let most_sub_groups = u32::try_from(language::MAX_WORK_GROUP_SIZE).expect("work-groups are not that large");
    let atomics = cl::CL_DEVICE_ATOMIC_ORDER_RELAXED
        | cl::CL_DEVICE_ATOMIC_ORDER_ACQ_REL
        | cl::CL_DEVICE_ATOMIC_ORDER_SEQ_CST
        | cl::CL_DEVICE_ATOMIC_SCOPE_WORK_GROUP
        | cl::CL_DEVICE_ATOMIC_SCOPE_DEVICE
        | cl::CL_DEVICE_ATOMIC_SCOPE_ALL_DEVICES;
    vec![
        (cl::CL_DEVICE_COMPILER_AVAILABLE, Word(cl::CL_TRUE)),
        (cl::CL_DEVICE_LINKER_AVAILABLE, Word(cl::CL_TRUE)),
        (cl::CL_DEVICE_OPENCL_C_VERSION, Text("OpenCL C 1.2 ferricl".into())),
        (cl::CL_DEVICE_OPENCL_C_ALL_VERSIONS, list(versions)),
        (cl::CL_DEVICE_OPENCL_C_FEATURES, list(features)),
        (cl::CL_DEVICE_IL_VERSION, Text(il_names.join(" "))),
        (cl::CL_DEVICE_ILS_WITH_VERSION, list(ils)),
        (cl::CL_DEVICE_SPIRV_EXTENDED_INSTRUCTION_SETS, Text(il::INSTRUCTION_SET.into())),
        (cl::CL_DEVICE_SPIRV_EXTENSIONS, Text(il::EXTENSIONS.join(" "))),
        (cl::CL_DEVICE_SPIRV_CAPABILITIES, Value::Raw(capabilities.collect())),
        (cl::CL_DEVICE_BUILT_IN_KERNELS, Text(String::new())),
        (cl::CL_DEVICE_BUILT_IN_KERNELS_WITH_VERSION, list(Vec::new())),
        (cl::CL_DEVICE_MAX_PARAMETER_SIZE, Size(4096)),
        (cl::CL_DEVICE_MAX_CONSTANT_ARGS, Word(128)),
        (cl::CL_DEVICE_PRINTF_BUFFER_SIZE, Size(printf::BUFFER_BYTES as u64)),
        (cl::CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE, Size(language::MAX_VARIABLE_BYTES)),
        (cl::CL_DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE, Size(language::MAX_VARIABLE_BYTES)),
        (cl::CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES, Long(atomics)),
        (cl::CL_DEVICE_ATOMIC_FENCE_CAPABILITIES, Long(atomics | cl::CL_DEVICE_ATOMIC_SCOPE_WORK_ITEM)),
        (cl::CL_DEVICE_PREFERRED_PLATFORM_ATOMIC_ALIGNMENT, Word(0)),
        (cl::CL_DEVICE_PREFERRED_GLOBAL_ATOMIC_ALIGNMENT, Word(0)),
        (cl::CL_DEVICE_PREFERRED_LOCAL_ATOMIC_ALIGNMENT, Word(0)),
        (cl::CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT, Word(cl::CL_TRUE)),
        (cl::CL_DEVICE_WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT, Word(cl::CL_TRUE)),
        (cl::CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT, Word(cl::CL_TRUE)),
        (cl::CL_DEVICE_MAX_NUM_SUB_GROUPS, Word(most_sub_groups)),
        (cl::CL_DEVICE_SUB_GROUP_SIZES_INTEL, Value::Raw(sub_group_sizes.collect())),
        (cl::CL_DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS, Word(cl::CL_FALSE)),
    ]
}

fn images(max_allocation_bytes: u64) -> Vec<(u32, Value)> {
    vec![
        (cl::CL_DEVICE_IMAGE_SUPPORT, Word(cl::CL_TRUE)),
        (cl::CL_DEVICE_MAX_READ_IMAGE_ARGS, Word(128)),
        (cl::CL_DEVICE_MAX_WRITE_IMAGE_ARGS, Word(128)),
        (cl::CL_DEVICE_MAX_READ_WRITE_IMAGE_ARGS, Word(128)),
        (cl::CL_DEVICE_MAX_SAMPLERS, Word(32)),
        (cl::CL_DEVICE_IMAGE2D_MAX_WIDTH, Size(16384)),
        (cl::CL_DEVICE_IMAGE2D_MAX_HEIGHT, Size(16384)),
        (cl::CL_DEVICE_IMAGE3D_MAX_WIDTH, Size(2048)),
        (cl::CL_DEVICE_IMAGE3D_MAX_HEIGHT, Size(2048)),
        (cl::CL_DEVICE_IMAGE3D_MAX_DEPTH, Size(2048)),
        (cl::CL_DEVICE_IMAGE_MAX_ARRAY_SIZE, Size(2048)),
        (cl::CL_DEVICE_IMAGE_MAX_BUFFER_SIZE, Size(MAX_IMAGE_PIXELS.min(max_allocation_bytes / 16))),
        (cl::CL_DEVICE_IMAGE_PITCH_ALIGNMENT, Word(1)),
        (cl::CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT, Word(1)),
    ]
}

fn runtime() -> Vec<(u32, Value)> {
    let queues = cl::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | cl::CL_QUEUE_PROFILING_ENABLE;
    vec![
        (cl::CL_DEVICE_PROFILE, Text("FULL_PROFILE".into())),
        (cl::CL_DEVICE_VERSION, Text("OpenCL 3.0 ferricl".into())),
        (cl::CL_DEVICE_NUMERIC_VERSION, Word(cl::make_version(3, 0, 0))),
        (cl::CL_DRIVER_VERSION, Text(env!("CARGO_PKG_VERSION").into())),
        (cl::CL_DEVICE_EXECUTION_CAPABILITIES, Long(cl::CL_EXEC_KERNEL)),
        (cl::CL_DEVICE_QUEUE_ON_HOST_PROPERTIES, Long(queues)),
        (cl::CL_DEVICE_PROFILING_TIMER_RESOLUTION, Size(1)),
        (cl::CL_DEVICE_PREFERRED_INTEROP_USER_SYNC, Word(cl::CL_TRUE)),
    ]
}

fn extension(name: &str) -> NameVersion {
    named(name, if name == "cl_khr_integer_dot_product" { (2, 0) } else { (1, 0) })
}

fn named(name: &str, (major, minor): (u32, u32)) -> NameVersion {
    NameVersion { name: name.into(), version: cl::make_version(major, minor, 0) }
}
