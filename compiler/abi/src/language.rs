//! The OpenCL C that the compiler accepts, which is what the CPU device advertises.

/// Versions of OpenCL C, as (major, minor).
pub const VERSIONS: &[(u32, u32)] = &[(1, 0), (1, 1), (1, 2), (3, 0), (3, 1)];

/// The extensions that a kernel can see.
pub const EXTENSIONS: &[&str] = &[
    "cl_ext_float_atomics",
    "cl_intel_subgroup_local_block_io",
    "cl_intel_subgroups",
    "cl_intel_subgroups_char",
    "cl_intel_subgroups_long",
    "cl_intel_subgroups_short",
    "cl_khr_3d_image_writes",
    "cl_khr_byte_addressable_store",
    "cl_khr_depth_images",
    "cl_khr_extended_bit_ops",
    "cl_khr_fp16",
    "cl_khr_fp64",
    "cl_khr_global_int32_base_atomics",
    "cl_khr_global_int32_extended_atomics",
    "cl_khr_int64_base_atomics",
    "cl_khr_int64_extended_atomics",
    "cl_khr_integer_dot_product",
    "cl_khr_kernel_clock",
    "cl_khr_local_int32_base_atomics",
    "cl_khr_local_int32_extended_atomics",
    "cl_khr_srgb_image_writes",
    "cl_khr_subgroup_ballot",
    "cl_khr_subgroup_clustered_reduce",
    "cl_khr_subgroup_extended_types",
    "cl_khr_subgroup_non_uniform_arithmetic",
    "cl_khr_subgroup_non_uniform_vote",
    "cl_khr_subgroup_rotate",
    "cl_khr_subgroup_shuffle",
    "cl_khr_subgroup_shuffle_relative",
];

/// The optional features of OpenCL C 3.0.
pub const FEATURES: &[&str] = &[
    "__opencl_c_3d_image_writes",
    "__opencl_c_atomic_order_acq_rel",
    "__opencl_c_atomic_order_seq_cst",
    "__opencl_c_atomic_scope_all_devices",
    "__opencl_c_atomic_scope_device",
    "__opencl_c_ext_fp16_global_atomic_add",
    "__opencl_c_ext_fp16_global_atomic_load_store",
    "__opencl_c_ext_fp16_global_atomic_min_max",
    "__opencl_c_ext_fp16_local_atomic_add",
    "__opencl_c_ext_fp16_local_atomic_load_store",
    "__opencl_c_ext_fp16_local_atomic_min_max",
    "__opencl_c_ext_fp32_global_atomic_add",
    "__opencl_c_ext_fp32_global_atomic_min_max",
    "__opencl_c_ext_fp32_local_atomic_add",
    "__opencl_c_ext_fp32_local_atomic_min_max",
    "__opencl_c_ext_fp64_global_atomic_add",
    "__opencl_c_ext_fp64_global_atomic_min_max",
    "__opencl_c_ext_fp64_local_atomic_add",
    "__opencl_c_ext_fp64_local_atomic_min_max",
    "__opencl_c_fp64",
    "__opencl_c_generic_address_space",
    "__opencl_c_images",
    "__opencl_c_int64",
    "__opencl_c_integer_dot_product_input_4x8bit",
    "__opencl_c_integer_dot_product_input_4x8bit_packed",
    "__opencl_c_kernel_clock_scope_device",
    "__opencl_c_kernel_clock_scope_sub_group",
    "__opencl_c_kernel_clock_scope_work_group",
    "__opencl_c_program_scope_global_variables",
    "__opencl_c_read_write_images",
    "__opencl_c_subgroups",
    "__opencl_c_work_group_collective_functions",
];

/// The macros that Clang defines only from OpenCL C 2.0 on, though their functions need nothing that 1.x lacks. It
/// declares the functions wherever the macros are defined.
pub fn early_macros() -> impl Iterator<Item = &'static str> {
    const FAMILIES: [&str; 4] = ["extended_bit_ops", "integer_dot_product", "kernel_clock", "cl_khr_subgroup_"];
    EXTENSIONS.iter().chain(FEATURES).copied().filter(|name| FAMILIES.iter().any(|family| name.contains(family)))
}

/// The sizes that a kernel may require of its sub-groups, on every processor.
pub const SUB_GROUP_SIZES: &[u64] = &[8, 16, 32];

/// The work-group functions reserve local memory for this many items.
pub const MAX_WORK_GROUP_SIZE: u64 = 4096;

/// The most bytes of one program-scope variable.
pub const MAX_VARIABLE_BYTES: u64 = 16 << 20;

/// A multiple of every SIMD width in use.
pub const PREFERRED_SIZE_MULTIPLE: u64 = 16;

/// The option that builds a program for a debugger.
pub const DEBUG_OPTION: &str = "-g";

/// The file name that a source has when it is built for a debugger, which must tell programs apart.
pub fn debug_source_name(source: &[u8]) -> String {
    format!("program-{:08x}.cl", crc32fast::hash(source))
}
