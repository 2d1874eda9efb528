//! The one platform: the devices of every server that answered when the library was first asked.

use std::sync::{Arc, OnceLock};

use ferricl_proto::address::DEVICE_VARIABLE;

use super::Device;
use super::handle::{Identity, object};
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
            let offered = link::discover().inspect_err(|error| log::error(&error.reason)).ok()?;
            let devices: Vec<_> = select(offered.leak()).into_iter().map(Device::root).collect();
            (!devices.is_empty()).then(|| Arc::new(Self { identity: Identity::default(), devices }))
        };
        PLATFORM.get_or_init(make).as_ref()
    }
}

/// The devices that `FERRICL_DEVICE` asks for: by their type, by their id, or by their id less its number.
fn select(offered: &[RemoteDevice]) -> Vec<&RemoteDevice> {
    let wanted = std::env::var(DEVICE_VARIABLE).unwrap_or_default();
    let selected: Vec<_> = offered.iter().filter(|device| device.description.answers_to(&wanted)).collect();
    if selected.is_empty() && !offered.is_empty() {
        let ids: Vec<_> = offered.iter().map(|device| device.description.id.as_str()).collect();
        log::error(format_args!("{DEVICE_VARIABLE} is `{wanted}`, and the devices on offer are {}", ids.join(", ")));
    }
    selected
}
