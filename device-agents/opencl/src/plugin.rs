//! Describes the installed drivers' devices to the daemon. Each driver lists its own, in a sandboxed process.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Child;
use std::time::{Duration, Instant};

use ferricl_core::plugin::{Answer, Plugin, refuse_settings};
use ferricl_ipc::frame;
use ferricl_proto::agent::v1::{
    AgentDescription, DescribeAgent, DeviceSpec, DriverDevice, DriverListing, Finding, Startup,
};
use ferricl_sandbox::{Allowed, readable_paths};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::diagnose::diagnose;
use crate::installed::{self, Driver};
use crate::launcher::{Launcher, Output};

const LIST_LIMIT: Duration = Duration::from_secs(30);

pub struct Drivers;

impl Plugin for Drivers {
    fn describe(&self, request: &DescribeAgent) -> Answer<AgentDescription> {
        refuse_settings(request)?;
        let allowed = Allowed::by_operator()?;
        let mut description = AgentDescription::default();
        if !request.list_devices {
            return Ok(description);
        }
        let (drivers, deadline) = (installed::drivers()?, Instant::now() + LIST_LIMIT);
        if drivers.is_empty() {
            description.note = "no OpenCL driver but ferricl is installed, or chosen by OCL_ICD_VENDORS".into();
        }
        let secrets = Vec::from_iter(request.secrets.iter().map(|path| PathBuf::from(OsStr::from_bytes(path))));
        let start = |driver| {
            let launcher = Launcher::new(driver, &secrets);
            (driver, Lister::start(&launcher), launcher)
        };
        for (driver, lister, launcher) in Vec::from_iter(drivers.iter().map(start)) {
            match lister.and_then(|lister| lister.finish(deadline)) {
                Ok(DriverListing { devices, unconfined }) => {
                    let readable = readable_paths(launcher.files().chain(allowed.paths.clone())).into_iter();
                    let readable = Vec::from_iter(readable.map(|path| path.into_os_string().into_vec().into()));
                    let specs = devices.iter().map(|device| specify(driver, &launcher, device, unconfined));
                    description.devices.extend(specs.map(|spec| DeviceSpec { readable: readable.clone(), ..spec }));
                }
                Err(error) => drop(description.broken.insert(driver.library.display().to_string(), error.to_string())),
            }
        }
        Ok(description)
    }

    fn check(&self) -> Answer<Vec<Finding>> {
        Ok(diagnose(&installed::drivers()?))
    }
}

/// A device is tried with only its own GPU's files first, and then with every GPU's.
fn specify(driver: &Driver, launcher: &Launcher, device: &DriverDevice, is_unconfined: bool) -> DeviceSpec {
    let own_gpu = if device.is_cpu { "none" } else { &device.pci_address };
    let startup = |gpu| {
        let [worker, compiler] = ["serve", "build"]
            .map(|role| launcher.variables(&format!("{role} {}", device.identity), gpu, is_unconfined))
            .map(|variables| variables.into_iter().map(|(name, value)| (name, value.into_vec().into())).collect());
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

/// A process that loads one driver, and lists its devices.
struct Lister {
    process: Child,
    control: UnixStream,
    output: Output,
}

impl Lister {
    fn start(launcher: &Launcher) -> io::Result<Self> {
        let ((control, theirs), (mut command, output)) = (UnixStream::pair()?, launcher.command("list")?);
        Ok(Self { process: command.stdin(OwnedFd::from(theirs)).process_group(0).spawn()?, control, output })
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
            _ => self.output.tail()?,
        }))
    }
}
