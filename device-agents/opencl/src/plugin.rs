//! Describes the installed drivers' devices to the daemon. Each driver lists its own, in a sandboxed process.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use bytes::Bytes;
use ferricl_core::plugin::{Answer, Plugin, refuse_settings};
use ferricl_ipc::frame;
use ferricl_proto::agent::v1::{AgentDescription, DescribeAgent, DeviceSpec, DriverDevice, DriverListing, Startup};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::installed::{self, Driver};

/// Names the library that a process loads.
pub const DRIVER_VARIABLE: &str = "FERRICL_OPENCL_DRIVER";
/// Says what the process is for: `list`, or `serve` or `build` and a device's identity.
pub const ROLE_VARIABLE: &str = "FERRICL_OPENCL_ROLE";
/// Says which GPU's files the process may open: `all`, `none` or a PCI address.
pub const GPU_VARIABLE: &str = "FERRICL_OPENCL_GPU";
/// It is `true` if the process may go on when no layer of the sandbox confines its files.
pub const UNCONFINED_VARIABLE: &str = "FERRICL_OPENCL_UNCONFINED";

/// The beginnings of the variables that configure drivers.
const VENDORS_VARIABLES: &str = "AMD_ CL_CONFIG_ CUDA_ GPU_ HIP_ HSA_ IGC_ MESA_ NEO NVIDIA_ POCL_ ROCR_ RUSTICL_ ZE_";

/// A cache that one client's kernel could write to must not be another's.
const SHARED_CACHES: &[&str] = &["CUDA_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "NEO_CACHE_DIR", "POCL_CACHE_DIR"];

const LIST_LIMIT: Duration = Duration::from_secs(30);

pub struct Drivers;

impl Plugin for Drivers {
    fn describe(&self, request: &DescribeAgent) -> Answer<AgentDescription> {
        refuse_settings(request)?;
        let mut description = AgentDescription::default();
        if !request.list_devices {
            return Ok(description);
        }
        let (drivers, deadline) = (installed::drivers()?, Instant::now() + LIST_LIMIT);
        if drivers.is_empty() {
            description.note = "no OpenCL driver but ferricl is installed, or chosen by OCL_ICD_VENDORS".into();
        }
        for (driver, lister) in drivers.iter().zip(Vec::from_iter(drivers.iter().map(Lister::start))) {
            match lister.and_then(|lister| lister.finish(deadline)) {
                Ok(DriverListing { devices, unconfined }) => {
                    description.devices.extend(devices.iter().map(|device| specify(driver, device, unconfined)));
                }
                Err(error) => drop(description.broken.insert(driver.library.display().to_string(), error.to_string())),
            }
        }
        Ok(description)
    }
}

/// A device is tried with only its own GPU's files first, and then with every GPU's.
fn specify(driver: &Driver, device: &DriverDevice, is_unconfined: bool) -> DeviceSpec {
    let own_gpu = if device.is_cpu { "none" } else { &device.pci_address };
    let startup = |gpu| {
        let [worker, compiler] = ["serve", "build"]
            .map(|role| variables(driver, &format!("{role} {}", device.identity), gpu, is_unconfined));
        Startup { worker, compiler }
    };
    DeviceSpec {
        driver: driver.name.clone(),
        identity: device.identity.clone(),
        startups: [own_gpu, "all"].into_iter().filter(|gpu| !gpu.is_empty()).map(startup).collect(),
        own_compiler: format!("{:?}", driver.stamp()),
        is_host_cpu: device.is_cpu,
        is_unconfined,
        ..DeviceSpec::default()
    }
}

fn variables(driver: &Driver, role: &str, gpu: &str, is_unconfined: bool) -> BTreeMap<String, Bytes> {
    let is_vendors = |name: &str| {
        VENDORS_VARIABLES.split(' ').any(|start| name.starts_with(start)) && !SHARED_CACHES.contains(&name)
    };
    let named = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let own = [
        (DRIVER_VARIABLE.into(), driver.library.clone().into()),
        (ROLE_VARIABLE.into(), role.into()),
        (GPU_VARIABLE.into(), gpu.into()),
        (UNCONFINED_VARIABLE.into(), is_unconfined.to_string().into()),
    ];
    named.filter(|(name, _)| is_vendors(name)).chain(own).map(|(name, value)| (name, value.into_vec().into())).collect()
}

/// A process that loads one driver, and lists its devices.
struct Lister {
    process: Child,
    control: UnixStream,
    output: File,
}

impl Lister {
    fn start(driver: &Driver) -> io::Result<Self> {
        let ((control, theirs), output) =
            (UnixStream::pair()?, File::from(memfd_create("output", MemfdFlags::CLOEXEC)?));
        let inherited =
            std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(ferricl_proto::agent::is_inherited));
        let process = Command::new(std::env::current_exe()?)
            .env_clear()
            .envs(inherited)
            .envs(variables(driver, "list", "all", true).iter().map(|(name, value)| (name, OsStr::from_bytes(value))))
            .stdin(OwnedFd::from(theirs))
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .process_group(0)
            .spawn()?;
        Ok(Self { process, control, output })
    }

    fn finish(mut self, deadline: Instant) -> io::Result<DriverListing> {
        let timeout = deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1));
        let listing = self.control.set_read_timeout(Some(timeout)).and_then(|()| frame::read(&mut self.control));
        // The driver may have started programs of its own.
        let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        Err(io::Error::other(match listing {
            Ok(Some(listing)) => return Ok(listing),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                format!("it did not list its devices within {} seconds", LIST_LIMIT.as_secs())
            }
            _ => {
                let mut tail = Vec::new();
                self.output.seek(SeekFrom::End(-2048)).or_else(|_| self.output.seek(SeekFrom::Start(0)))?;
                self.output.read_to_end(&mut tail)?;
                Some(String::from_utf8_lossy(&tail).trim()).filter(|it| !it.is_empty()).unwrap_or("it crashed").into()
            }
        }))
    }
}
