//! The one platform: the devices of every server that answered when the library was first asked.

use std::sync::{Arc, OnceLock};

use ferricl_net::address::DEVICE_VARIABLE;
use ferricl_proto::selection;

use super::Device;
use super::handle::{Handle, Identity, object};
use crate::error::Result;
use crate::link::{self, RemoteDevice};
use crate::log;

pub struct Platform {
    identity: Identity,
    /// Never empty.
    pub devices: Vec<Arc<Device>>,
}

object!(Platform, "platform", CL_INVALID_PLATFORM, true);

impl Platform {
    /// Absent when there is no device to offer, because programs crash on an empty platform.
    pub fn get() -> Option<&'static Arc<Self>> {
        static PLATFORM: OnceLock<Option<Arc<Platform>>> = OnceLock::new();
        let make = || {
            crate::host::os::stay_loaded();
            let offered = link::discover().inspect_err(|error| log::error(&error.reason)).ok()?;
            let devices: Vec<_> = select(offered.leak()).into_iter().map(Device::root).collect();
            (!devices.is_empty()).then(|| Arc::new(Self { identity: Identity::default(), devices }))
        };
        PLATFORM.get_or_init(make).as_ref()
    }

    /// The platform that `handle` names. A null handle means this one.
    pub fn resolve(handle: Handle<Self>) -> Result<Arc<Self>> {
        Self::get().filter(|_| handle.is_null()).map_or_else(|| handle.get(), |platform| Ok(platform.clone()))
    }
}

/// The devices that `FERRICL_DEVICE` asks for.
fn select(devices: &[RemoteDevice]) -> Vec<&RemoteDevice> {
    let wanted = std::env::var_os(DEVICE_VARIABLE).unwrap_or_default().to_string_lossy().into_owned();
    let offered: Vec<_> = devices.iter().map(|device| &device.description).collect();
    let is_unknown = |name: &&str| !offered.is_empty() && !offered.iter().any(|device| device.answers_to(name));
    if let Some(name) = selection::names(&wanted).find(is_unknown) {
        let ids: Vec<_> = offered.iter().map(|device| device.id.as_str()).collect();
        log::error(format_args!(
            "{DEVICE_VARIABLE} asks for `{name}`, and the devices on offer are {}",
            ids.join(", ")
        ));
    }
    selection::select(&wanted, devices.chunk_by(RemoteDevice::shares_server_with), |device| &device.description)
}
