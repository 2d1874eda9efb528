//! Which devices, and so which platforms, have OpenCL 3.1.
//!
//! The library decides, and not the daemon, because an older library lacks some of what 3.1 requires.

use ferricl_proto::v1::property::Value;
use opencl_sys as cl;

use crate::object::{Device, Platform};

/// What 3.1 made core, and the daemon lists. The library adds the other extensions.
const REQUIRED_EXTENSIONS: [&str; 6] = [
    "cl_khr_extended_bit_ops",
    "cl_khr_integer_dot_product",
    "cl_khr_subgroup_extended_types",
    "cl_khr_subgroup_rotate",
    "cl_khr_subgroup_shuffle",
    "cl_khr_subgroup_shuffle_relative",
];

fn has_3_1(device: &Device) -> bool {
    let has_language = matches!(
        device.property(cl::CL_DEVICE_OPENCL_C_ALL_VERSIONS),
        Some(Value::NameVersions(list)) if list.items.iter().any(|item| item.version == cl::make_version(3, 1, 0))
    );
    has_language
        && device.description().answers_local_size_queries
        && device.property(cl::CL_DEVICE_SPIRV_CAPABILITIES).is_some()
        && REQUIRED_EXTENSIONS.iter().all(|name| device.has_extension(name))
}

/// The minor version of a device that has OpenCL 3. A vendor's 3.1 counts as 3.0, since not all of it crosses the wire.
pub fn minor_of_device(device: &Device) -> u32 {
    has_3_1(device).into()
}

pub fn minor_of_platform() -> u32 {
    Platform::get().is_some_and(|platform| platform.devices.iter().any(|device| has_3_1(device))).into()
}
