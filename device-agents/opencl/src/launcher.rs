//! How a process of this agent is told its driver and its role.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::process::Command;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::installed::Driver;

/// Names the library that a process loads.
pub const DRIVER_VARIABLE: &str = "FERRICL_OPENCL_DRIVER";
/// Lists the driver's own files and directories, as in `PATH`.
pub const FILES_VARIABLE: &str = "FERRICL_OPENCL_FILES";
/// With a number after it, names a file or directory that the driver must not read.
pub const SECRET_VARIABLE: &str = "FERRICL_OPENCL_SECRET_";
/// Says what the process is for: `list`, `try`, or `serve` or `build` and a device's identity.
pub const ROLE_VARIABLE: &str = "FERRICL_OPENCL_ROLE";
/// Says which GPU's files the process may open: `all`, `none` or a PCI address.
pub const GPU_VARIABLE: &str = "FERRICL_OPENCL_GPU";
/// It is `true` if the process may go on when no layer of the sandbox confines its files.
pub const UNCONFINED_VARIABLE: &str = "FERRICL_OPENCL_UNCONFINED";

/// The beginnings of the variables that configure drivers.
const VENDORS_VARIABLES: &str =
    "AMD_ CL_CONFIG_ CUDA_ GALLIUM_ GPU_ HIP_ HSA_ IGC_ LP_ MESA_ NEO NVIDIA_ POCL_ ROC_ ROCM_ ROCR_ RUSTICL_ ZE_";

/// A cache that one client's kernel could write to must not be another's.
const SHARED_CACHES: &[&str] = &["CUDA_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "NEO_CACHE_DIR", "POCL_CACHE_DIR"];

pub struct Launcher {
    library: PathBuf,
    files: OsString,
    secrets: Vec<PathBuf>,
}

impl Launcher {
    pub fn new(driver: &Driver, secrets: &[PathBuf]) -> Self {
        let files = ferricl_sandbox::driver_files(&driver.library);
        // A path with a colon cannot be listed. The library's own is allowed in any case.
        let files = env::join_paths(files.iter().filter(|path| env::join_paths([path]).is_ok())).unwrap_or_default();
        Self { library: driver.library.clone(), files, secrets: secrets.to_vec() }
    }

    /// The driver's own files and directories.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        env::split_paths(&self.files)
    }

    pub fn variables(&self, role: &str, gpu: &str, is_unconfined: bool) -> BTreeMap<String, OsString> {
        let is_vendors = |name: &str| {
            VENDORS_VARIABLES.split(' ').any(|start| name.starts_with(start)) && !SHARED_CACHES.contains(&name)
        };
        let named = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let own = [
            (DRIVER_VARIABLE.into(), self.library.clone().into()),
            (FILES_VARIABLE.into(), self.files.clone()),
            (ROLE_VARIABLE.into(), role.into()),
            (GPU_VARIABLE.into(), gpu.into()),
            (UNCONFINED_VARIABLE.into(), is_unconfined.to_string().into()),
        ];
        let secrets = self.secrets.iter().enumerate().map(|(n, path)| (format!("{SECRET_VARIABLE}{n}"), path.into()));
        named.filter(|(name, _)| is_vendors(name)).chain(own).chain(secrets).collect()
    }

    /// For a role in which the process sees every GPU, and nothing of any client.
    pub fn command(&self, role: &str) -> io::Result<(Command, Output)> {
        let output = File::from(memfd_create("output", MemfdFlags::CLOEXEC)?);
        let inherited =
            env::vars_os().filter(|(name, _)| name.to_str().is_some_and(ferricl_proto::agent::is_inherited));
        let mut command = Command::new(env::current_exe()?);
        command.env_clear().envs(inherited).envs(self.variables(role, "all", true));
        command.stdout(output.try_clone()?).stderr(output.try_clone()?);
        Ok((command, Output(output)))
    }
}

/// What a process has written.
pub struct Output(File);

impl Output {
    /// Its last words, for a process that has failed.
    pub fn tail(&mut self) -> io::Result<String> {
        let mut tail = Vec::new();
        self.0.seek(SeekFrom::End(-2048)).or_else(|_| self.0.seek(SeekFrom::Start(0)))?;
        self.0.read_to_end(&mut tail)?;
        Ok(Some(String::from_utf8_lossy(&tail).trim()).filter(|it| !it.is_empty()).unwrap_or("it crashed").into())
    }
}
