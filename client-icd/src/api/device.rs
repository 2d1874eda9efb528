//! Finding and querying devices.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::Arc;

use ferricl_proto::v1::NameVersion;
use ferricl_proto::v1::property::Value;
use opencl_sys as cl;
use uuid::Uuid;

use super::{count, host_size, version};
use crate::error::Result;
use crate::ffi::info::Info;
use crate::ffi::pointer::Out;
use crate::host;
use crate::lock::Lock;
use crate::object::handle::Handle;
use crate::object::{Context, Device, Event, Platform, Queue, wait};

/// The platform's devices of `device_type`, of which there is at least one.
pub fn of_type(platform: &Platform, device_type: cl::cl_device_type) -> Result<Vec<Arc<Device>>> {
    let known = (cl::CL_DEVICE_TYPE_CUSTOM << 1) - 1;
    ensure!(
        device_type == cl::CL_DEVICE_TYPE_ALL || (device_type != 0 && device_type & !known == 0),
        CL_INVALID_DEVICE_TYPE,
        "{device_type:#x} is not a device type"
    );
    let wanted = |(index, device): &(usize, &Arc<Device>)| {
        device_type & device.device_type() != 0 || (*index == 0 && device_type & cl::CL_DEVICE_TYPE_DEFAULT != 0)
    };
    let devices: Vec<_> = platform.devices.iter().enumerate().filter(wanted).map(|(_, it)| it.clone()).collect();
    ensure!(!devices.is_empty(), CL_DEVICE_NOT_FOUND, "no device has the type {device_type:#x}");
    Ok(devices)
}

pub fn handles(devices: &[Arc<Device>]) -> Vec<Handle<Device>> {
    devices.iter().map(Handle::of).collect()
}

pub fn get_ids(
    platform: Handle<Platform>,
    device_type: cl::cl_device_type,
    entries: u32,
    devices: Out<Handle<Device>>,
    found: Out<u32>,
) -> Result {
    let platform = Platform::resolve(platform)?;
    ensure!(entries > 0 || devices.is_null(), CL_INVALID_VALUE, "num_entries is 0 and devices is not NULL");
    ensure!(!devices.is_null() || !found.is_null(), CL_INVALID_VALUE, "devices and num_devices are both NULL");
    let matching = of_type(&platform, device_type).inspect_err(|_| found.set(0))?;
    found.set(count(matching.len()));
    devices.set_all(&handles(&matching[..matching.len().min(entries as usize)]));
    Ok(())
}

/// The device's own extensions, and those that this library adds.
pub fn extensions(device: &Device) -> Vec<NameVersion> {
    let mut extensions = device.description().extensions.clone();
    let added = added_extensions(device).filter(|(name, _)| !device.has_extension(name));
    extensions.extend(added.map(|(name, version)| NameVersion { name: name.to_owned(), version }));
    extensions
}

/// A daemon does not name these, because an older library lacks their functions or their queries.
fn added_extensions(device: &Device) -> impl Iterator<Item = (&'static str, cl::cl_version)> {
    let first = cl::make_version(1, 0, 0);
    let all = [
        ("cl_khr_command_buffer", cl::make_version(0, 9, 8), device.description().records_commands),
        ("cl_khr_device_uuid", first, true),
        ("cl_khr_icd", first, true),
        ("cl_khr_spirv_queries", first, device.property(cl::CL_DEVICE_SPIRV_CAPABILITIES).is_some()),
        ("cl_khr_suggested_local_work_size", first, device.description().answers_local_size_queries),
        ("cl_intel_required_subgroup_size", first, device.property(cl::CL_DEVICE_SUB_GROUP_SIZES_INTEL).is_some()),
        ("cl_intel_unified_shared_memory", first, device.has_usm()),
    ];
    all.into_iter().filter_map(|(name, version, is_offered)| is_offered.then_some((name, version)))
}

/// The addresses of the words of `text` as C strings, which stay valid for good.
fn word_addresses(text: &'static str) -> Vec<usize> {
    static WORDS: Lock<BTreeMap<&str, CString>> = Lock::new(BTreeMap::new());
    let mut words = WORDS.lock();
    let address =
        |word| words.entry(word).or_insert_with(|| CString::new(word).unwrap_or_default()).as_ptr().expose_provenance();
    text.split_whitespace().map(address).collect()
}

/// Programs put the limit in a `size_t`, which may have fewer bits than the device's.
const LARGEST_ALLOCATION: u64 = 1 << (usize::BITS - 2);

pub fn extension_names(extensions: &[NameVersion]) -> String {
    extensions.iter().map(|extension| extension.name.as_str()).collect::<Vec<_>>().join(" ")
}

pub fn get_info(handle: Handle<Device>, name: u32) -> Result<Info> {
    let device = handle.get()?;
    let description = device.description();
    let sizes = |sizes: &[u64]| sizes.iter().copied().map(host_size).collect::<Vec<_>>();
    Ok(match name {
        cl::CL_DEVICE_TYPE => Info::of(device.device_type()),
        cl::CL_DEVICE_NAME => Info::text(&description.name),
        cl::CL_DEVICE_VENDOR => Info::text(&description.vendor),
        cl::CL_DEVICE_UUID_KHR => Info::bytes(&description.uuid),
        cl::CL_DEVICE_PLATFORM => Info::of(Platform::get().map_or(Handle::NULL, Handle::of)),
        cl::CL_DEVICE_VERSION if device.version().0 == 3 => {
            let vendors = device.text(name).splitn(3, ' ').nth(2).unwrap_or_default();
            Info::text(format!("OpenCL 3.{} {vendors}", version::minor_of_device(&device)))
        }
        cl::CL_DEVICE_NUMERIC_VERSION if device.version().0 == 3 => {
            Info::of(cl::make_version(3, version::minor_of_device(&device), 0))
        }
        cl::CL_DEVICE_AVAILABLE => Info::of(true),
        cl::CL_DEVICE_MAX_COMPUTE_UNITS => Info::of(device.compute_units),
        cl::CL_DEVICE_ADDRESS_BITS => Info::of(description.address_bits),
        cl::CL_DEVICE_GLOBAL_MEM_SIZE => Info::of(description.global_memory_bytes),
        cl::CL_DEVICE_MAX_MEM_ALLOC_SIZE => Info::of(description.max_allocation_bytes.min(LARGEST_ALLOCATION)),
        cl::CL_DEVICE_LOCAL_MEM_SIZE => Info::of(description.local_memory_bytes),
        cl::CL_DEVICE_MAX_WORK_GROUP_SIZE => Info::of(host_size(description.max_work_group_size)),
        cl::CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS => Info::of(count(description.max_work_item_sizes.len())),
        cl::CL_DEVICE_MAX_WORK_ITEM_SIZES => Info::list(&sizes(&description.max_work_item_sizes)),
        cl::CL_DEVICE_IMAGE_SUPPORT => Info::of(device.has_images()),
        cl::CL_DEVICE_EXTENSIONS => Info::text(extension_names(&extensions(&device))),
        cl::CL_DEVICE_EXTENSIONS_WITH_VERSION => Info::list(&extensions(&device)),
        cl::CL_DEVICE_SVM_CAPABILITIES => {
            let fine = if device.has_usm() { cl::CL_DEVICE_SVM_FINE_GRAIN_BUFFER } else { 0 };
            Info::of(if device.has_svm() { cl::CL_DEVICE_SVM_COARSE_GRAIN_BUFFER | fine } else { 0 })
        }
        cl::CL_DEVICE_CROSS_DEVICE_SHARED_MEM_CAPABILITIES_INTEL
            if device.has_usm() && description.chooses_addresses =>
        {
            Info::of(0_u64)
        }
        // A kernel's atomics work, but a running kernel and the program need not see each other's writes.
        cl::CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL..=cl::CL_DEVICE_CROSS_DEVICE_SHARED_MEM_CAPABILITIES_INTEL
            if device.has_usm() =>
        {
            Info::of(cl::CL_UNIFIED_SHARED_MEMORY_ACCESS_INTEL | cl::CL_UNIFIED_SHARED_MEMORY_ATOMIC_ACCESS_INTEL)
        }
        cl::CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL if device.has_usm() => Info::of(0_u64),
        cl::CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR if description.records_commands => {
            Info::of(cl::CL_COMMAND_BUFFER_CAPABILITY_KERNEL_PRINTF_KHR)
        }
        cl::CL_DEVICE_COMMAND_BUFFER_SUPPORTED_QUEUE_PROPERTIES_KHR if description.records_commands => {
            Info::of(device.number(cl::CL_DEVICE_QUEUE_ON_HOST_PROPERTIES))
        }
        cl::CL_DEVICE_COMMAND_BUFFER_REQUIRED_QUEUE_PROPERTIES_KHR if description.records_commands => Info::of(0_u64),
        cl::CL_DEVICE_SPIRV_EXTENDED_INSTRUCTION_SETS | cl::CL_DEVICE_SPIRV_EXTENSIONS
            if device.property(name).is_some() =>
        {
            Info::list(&word_addresses(device.text(name)))
        }

        cl::CL_DEVICE_PARENT_DEVICE => Info::of(device.parent.as_ref().map_or(Handle::NULL, Handle::of)),
        cl::CL_DEVICE_REFERENCE_COUNT => Info::of(if device.parent.is_some() { handle.references() } else { 1 }),
        cl::CL_DEVICE_PARTITION_MAX_SUB_DEVICES => Info::of(device.max_sub_devices()),
        cl::CL_DEVICE_PARTITION_PROPERTIES if device.max_sub_devices() == 0 => Info::of(0_isize),
        cl::CL_DEVICE_PARTITION_PROPERTIES => {
            Info::list(&[cl::CL_DEVICE_PARTITION_EQUALLY, cl::CL_DEVICE_PARTITION_BY_COUNTS])
        }
        cl::CL_DEVICE_PARTITION_AFFINITY_DOMAIN => Info::of(0_u64),
        cl::CL_DEVICE_PARTITION_TYPE => Info::list(&device.partition),

        // These features would need support in the client too, and it has none.
        cl::CL_DEVICE_PIPE_SUPPORT
        | cl::CL_DEVICE_MAX_PIPE_ARGS
        | cl::CL_DEVICE_PIPE_MAX_ACTIVE_RESERVATIONS
        | cl::CL_DEVICE_PIPE_MAX_PACKET_SIZE
        | cl::CL_DEVICE_QUEUE_ON_DEVICE_PREFERRED_SIZE
        | cl::CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE
        | cl::CL_DEVICE_MAX_ON_DEVICE_QUEUES
        | cl::CL_DEVICE_MAX_ON_DEVICE_EVENTS
        | cl::CL_DEVICE_LUID_VALID_KHR
        | cl::CL_DEVICE_NODE_MASK_KHR => Info::of(0_u32),
        cl::CL_DEVICE_DEVICE_ENQUEUE_CAPABILITIES
        | cl::CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES
        | cl::CL_DEVICE_LUID_KHR => Info::of(0_u64),
        // The format allows no way to say "none", so this is a date before any test.
        cl::CL_DEVICE_LATEST_CONFORMANCE_VERSION_PASSED => Info::text("v0000-01-01-00"),
        cl::CL_DRIVER_UUID_KHR if device.property(name).is_none() => {
            let driver = format!("ferricl {}", device.text(cl::CL_DRIVER_VERSION));
            Info::bytes(Uuid::new_v5(&Uuid::NAMESPACE_OID, driver.as_bytes()).as_bytes())
        }

        _ => match device.property(name).ok_or_else(|| Info::unknown(name))? {
            Value::Word(word) => Info::of(*word),
            Value::Long(long) => Info::of(*long),
            Value::Size(size) => Info::of(host_size(*size)),
            Value::Text(text) => Info::text(text),
            Value::NameVersions(list) => Info::list(&list.items),
            // The daemon's sizes have eight bytes, whatever the program's have.
            Value::Raw(bytes) if name == cl::CL_DEVICE_SUB_GROUP_SIZES_INTEL => {
                Info::list(&sizes(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes))))
            }
            Value::Raw(bytes) => Info::bytes(bytes),
        },
    })
}

pub fn get_host_timer(device: Handle<Device>, host_time: Out<u64>) -> Result {
    device.get()?;
    ensure!(!host_time.is_null(), CL_INVALID_VALUE, "host_timestamp is NULL");
    host_time.set(host::os::nanoseconds());
    Ok(())
}

/// Reads the device's clock by profiling a marker, and takes the middle of the round trip as the host's time.
pub fn get_device_and_host_timer(device: Handle<Device>, device_time: Out<u64>, host_time: Out<u64>) -> Result {
    let device = device.get()?;
    ensure!(!device_time.is_null(), CL_INVALID_VALUE, "device_timestamp is NULL");
    ensure!(!host_time.is_null(), CL_INVALID_VALUE, "host_timestamp is NULL");
    let context = Context::new(vec![device.clone()], Vec::new(), None)?;
    let queue = Queue::new(context, device, cl::CL_QUEUE_PROFILING_ENABLE, Vec::new())?;
    // The first trip may have to start the session, or wait behind its work.
    wait::for_event(&Event::marker(&queue)?)?;
    let before = host::os::nanoseconds();
    let marker = Event::marker(&queue)?;
    wait::for_event(&marker)?;
    let times = marker.times().ok_or_else(|| error!(CL_OUT_OF_RESOURCES, "the device did not tell its time"))?;
    host_time.set(before.midpoint(host::os::nanoseconds()));
    device_time.set(times.started);
    Ok(())
}
