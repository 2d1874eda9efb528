//! Which devices a program sees, as `--device` and `FERRICL_DEVICE` choose them.

use crate::v1::{Device, DeviceKind};

/// The name that stands for every device, emulated ones too.
const ALL: &str = "all";

/// The names in a list such as `cpu,opencl1`.
pub fn names(wanted: &str) -> impl Iterator<Item = &str> {
    wanted.split(',').map(str::trim).filter(|name| !name.is_empty())
}

impl Device {
    /// Whether `name` is `all`, or is its type, its id, or its id without the number.
    pub fn answers_to(&self, name: &str) -> bool {
        let kind = self.kind().as_str_name().trim_start_matches("DEVICE_KIND_");
        let names = [ALL, &self.id, self.id.trim_end_matches(|c: char| c.is_ascii_digit()), kind];
        names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }
}

/// The devices that a program sees, of those that each server offers. The first is its default device.
///
/// They come in the order of the names that `wanted` lists, and for each name GPUs first. If it lists none, an emulated
/// device is left out, unless its server offers no other kind.
pub fn select<'a, T>(
    wanted: &str,
    servers: impl Iterator<Item = &'a [T]>,
    describe: impl Fn(&T) -> &Device,
) -> Vec<&'a T> {
    let place = |device: &T, server: &[T]| {
        if names(wanted).next().is_some() {
            return names(wanted).position(|name| describe(device).answers_to(name));
        }
        (!describe(device).emulated || server.iter().all(|other| describe(other).emulated)).then_some(0)
    };
    let offered = servers.flat_map(|server| server.iter().map(move |device| (device, server)));
    let mut chosen: Vec<_> = offered.filter_map(|(device, server)| Some((place(device, server)?, device))).collect();
    chosen
        .sort_by_key(|&(place, device)| (place, describe(device).kind() != DeviceKind::Gpu, describe(device).emulated));
    chosen.into_iter().map(|(_, device)| device).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(wanted: &str, servers: &[&[&str]]) -> String {
        let device = |id: &&str| {
            let kind = match *id {
                "cpu0" => DeviceKind::Cpu,
                "dsp0" => DeviceKind::Accelerator,
                _ => DeviceKind::Gpu,
            };
            Device { id: (*id).into(), kind: kind.into(), emulated: *id == "dsp0", ..Device::default() }
        };
        let servers: Vec<Vec<_>> = servers.iter().map(|ids| ids.iter().map(device).collect()).collect();
        select(wanted, servers.iter().map(Vec::as_slice), |device| device)
            .iter()
            .map(|device| &*device.id)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn a_gpu_comes_first_and_an_emulator_only_on_request() {
        let server: &[&str] = &["cpu0", "dsp0", "opencl0", "opencl1"];
        assert_eq!(ids("", &[server]), "opencl0 opencl1 cpu0");
        assert_eq!(ids("All", &[server]), "opencl0 opencl1 cpu0 dsp0");
        assert_eq!(ids(" dsp, opencl1,gpu,", &[server]), "dsp0 opencl1 opencl0");
        assert_eq!(ids("", &[&["dsp0"], &["cpu0", "dsp0"], &["opencl0"]]), "opencl0 cpu0 dsp0");
    }
}
