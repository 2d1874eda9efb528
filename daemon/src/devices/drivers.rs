//! Finds the OpenCL drivers that an ICD loader would, and asks each, in a sandbox, which devices it has.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, bail};
use ferricl_proto::agent::v1::{DriverDevice, DriverListing};
use ferricl_proto::agent::{DRIVER_VARIABLE, GPU_VARIABLE, ROLE_VARIABLE, UNCONFINED_VARIABLE};
use tokio::time::timeout;

use crate::child::{self, Program};
use crate::paths;

const VENDORS_DIR: &str = "/etc/OpenCL/vendors";
const LIST_LIMIT: Duration = Duration::from_secs(30);

/// The beginnings of the variables that configure drivers.
const VENDORS_VARIABLES: &[&str] = &[
    "AMD_",
    "CL_CONFIG_",
    "CUDA_",
    "GPU_",
    "HIP_",
    "HSA_",
    "IGC_",
    "MESA_",
    "NEO",
    "NVIDIA_",
    "POCL_",
    "ROCR_",
    "RUSTICL_",
    "ZE_",
];

/// A cache that one client's kernel could write to must not be another's.
const SHARED_CACHES: &[&str] = &["CUDA_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "NEO_CACHE_DIR", "POCL_CACHE_DIR"];

#[derive(Clone)]
pub struct Driver {
    /// A path, or a name for the dynamic linker to find.
    pub library: PathBuf,
    /// The library's file name less its version, and its place among those of that name. An upgrade leaves it alone.
    pub name: String,
    worker: PathBuf,
}

/// What a process of the pass-through agent may reach.
#[derive(Clone, Copy)]
pub struct Reach<'a> {
    /// As `GPU_VARIABLE` takes it.
    pub gpu: &'a str,
    /// It may run though nothing confines its files.
    pub unconfined: bool,
}

pub const EVERY_GPU: &str = "all";

/// The least that a device may need, as `GPU_VARIABLE` takes it.
pub fn own_gpu(device: &DriverDevice) -> &str {
    match device.pci_address.as_str() {
        _ if device.is_cpu => "none",
        "" => EVERY_GPU,
        address => address,
    }
}

/// In a lasting order, and without ferricl's own.
pub fn installed() -> anyhow::Result<Vec<Driver>> {
    let worker = paths::installed(paths::OPENCL_WORKER)?;
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let dir = PathBuf::from(variable("OPENCL_VENDOR_PATH").unwrap_or(VENDORS_DIR.into()));
    let chosen = variable("OCL_ICD_VENDORS").map_or(dir.clone(), PathBuf::from);
    let listed = variable("OCL_ICD_FILENAMES").filter(|_| variable("OCL_ICD_VENDORS").is_none());
    let mut libraries: Vec<_> = listed.iter().flat_map(env::split_paths).collect();
    if chosen.is_dir() {
        let entries = fs::read_dir(&chosen).with_context(|| format!("cannot read {}", chosen.display()))?;
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(|path| is_icd_file(path)).collect();
        files.sort();
        libraries.extend(files.iter().filter_map(|file| library_in(file)));
    } else if is_icd_file(&chosen) {
        libraries.extend(library_in(&dir.join(&chosen)).or_else(|| library_in(&chosen)));
    } else if chosen != dir {
        libraries.push(chosen.clone());
    }
    let (mut drivers, mut seen) = (Vec::new(), Vec::new());
    for library in libraries {
        let is_path = library.components().count() > 1;
        let library = if is_path { std::path::absolute(library)? } else { library };
        let real = library.canonicalize().ok().filter(|_| is_path).unwrap_or_else(|| library.clone());
        // A bare name is taken for the same library as a path that ends in it.
        let is_same = |(other, its_real): &(PathBuf, PathBuf)| {
            *its_real == real || other.ends_with(&library) || library.ends_with(other)
        };
        if !is_ours(&library) && !is_ours(&real) && !seen.iter().any(is_same) {
            let namesakes = seen.iter().filter(|(other, _)| stem(other) == stem(&library)).count();
            let name = format!("{} #{namesakes}", stem(&library));
            seen.push((library.clone(), real));
            drivers.push(Driver { library, name, worker: worker.clone() });
        }
    }
    Ok(drivers)
}

fn stem(library: &Path) -> String {
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    name.split(".so").next().unwrap_or_default().to_owned()
}

fn is_icd_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "icd")
}

fn library_in(file: &Path) -> Option<PathBuf> {
    let mut text = Vec::new();
    let read = fs::File::open(file).and_then(|file| file.take(4096).read_to_end(&mut text));
    read.inspect_err(|error| tracing::info!("cannot read {}: {error}", file.display())).ok()?;
    let name = text.split(|&byte| byte == b'\n').next()?.trim_ascii();
    (!name.is_empty()).then(|| OsStr::from_bytes(name).into())
}

fn is_ours(library: &Path) -> bool {
    library.file_name().is_some_and(|name| name.as_bytes().starts_with(paths::LIBRARY.as_bytes()))
}

impl Driver {
    pub async fn list_devices(self) -> anyhow::Result<DriverListing> {
        let program = self.program("list", Reach { gpu: EVERY_GPU, unconfined: true });
        let child::Started { process: _process, group, control, output } = child::start(&program, None)?;
        let last_words = tokio::spawn(child::last_words(output));
        match timeout(LIST_LIMIT, child::receive(&mut child::to_async(control)?)).await {
            Ok(Ok(listing)) => Ok(listing),
            Ok(Err(_)) => {
                drop(group);
                match last_words.await?.as_str() {
                    "" => bail!("it crashed"),
                    words => bail!("{words}"),
                }
            }
            Err(_) => bail!("it did not list its devices within {} seconds", LIST_LIMIT.as_secs()),
        }
    }

    /// The process that serves a session on one of the driver's devices.
    pub fn worker(&self, device: &DriverDevice, reach: Reach<'_>) -> Program {
        self.program(&format!("serve {}", device.identity), reach)
    }

    /// The process that does one job of that device's compiler.
    pub fn builder(&self, device: &DriverDevice, reach: Reach<'_>) -> Program {
        self.program(&format!("build {}", device.identity), reach)
    }

    /// Changes when the driver is upgraded, even if the version that it reports does not.
    pub fn stamp(&self) -> Option<(u64, i64)> {
        let places = [self.library.as_path(), Path::new("/etc/ld.so.cache")];
        let file = places.iter().filter(|path| path.is_absolute()).find_map(|path| fs::metadata(path).ok())?;
        Some((file.len(), file.mtime()))
    }

    fn program(&self, role: &str, reach: Reach<'_>) -> Program {
        let named = env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
        let mut variables: Vec<(String, OsString)> = named
            .filter(|(name, _)| VENDORS_VARIABLES.iter().any(|start| name.starts_with(start)))
            .filter(|(name, _)| !SHARED_CACHES.contains(&name.as_str()))
            .collect();
        variables.sort();
        variables.extend([
            (DRIVER_VARIABLE.into(), self.library.clone().into()),
            (ROLE_VARIABLE.into(), role.into()),
            (GPU_VARIABLE.into(), reach.gpu.into()),
            (UNCONFINED_VARIABLE.into(), reach.unconfined.to_string().into()),
        ]);
        Program { path: self.worker.clone(), variables }
    }
}
