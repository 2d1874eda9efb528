//! The device's answers to `clGetDeviceInfo`: the driver's own, less what cannot cross the wire.

use std::collections::BTreeMap;

use ferricl_core::{Failure, image, require};
use ferricl_proto::v1::property::Value::{self, Long, Raw, Size, Text, Word};
use ferricl_proto::v1::{Device, DeviceKind, ImageFormat, NameVersion, NameVersions, Property, SupportedImageFormat};
use opencl_sys as cl;

use crate::driver::{self, Answer, Context};
use crate::extensions;

const WORDS: &[u32] = &[
    cl::CL_DEVICE_VENDOR_ID,
    cl::CL_DEVICE_MAX_CLOCK_FREQUENCY,
    cl::CL_DEVICE_ENDIAN_LITTLE,
    cl::CL_DEVICE_ERROR_CORRECTION_SUPPORT,
    cl::CL_DEVICE_GLOBAL_MEM_CACHE_TYPE,
    cl::CL_DEVICE_GLOBAL_MEM_CACHELINE_SIZE,
    cl::CL_DEVICE_LOCAL_MEM_TYPE,
    cl::CL_DEVICE_MEM_BASE_ADDR_ALIGN,
    cl::CL_DEVICE_MIN_DATA_TYPE_ALIGN_SIZE,
    cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_CHAR,
    cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_SHORT,
    cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_INT,
    cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_LONG,
    cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT,
    cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_DOUBLE,
    cl::CL_DEVICE_PREFERRED_VECTOR_WIDTH_HALF,
    cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_CHAR,
    cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_SHORT,
    cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_INT,
    cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_LONG,
    cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT,
    cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_DOUBLE,
    cl::CL_DEVICE_NATIVE_VECTOR_WIDTH_HALF,
    cl::CL_DEVICE_COMPILER_AVAILABLE,
    cl::CL_DEVICE_LINKER_AVAILABLE,
    cl::CL_DEVICE_MAX_CONSTANT_ARGS,
    cl::CL_DEVICE_PREFERRED_PLATFORM_ATOMIC_ALIGNMENT,
    cl::CL_DEVICE_PREFERRED_GLOBAL_ATOMIC_ALIGNMENT,
    cl::CL_DEVICE_PREFERRED_LOCAL_ATOMIC_ALIGNMENT,
    cl::CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT,
    cl::CL_DEVICE_WORK_GROUP_COLLECTIVE_FUNCTIONS_SUPPORT,
    cl::CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT,
    cl::CL_DEVICE_MAX_NUM_SUB_GROUPS,
    cl::CL_DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS,
    cl::CL_DEVICE_MAX_READ_IMAGE_ARGS,
    cl::CL_DEVICE_MAX_WRITE_IMAGE_ARGS,
    cl::CL_DEVICE_MAX_READ_WRITE_IMAGE_ARGS,
    cl::CL_DEVICE_MAX_SAMPLERS,
    cl::CL_DEVICE_IMAGE_PITCH_ALIGNMENT,
    cl::CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT,
    cl::CL_DEVICE_NUMERIC_VERSION,
    cl::CL_DEVICE_PREFERRED_INTEROP_USER_SYNC,
];

const LONGS: &[u32] = &[
    cl::CL_DEVICE_GLOBAL_MEM_CACHE_SIZE,
    cl::CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE,
    cl::CL_DEVICE_SINGLE_FP_CONFIG,
    cl::CL_DEVICE_DOUBLE_FP_CONFIG,
    cl::CL_DEVICE_HALF_FP_CONFIG,
    cl::CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES,
    cl::CL_DEVICE_ATOMIC_FENCE_CAPABILITIES,
    cl::CL_DEVICE_QUEUE_ON_HOST_PROPERTIES,
];

const SIZES: &[u32] = &[
    cl::CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE,
    cl::CL_DEVICE_MAX_PARAMETER_SIZE,
    cl::CL_DEVICE_PRINTF_BUFFER_SIZE,
    cl::CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE,
    cl::CL_DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE,
    cl::CL_DEVICE_IMAGE2D_MAX_WIDTH,
    cl::CL_DEVICE_IMAGE2D_MAX_HEIGHT,
    cl::CL_DEVICE_IMAGE3D_MAX_WIDTH,
    cl::CL_DEVICE_IMAGE3D_MAX_HEIGHT,
    cl::CL_DEVICE_IMAGE3D_MAX_DEPTH,
    cl::CL_DEVICE_IMAGE_MAX_ARRAY_SIZE,
    cl::CL_DEVICE_IMAGE_MAX_BUFFER_SIZE,
    cl::CL_DEVICE_PROFILING_TIMER_RESOLUTION,
];

const TEXTS: &[u32] =
    &[cl::CL_DEVICE_PROFILE, cl::CL_DEVICE_VERSION, cl::CL_DEVICE_OPENCL_C_VERSION, cl::CL_DRIVER_VERSION];

pub fn describe(context: &Context) -> Result<Device, Failure> {
    let device = context.device;
    let number = |name| device.info(name).map(|answer| answer.number());
    let version = version(&device.info(cl::CL_DEVICE_VERSION)?.text());
    require!(
        version >= (1, 2),
        cl::CL_INVALID_DEVICE,
        "the driver has OpenCL {}.{}, and 1.2 is needed",
        version.0,
        version.1
    );
    let extensions = extensions_of(device, version)?;
    let svm = if version >= (2, 0) { number(cl::CL_DEVICE_SVM_CAPABILITIES).unwrap_or(0) } else { 0 };
    let has_svm = svm & cl::CL_DEVICE_SVM_COARSE_GRAIN_BUFFER != 0;
    let has_usm = driver_has(device, "cl_intel_unified_shared_memory");
    let kinds = [
        (cl::CL_DEVICE_TYPE_GPU, DeviceKind::Gpu),
        (cl::CL_DEVICE_TYPE_CPU, DeviceKind::Cpu),
        (cl::CL_DEVICE_TYPE_ACCELERATOR, DeviceKind::Accelerator),
    ];
    let device_type = number(cl::CL_DEVICE_TYPE)?;
    let has_uuid = extensions.iter().any(|extension| extension.name == "cl_khr_device_uuid");
    let uuid = device.info(cl::CL_DEVICE_UUID_KHR).ok().filter(|uuid| has_uuid && uuid.0.len() == cl::CL_UUID_SIZE_KHR);
    let has_images = number(cl::CL_DEVICE_IMAGE_SUPPORT)? != 0;
    Ok(Device {
        kind: kinds
            .iter()
            .find(|(bit, _)| device_type & bit != 0)
            .map_or(DeviceKind::Unspecified, |kind| kind.1)
            .into(),
        name: device.info(cl::CL_DEVICE_NAME)?.text(),
        vendor: device.info(cl::CL_DEVICE_VENDOR)?.text(),
        uuid: uuid.unwrap_or_default().0.into(),
        compute_units: device.info(cl::CL_DEVICE_MAX_COMPUTE_UNITS)?.word(),
        address_bits: device.info(cl::CL_DEVICE_ADDRESS_BITS)?.word(),
        global_memory_bytes: number(cl::CL_DEVICE_GLOBAL_MEM_SIZE)?,
        max_allocation_bytes: number(cl::CL_DEVICE_MAX_MEM_ALLOC_SIZE)?,
        local_memory_bytes: number(cl::CL_DEVICE_LOCAL_MEM_SIZE)?,
        max_work_group_size: number(cl::CL_DEVICE_MAX_WORK_GROUP_SIZE)?,
        max_work_item_sizes: device.info(cl::CL_DEVICE_MAX_WORK_ITEM_SIZES)?.sizes().into_iter().take(3).collect(),
        image_formats: if has_images { image_formats(context, version)? } else { Vec::new() },
        properties: properties(device, version, &extensions)
            .into_iter()
            .map(|(name, value)| (name, Property { value: Some(value) }))
            .collect(),
        extensions,
        answers_sub_group_queries: true,
        records_commands: true,
        chooses_addresses: has_svm,
        // Both are made of coarse-grained SVM here. A program that would prefer them is faster without, so they are
        // offered only where the driver offers one.
        has_unified_memory: has_svm && (has_usm || svm & cl::CL_DEVICE_SVM_FINE_GRAIN_BUFFER != 0),
        platform_vendor: device.platform_info(cl::CL_PLATFORM_VENDOR)?.text(),
        platform_version: device.platform_info(cl::CL_PLATFORM_VERSION)?.text(),
        ..Device::default()
    })
}

fn driver_has(device: driver::Device, extension: &str) -> bool {
    device.info(cl::CL_DEVICE_EXTENSIONS).unwrap_or_default().text().split_whitespace().any(|name| name == extension)
}

/// An older driver may lack `clCreateProgramWithIL` or `clSetProgramSpecializationConstant`.
const FIRST_WITH_SPIRV: (u32, u32) = (2, 2);

pub fn reads_spirv(device: &Device) -> bool {
    let versions = device.properties.get(&cl::CL_DEVICE_IL_VERSION).and_then(|property| property.value.as_ref());
    matches!(versions, Some(Text(versions)) if versions.contains("SPIR-V"))
}

/// A numeric property. One that the device does not report is zero.
pub fn number(device: &Device, name: u32) -> u64 {
    match device.properties.get(&name).and_then(|property| property.value.as_ref()) {
        Some(&Word(word)) => word.into(),
        Some(&(Long(number) | Size(number))) => number,
        _ => 0,
    }
}

fn properties(device: driver::Device, version: (u32, u32), extensions: &[NameVersion]) -> BTreeMap<u32, Value> {
    let mut all = BTreeMap::new();
    let mut pass_on = |names: &[u32], value: fn(Answer) -> Value| {
        all.extend(names.iter().filter_map(|&name| Some((name, value(device.info(name).ok()?)))));
    };
    pass_on(WORDS, |answer| Word(answer.word()));
    pass_on(LONGS, |answer| Long(answer.number()));
    pass_on(SIZES, |answer| Size(answer.number()));
    pass_on(TEXTS, |answer| Text(answer.text()));
    pass_on(&[cl::CL_DEVICE_OPENCL_C_ALL_VERSIONS], |answer| list(name_versions(&answer)));
    pass_on(&[cl::CL_DEVICE_OPENCL_C_FEATURES], |answer| {
        list(name_versions(&answer).filter(|feature| extensions::feature_crosses(&feature.name)))
    });
    let added = extensions.iter().flat_map(|extension| extensions::queries(&extension.name));
    pass_on(&Vec::from_iter(added.chain([cl::CL_DRIVER_UUID_KHR])), |answer| Raw(answer.0.into()));
    if driver_has(device, "cl_intel_required_subgroup_size") {
        let as_longs = |answer: Answer| Raw(answer.sizes().into_iter().flat_map(u64::to_le_bytes).collect());
        pass_on(&[cl::CL_DEVICE_SUB_GROUP_SIZES_INTEL], as_longs);
    }
    let il = |name| device.info(name).ok().filter(|_| version >= FIRST_WITH_SPIRV).unwrap_or_default();
    all.extend([
        (cl::CL_DEVICE_HOST_UNIFIED_MEMORY, Word(cl::CL_FALSE)),
        (cl::CL_DEVICE_EXECUTION_CAPABILITIES, Long(cl::CL_EXEC_KERNEL)),
        (cl::CL_DEVICE_PARTITION_MAX_SUB_DEVICES, Word(0)),
        (cl::CL_DEVICE_BUILT_IN_KERNELS, Text(String::new())),
        (cl::CL_DEVICE_BUILT_IN_KERNELS_WITH_VERSION, list([])),
        (cl::CL_DEVICE_IL_VERSION, Text(il(cl::CL_DEVICE_IL_VERSION).text())),
        (cl::CL_DEVICE_ILS_WITH_VERSION, list(name_versions(&il(cl::CL_DEVICE_ILS_WITH_VERSION)))),
    ]);
    if let Some(Long(flags)) = all.get_mut(&cl::CL_DEVICE_QUEUE_ON_HOST_PROPERTIES) {
        // An out-of-order queue is made of the driver's in-order ones.
        *flags = *flags & cl::CL_QUEUE_PROFILING_ENABLE | cl::CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
    }
    // OpenCL 2 requires pipes and on-device queues.
    if let ((2, minor), Some(Text(text))) = (version, all.get_mut(&cl::CL_DEVICE_VERSION)) {
        *text = text.replacen(&format!("2.{minor}"), "1.2", 1);
        all.insert(cl::CL_DEVICE_NUMERIC_VERSION, Word(cl::make_version(1, 2, 0)));
    }
    all
}

/// The numbers in a text such as "OpenCL 3.0 CUDA".
fn version(text: &str) -> (u32, u32) {
    let (major, minor) = text.split(' ').nth(1).and_then(|numbers| numbers.split_once('.')).unwrap_or_default();
    (major.parse().unwrap_or(1), minor.parse().unwrap_or(0))
}

fn extensions_of(device: driver::Device, version: (u32, u32)) -> Result<Vec<NameVersion>, Failure> {
    let versioned: Vec<_> =
        name_versions(&device.info(cl::CL_DEVICE_EXTENSIONS_WITH_VERSION).unwrap_or_default()).collect();
    let with_version = |name: &str| {
        let known = versioned.iter().find(|extension| extension.name == name).cloned();
        known.unwrap_or_else(|| NameVersion { name: name.into(), version: cl::make_version(1, 0, 0) })
    };
    let names = device.info(cl::CL_DEVICE_EXTENSIONS)?.text();
    let works =
        |name: &&str| extensions::crosses(name) && (*name != "cl_khr_il_program" || version >= FIRST_WITH_SPIRV);
    Ok(names.split_whitespace().filter(works).map(with_version).collect())
}

fn name_versions(answer: &Answer) -> impl Iterator<Item = NameVersion> {
    answer.0.chunks_exact(size_of::<cl::cl_name_version>()).map(|item| {
        let (version, name) = item.split_at(size_of::<cl::cl_version>());
        NameVersion { name: Answer(name.into()).text(), version: Answer(version.into()).word() }
    })
}

fn list(items: impl IntoIterator<Item = NameVersion>) -> Value {
    Value::NameVersions(NameVersions { items: items.into_iter().collect() })
}

fn image_formats(context: &Context, version: (u32, u32)) -> Result<Vec<SupportedImageFormat>, Failure> {
    let (read, write) = (context.image_formats(cl::CL_MEM_READ_ONLY)?, context.image_formats(cl::CL_MEM_WRITE_ONLY)?);
    let both = (version >= (2, 0)).then(|| context.image_formats(cl::CL_MEM_KERNEL_READ_AND_WRITE).ok());
    let both = both.flatten().unwrap_or_default();
    // Drivers disagree on the size of a pixel that has padding, and so would transfer other bytes than were checked.
    let is_plain = |format: &&ImageFormat| {
        let padded = [cl::CL_Rx, cl::CL_RGx, cl::CL_RGBx, cl::CL_sRGBx].contains(&format.channel_order);
        !padded && image::pixel_bytes(**format).is_some_and(usize::is_power_of_two)
    };
    let supported = |format: &ImageFormat| SupportedImageFormat {
        format: Some(*format),
        read: read.contains(format),
        write: write.contains(format),
        read_write: both.contains(format),
    };
    Ok(read
        .iter()
        .chain(write.iter().filter(|format| !read.contains(format)))
        .filter(is_plain)
        .map(supported)
        .collect())
}
