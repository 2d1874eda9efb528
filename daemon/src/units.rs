//! The DSP units that are installed on the daemon: programs from `ferricl compile`, as `NAME.unit` in one directory.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use ferricl_abi::binary::Binary;
use ferricl_proto::ti::{KERNELS_PREFIX, UNITS_PREFIX};
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BinaryType, BuildInput, BuildJob, BuildResult, Device, Property, Unit, property};
use opencl_sys::{CL_DEVICE_BUILT_IN_KERNELS, CL_INVALID_BINARY};
use tonic::Status;

use crate::{child, store};

/// They are read afresh for each request, so installing one is copying a file.
pub struct Units {
    dir: Option<PathBuf>,
}

impl Units {
    pub fn new(state_dir: Option<&Path>) -> Self {
        let chosen = child::settings().remove("FERRICL_DSP_UNITS").map(PathBuf::from);
        Self { dir: chosen.or(state_dir.map(|dir| dir.join("units"))) }
    }

    pub fn list(&self) -> Vec<Unit> {
        self.read().into_iter().map(|(name, binary)| describe(name, &binary)).collect()
    }

    pub fn install(&self, name: String, binary: &Bytes) -> Result<Unit, Status> {
        store::check_name(&name)?;
        let dir = self.dir.as_ref().ok_or_else(|| Status::failed_precondition("the daemon has no state directory"))?;
        if Binary::read(binary).map_err(|error| Status::invalid_argument(error.to_string()))?.dsp.is_none() {
            return Err(Status::invalid_argument(
                "this is not for the DSP: build it with `ferricl compile --device dsp`",
            ));
        }
        let unit = describe(name, binary);
        let written = store::write(&dir.join(format!("{}.unit", unit.name)), binary);
        written.map(|()| unit).map_err(|error| Status::internal(format!("{error:#}")))
    }

    fn read(&self) -> BTreeMap<String, Bytes> {
        let entries = self.dir.iter().flat_map(fs::read_dir).flatten().flatten();
        let read = |entry: fs::DirEntry| {
            Some((entry.file_name().to_str()?.strip_suffix(".unit")?.to_owned(), fs::read(entry.path()).ok()?.into()))
        };
        entries.filter_map(read).collect()
    }

    /// Lists their kernels as the DSP's built-in ones.
    pub fn advertise(&self, device: &mut Device) {
        let names: Vec<String> = self.read().values().flat_map(kernel_names).collect();
        device
            .properties
            .insert(CL_DEVICE_BUILT_IN_KERNELS, Property { value: Some(property::Value::Text(names.join(";"))) });
    }

    /// If a job's binary is text that names units or their kernels, makes it a link of those units.
    pub fn resolve(&self, job: &mut BuildJob) -> Result<(), Box<BuildResult>> {
        let [BuildInput { input: Some(Input::Binary(bytes)) }] = &job.inputs[..] else { return Ok(()) };
        let text = str::from_utf8(bytes).unwrap_or_default().trim_end_matches('\0').trim();
        let (list, by_kernel) = match (text.strip_prefix(UNITS_PREFIX), text.strip_prefix(KERNELS_PREFIX)) {
            (Some(list), _) => (list, false),
            (_, Some(list)) => (list, true),
            _ => return Ok(()),
        };
        let (installed, mut chosen) = (self.read(), BTreeMap::new());
        for name in list.split([',', ';']).map(str::trim) {
            let has_kernel = |(_, unit): &(&String, &Bytes)| kernel_names(unit).any(|kernel| kernel == name);
            let found = if by_kernel { installed.iter().find(has_kernel) } else { installed.get_key_value(name) };
            let (unit, binary) = found.ok_or_else(|| {
                let (what, all) =
                    (if by_kernel { "unit with a kernel" } else { "unit" }, Vec::from_iter(installed.keys()));
                let log = format!("error: the daemon has no {what} named `{name:.100}`; its units are {all:?}\n");
                Box::new(BuildResult { status: CL_INVALID_BINARY, log, ..BuildResult::default() })
            })?;
            chosen.insert(unit, binary.clone());
        }
        job.inputs = chosen.into_values().map(|binary| BuildInput { input: Some(Input::Binary(binary)) }).collect();
        job.set_output(BinaryType::Executable);
        Ok(())
    }
}

fn describe(name: String, binary: &Bytes) -> Unit {
    Unit { name, kernels: kernel_names(binary).collect(), size_bytes: binary.len() as u64 }
}

/// None for a damaged unit, which fails when it is asked for by name.
fn kernel_names(unit: &Bytes) -> impl Iterator<Item = String> {
    Binary::read(unit).into_iter().flat_map(|binary| binary.info.kernels).map(|kernel| kernel.name)
}
