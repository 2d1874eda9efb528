//! The names and numbers of TI's OpenCL extensions, which the DSP has.

pub const ON_CHIP_EXTENSION: &str = "cl_ti_msmc_buffers";
/// `CL_MEM_USE_MSMC_TI`.
pub const MEMORY_ON_CHIP: u64 = 1 << 20;

/// The extension that has `__malloc_ddr` and the related functions.
pub const ALLOCATOR_EXTENSION: &str = "cl_ti_clmalloc";

pub const TIMEOUT_EXTENSION: &str = "cl_ti_kernel_timeout_compute_unit";
/// `CL_QUEUE_KERNEL_TIMEOUT_COMPUTE_UNIT_TI`.
pub const QUEUE_TIMEOUT: u64 = 1 << 20;

/// The statuses of a kernel's event.
pub const KERNEL_ABORT: i32 = -7101;
pub const KERNEL_EXIT: i32 = -7102;
pub const KERNEL_TIMEOUT: i32 = -7103;

/// A program binary for the DSP may be text that starts with one of these, and lists units that are installed on the
/// daemon, or their kernels.
pub const UNITS_PREFIX: &str = "units=";
pub const KERNELS_PREFIX: &str = "kernels=";

/// Whether a build option is the path of an object or an archive, which the DSP links in.
pub fn names_object(option: &[u8]) -> bool {
    !option.starts_with(b"-") && [".o", ".obj", ".a", ".lib"].iter().any(|ending| option.ends_with(ending.as_bytes()))
}
