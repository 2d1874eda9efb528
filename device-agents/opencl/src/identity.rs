//! Names a driver's devices by what they are, since their places in its list change when one is hidden or fails.

use ferricl_proto::agent::v1::DriverDevice;
use opencl_sys as cl;

use crate::driver::{Device, Platforms};

pub fn list(platforms: &Platforms) -> Vec<(Device, DriverDevice)> {
    let mut earlier = Vec::new();
    let describe = |device: Device| {
        let pci_address = pci_address(device);
        let name = || device.info(cl::CL_DEVICE_NAME).unwrap_or_default().text();
        let hardware = uuid(device).or_else(|| pci_address.clone()).unwrap_or_else(name);
        let identity = format!("{hardware} #{}", earlier.iter().filter(|&other| *other == hardware).count());
        earlier.push(hardware);
        let is_cpu = device.info(cl::CL_DEVICE_TYPE).unwrap_or_default().number() & cl::CL_DEVICE_TYPE_CPU != 0;
        (device, DriverDevice { identity, is_cpu, pci_address: pci_address.unwrap_or_default() })
    };
    platforms.devices().into_iter().map(describe).collect()
}

/// The answer to a query that an extension adds, if the device has the extension.
fn ask(device: Device, extension: &str, query: cl::cl_device_info) -> Option<Vec<u8>> {
    let extensions = device.info(cl::CL_DEVICE_EXTENSIONS).ok()?.text();
    extensions.split_whitespace().find(|&name| name == extension)?;
    Some(device.info(query).ok()?.0)
}

fn uuid(device: Device) -> Option<String> {
    let uuid = u128::from_be_bytes(ask(device, "cl_khr_device_uuid", cl::CL_DEVICE_UUID_KHR)?.try_into().ok()?);
    (uuid != 0).then(|| format!("{uuid:032x}"))
}

fn pci_address(device: Device) -> Option<String> {
    let standard = || {
        let answer = ask(device, "cl_khr_pci_bus_info", cl::CL_DEVICE_PCI_BUS_INFO_KHR)?;
        Some(answer.as_chunks().0.first_chunk()?.map(u32::from_ne_bytes))
    };
    // A `cl_device_topology_amd` ends with the bus, the device and the function. It has no domain.
    let amds = || {
        let answer = ask(device, "cl_amd_device_attribute_query", cl::CL_DEVICE_TOPOLOGY_AMD)?;
        let &[bus, device, function] = answer.last_chunk()?;
        Some([0, bus, device, function].map(u32::from))
    };
    let [domain, bus, device, function] = standard().or_else(amds)?;
    Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
}
