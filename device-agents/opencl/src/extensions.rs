//! The extensions that cross the wire. Any other is hidden, because it may need a function or an object that the
//! protocol lacks.

use std::ops::RangeInclusive;

/// These change only what the compiler accepts.
const OF_THE_COMPILER: &[&str] = &[
    "cl_khr_3d_image_writes",
    "cl_khr_async_work_group_copy_fence",
    "cl_khr_byte_addressable_store",
    "cl_khr_expect_assume",
    "cl_khr_extended_async_copies",
    "cl_khr_extended_bit_ops",
    "cl_khr_fp16",
    "cl_khr_fp64",
    "cl_khr_global_int32_base_atomics",
    "cl_khr_global_int32_extended_atomics",
    "cl_khr_int64_base_atomics",
    "cl_khr_int64_extended_atomics",
    "cl_khr_local_int32_base_atomics",
    "cl_khr_local_int32_extended_atomics",
    "cl_khr_select_fprounding_mode",
    "cl_khr_spirv_extended_debug_info",
    "cl_khr_spirv_linkonce_odr",
    "cl_khr_spirv_no_integer_wrap_decoration",
    "cl_khr_srgb_image_writes",
    "cl_khr_subgroup_ballot",
    "cl_khr_subgroup_clustered_reduce",
    "cl_khr_subgroup_extended_types",
    "cl_khr_subgroup_non_uniform_arithmetic",
    "cl_khr_subgroup_non_uniform_vote",
    "cl_khr_subgroup_rotate",
    "cl_khr_subgroup_shuffle",
    "cl_khr_subgroup_shuffle_relative",
    "cl_khr_work_group_uniform_arithmetic",
    "cl_amd_fp64",
    "cl_amd_media_ops",
    "cl_amd_media_ops2",
    "cl_amd_popcnt",
    "cl_amd_printf",
    "cl_amd_vec3",
    "cl_arm_integer_dot_product_accumulate_int16",
    "cl_arm_integer_dot_product_accumulate_int8",
    "cl_arm_integer_dot_product_int8",
    "cl_intel_bfloat16",
    "cl_intel_bfloat16_conversions",
    "cl_intel_devicelib_assert",
    "cl_intel_spirv_subgroups",
    "cl_intel_split_work_group_barrier",
    "cl_intel_subgroup_local_block_io",
    "cl_intel_subgroup_matrix_multiply_accumulate",
    "cl_intel_subgroups",
    "cl_intel_subgroups_char",
    "cl_intel_subgroups_long",
    "cl_intel_subgroups_short",
    "cl_intel_vec_len_hint",
    "cl_nv_compiler_options",
    "cl_nv_pragma_unroll",
    "cles_khr_int64",
];

/// The ICD has their functions.
const OF_THE_CLIENT: &[&str] = &[
    "cl_khr_create_command_queue",
    "cl_khr_depth_images",
    "cl_khr_device_uuid",
    "cl_khr_extended_versioning",
    "cl_khr_icd",
    "cl_khr_il_program",
    "cl_khr_image2d_from_buffer",
    "cl_khr_subgroups",
];

/// These add queries whose answers never change, which are passed on as bytes.
const WITH_QUERIES: &[(&str, &[RangeInclusive<u32>])] = &[
    ("cl_khr_integer_dot_product", &[0x1073..=0x1075]),
    ("cl_khr_kernel_clock", &[0x1076..=0x1076]),
    ("cl_khr_pci_bus_info", &[0x410f..=0x410f]),
    ("cl_ext_float_atomics", &[0x4231..=0x4233]),
    // Its free memory is what was free when the daemon started.
    ("cl_amd_device_attribute_query", &[0x4030..=0x404c]),
    ("cl_intel_device_attribute_query", &[0x4250..=0x4256]),
    ("cl_nv_device_attribute_query", &[0x4000..=0x400a]),
];

/// Features of OpenCL C that need objects which the protocol lacks.
const HIDDEN_FEATURES: &[&str] = &["__opencl_c_device_enqueue", "__opencl_c_pipes"];

pub fn crosses(extension: &str) -> bool {
    [OF_THE_COMPILER, OF_THE_CLIENT].iter().any(|list| list.contains(&extension))
        || WITH_QUERIES.iter().any(|(name, _)| *name == extension)
}

pub fn feature_crosses(feature: &str) -> bool {
    !HIDDEN_FEATURES.contains(&feature)
}

/// The `cl_device_info` values that an extension adds.
pub fn queries(extension: &str) -> impl Iterator<Item = u32> {
    WITH_QUERIES
        .iter()
        .filter(move |(name, _)| *name == extension)
        .flat_map(|(_, ranges)| ranges.iter().cloned().flatten())
}
