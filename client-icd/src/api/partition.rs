//! Sub-devices. A sub-device is only a limit on how many compute units its queues' kernels use.

use std::sync::atomic::Ordering::Relaxed;

use opencl_sys as cl;

use super::count;
use crate::error::Result;
use crate::ffi::pointer::{In, Out};
use crate::object::Device;
use crate::object::handle::{self, Handle};

pub fn create_sub_devices(
    device: Handle<Device>,
    properties: In<isize>,
    entries: u32,
    devices: Out<Handle<Device>>,
    made: Out<u32>,
) -> Result {
    let device = device.get()?;
    let (scheme, sizes) = partition(&device, properties)?;
    ensure!(
        devices.is_null() || entries as usize >= sizes.len(),
        CL_INVALID_VALUE,
        "num_devices is {entries}, and the partition has {} sub-devices",
        sizes.len()
    );
    if scheme[0] == cl::CL_DEVICE_PARTITION_EQUALLY && sizes == [device.compute_units] {
        // A caller that gives room for several sub-devices, and never asks for their number, assumes a real split.
        let was_counted = device.is_whole_counted.fetch_or(!made.is_null(), Relaxed);
        ensure!(
            was_counted || !made.is_null() || devices.is_null() || entries == 1,
            CL_DEVICE_PARTITION_FAILED,
            "num_devices is {entries}, but a part of {} compute units is the whole device",
            device.compute_units
        );
    }
    made.set(count(sizes.len()));
    if !devices.is_null() {
        let parts = sizes.into_iter().map(|units| handle::publish(device.sub_device(units, scheme.clone())));
        devices.set_all(&parts.collect::<Vec<_>>());
    }
    Ok(())
}

/// The property list, and the compute units of each sub-device.
fn partition(device: &Device, properties: In<isize>) -> Result<(Vec<isize>, Vec<u32>)> {
    let (all, most) = (device.compute_units, device.max_sub_devices());
    let kind = properties.require("properties")?;
    ensure!(most > 0, CL_INVALID_VALUE, "the device cannot be partitioned");
    let mut values = properties.items().skip(1);
    match kind {
        cl::CL_DEVICE_PARTITION_EQUALLY => {
            let each = values.next().unwrap_or(0);
            let units = u32::try_from(each).ok().filter(|&units| units > 0);
            let units =
                units.ok_or_else(|| error!(CL_INVALID_VALUE, "a sub-device cannot have {each} compute units"))?;
            ensure!(units <= all, CL_INVALID_DEVICE_PARTITION_COUNT, "the device has {all} compute units, not {units}");
            Ok((vec![kind, each, 0], vec![units; (all / units).min(most) as usize]))
        }
        cl::CL_DEVICE_PARTITION_BY_COUNTS => {
            let counts: Vec<_> = values.take_while(|&count| count != 0).take(most as usize + 1).collect();
            ensure!(!counts.is_empty(), CL_INVALID_VALUE, "the list of counts is empty");
            ensure!(
                counts.len() <= most as usize,
                CL_INVALID_DEVICE_PARTITION_COUNT,
                "the device has at most {most} sub-devices"
            );
            let sizes: Vec<_> = counts.iter().map(|&count| u32::try_from(count).unwrap_or(u32::MAX)).collect();
            ensure!(
                sizes.iter().map(|&units| u64::from(units)).sum::<u64>() <= all.into(),
                CL_INVALID_DEVICE_PARTITION_COUNT,
                "the counts {counts:?} do not fit the device's {all} compute units"
            );
            Ok(([&[kind], counts.as_slice(), &[0, 0]].concat(), sizes))
        }
        _ => bail!(CL_INVALID_VALUE, "the device is partitioned equally or by counts, not by {kind:#x}"),
    }
}
