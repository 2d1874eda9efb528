//! Has the driver compile and link a bundle of sources.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::ffi::CString;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use ferricl_core::{Failure, require};
use ferricl_proto::v1::Device;
use opencl_sys as cl;

use super::format::{SourceBundle, Unit};
use super::{includes, options};
use crate::describe;
use crate::driver::{Attempt, Context, Program};

/// How many compiled objects are kept, for the link that usually follows.
const MOST_OBJECTS: usize = 16;

const NVIDIA: u64 = 0x10de;

pub struct Builder {
    pub context: Context,
    pub device: Device,
    /// By the option that chooses the language, whether the driver refuses plain bytes for a handle. See `types`.
    pub checks_handles: RefCell<HashMap<String, bool>>,
    /// Something has happened to the driver that could change a later job's result.
    pub is_spoiled: Cell<bool>,
    /// Holds a directory for each unit that includes files.
    includes: PathBuf,
    /// No directory's name is used twice, because a driver's cache may not look at the included files.
    dirs_made: Cell<u64>,
    /// Each with its log, the newest last.
    objects: RefCell<VecDeque<(Unit, Rc<Program>, String)>>,
}

impl Builder {
    pub fn new(context: Context, device: Device, home: &Path) -> Self {
        let (checks_handles, is_spoiled, dirs_made, objects) = Default::default();
        Self { context, device, checks_handles, is_spoiled, includes: home.join("included"), dirs_made, objects }
    }

    pub fn is_nvidias(&self) -> bool {
        describe::number(&self.device, cl::CL_DEVICE_VENDOR_ID) == NVIDIA
    }

    pub fn make(&self, bundle: &SourceBundle, log: &mut String) -> Result<Program, Failure> {
        if let ([unit], None) = (&bundle.units[..], &bundle.link_options) {
            let options = self.lay_out(unit)?;
            return match &unit.module {
                Some(module) => record(self.context.build_module(module, &options), log),
                None => record(self.context.build_source(&unit.texts[0], &options), log),
            };
        }
        // The client saw the units' warnings when they were first compiled, so only errors are logged.
        let mut said = String::new();
        let objects = bundle.units.iter().map(|unit| self.compile(unit, &mut said));
        let objects = objects.collect::<Result<Vec<_>, _>>().inspect_err(|_| *log += &said)?;
        let objects = Vec::from_iter(objects.iter().map(Rc::as_ref));
        let options = bundle.link_options.clone().unwrap_or_default();
        // This is not a linker option, but PoCL describes no parameter of a program that was linked without it.
        if bundle.units.iter().any(|unit| unit.options.ends_with(options::DESCRIBE_PARAMETERS)) {
            let attempt =
                self.context.link(&objects, &c_string(format!("{options} {}", options::DESCRIBE_PARAMETERS))?);
            if !matches!(attempt.program, Err(Failure { status: cl::CL_INVALID_LINKER_OPTIONS, .. })) {
                return record(attempt, log);
            }
        }
        record(self.context.link(&objects, &c_string(options)?), log)
    }

    pub fn compile(&self, unit: &Unit, log: &mut String) -> Result<Rc<Program>, Failure> {
        let (objects, mut said) = (&mut *self.objects.borrow_mut(), String::new());
        if let Some((_, object, said)) = objects.iter().find(|(known, ..)| known == unit) {
            *log += said;
            return Ok(Rc::clone(object));
        }
        let options = self.lay_out(unit)?;
        let attempt = match &unit.module {
            Some(module) => self.context.compile_module(module, &options),
            None => self.context.compile_source(&unit.texts[0], &options),
        };
        let object = record(attempt, &mut said).map(Rc::new);
        *log += &said;
        objects.extend(object.iter().map(|object| (unit.clone(), Rc::clone(object), said.clone())));
        objects.drain(..objects.len().saturating_sub(MOST_OBJECTS));
        object
    }

    /// Writes a unit's included files where the driver will find them, and gives the options that say so.
    pub fn lay_out(&self, unit: &Unit) -> Result<CString, Failure> {
        let is_readable = unit.module.is_none() || describe::reads_spirv(&self.device);
        require!(is_readable, cl::CL_INVALID_BINARY, "the device's driver reads no SPIR-V");
        // NVIDIA's compiler applies this option to all later builds too.
        if self.is_nvidias() && unit.options.contains("-Werror") {
            self.is_spoiled.set(true);
        }
        if unit.texts.len() <= 1 {
            return c_string(unit.options.clone());
        }
        let dir = self.includes.join(self.dirs_made.replace(self.dirs_made.get() + 1).to_string());
        let mut included = unit.texts.iter().enumerate().skip(1);
        fs::create_dir_all(&dir)
            .and_then(|()| {
                included.try_for_each(|(number, text)| fs::write(dir.join(includes::file_name(number)), text))
            })
            .map_err(|cause| {
                Failure::new(cl::CL_OUT_OF_RESOURCES, format!("cannot store the included files: {cause}"))
            })?;
        c_string(format!("{} -I{}", unit.options, dir.display()))
    }

    pub fn remove_included_files(&self) {
        drop(fs::remove_dir_all(&self.includes));
    }
}

fn record(attempt: Attempt, log: &mut String) -> Result<Program, Failure> {
    if !attempt.log.trim().is_empty() {
        *log += attempt.log.trim_end();
        log.push('\n');
    }
    attempt.program
}

/// The driver never sees `-w`. NVIDIA's would hide the warnings of all later builds too, and `includes` needs them.
fn c_string(options: String) -> Result<CString, Failure> {
    let options = if options::are_quiet(&options) { options::with_plain_warnings(&options) } else { options };
    CString::new(options.trim())
        .map_err(|_| Failure::new(cl::CL_INVALID_BUILD_OPTIONS, "an option holds a NUL character"))
}
