//! A device or sub-device, and what its daemon has said that it can do.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ferricl_proto::v1::property::Value;
use ferricl_proto::v1::{self, DeviceKind};
use opencl_sys as cl;

use super::handle::{Identity, object};
use crate::link::RemoteDevice;

pub struct Device {
    identity: Identity,
    pub remote: &'static RemoteDevice,
    pub parent: Option<Arc<Device>>,
    pub compute_units: u32,
    /// The properties that made this sub-device.
    pub partition: Vec<isize>,
    /// The program has asked how many parts an equal partition into all of the compute units gives, and was told one.
    pub is_whole_counted: AtomicBool,
}

object!(Device, "device", CL_INVALID_DEVICE, true);

impl Device {
    pub fn root(remote: &'static RemoteDevice) -> Arc<Self> {
        let (identity, parent, partition, is_whole_counted) = Default::default();
        let compute_units = remote.description.compute_units;
        Arc::new(Self { identity, remote, parent, compute_units, partition, is_whole_counted })
    }

    pub fn sub_device(self: &Arc<Self>, compute_units: u32, partition: Vec<isize>) -> Arc<Self> {
        let ((identity, is_whole_counted), parent) = (Default::default(), Some(self.clone()));
        Arc::new(Self { identity, remote: self.remote, parent, compute_units, partition, is_whole_counted })
    }

    /// This device, then its parent, and so on.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |device| device.parent.as_deref())
    }

    pub fn description(&self) -> &'static v1::Device {
        &self.remote.description
    }

    pub fn device_type(&self) -> cl::cl_device_type {
        match self.description().kind() {
            DeviceKind::Cpu => cl::CL_DEVICE_TYPE_CPU,
            DeviceKind::Gpu => cl::CL_DEVICE_TYPE_GPU,
            DeviceKind::Accelerator => cl::CL_DEVICE_TYPE_ACCELERATOR,
            DeviceKind::Unspecified => cl::CL_DEVICE_TYPE_CUSTOM,
        }
    }

    pub fn property(&self, name: cl::cl_device_info) -> Option<&'static Value> {
        self.description().properties.get(&name)?.value.as_ref()
    }

    /// A numeric property. One that the device does not report is zero.
    pub fn number(&self, name: cl::cl_device_info) -> u64 {
        match self.property(name) {
            Some(&Value::Word(word)) => word.into(),
            Some(&(Value::Long(number) | Value::Size(number))) => number,
            _ => 0,
        }
    }

    pub fn text(&self, name: cl::cl_device_info) -> &'static str {
        match self.property(name) {
            Some(Value::Text(text)) => text,
            _ => "",
        }
    }

    /// The major and minor numbers of `CL_DEVICE_VERSION`.
    pub fn version(&self) -> (u32, u32) {
        let parse = || {
            let (major, minor) = self.text(cl::CL_DEVICE_VERSION).split(' ').nth(1)?.split_once('.')?;
            Some((major.parse().ok()?, minor.parse().ok()?))
        };
        parse().unwrap_or((1, 0))
    }

    pub fn has_extension(&self, name: &str) -> bool {
        self.description().extensions.iter().any(|extension| extension.name == name)
    }

    pub fn has_images(&self) -> bool {
        !self.description().image_formats.is_empty()
    }

    pub fn has_il(&self) -> bool {
        !self.text(cl::CL_DEVICE_IL_VERSION).is_empty()
    }

    /// Shared virtual memory needs pointers of the host's size.
    pub fn has_svm(&self) -> bool {
        let description = self.description();
        crate::host::os::HAS_SHARED_ADDRESSES
            && (description.shared_addresses.is_some() || description.chooses_addresses)
            && description.address_bits == usize::BITS
    }

    /// Unified shared memory, and with it fine-grained SVM.
    pub fn has_usm(&self) -> bool {
        self.has_svm() && self.description().has_unified_memory
    }

    /// The most sub-devices that this one can be split into: one for each compute unit, unless the device says fewer.
    pub fn max_sub_devices(&self) -> u32 {
        let allowed = match self.property(cl::CL_DEVICE_PARTITION_MAX_SUB_DEVICES) {
            Some(&Value::Word(allowed)) => allowed,
            _ => u32::MAX,
        };
        if self.compute_units > 1 { allowed.min(self.compute_units) } else { 0 }
    }

    /// The bytes to which a sub-buffer must be aligned.
    pub fn alignment(&self) -> u64 {
        (self.number(cl::CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8).max(1)
    }
}
