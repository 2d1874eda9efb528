//! Has the driver compile and link a bundle of sources.

use std::ffi::CString;
use std::fs;
use std::path::PathBuf;

use ferricl_core::Failure;
use ferricl_proto::v1::Device;
use opencl_sys as cl;

use super::format::{SourceBundle, Unit};
use super::{includes, options};
use crate::driver::{Attempt, Context, Program};

pub struct Builder {
    pub context: Context,
    pub device: Device,
    pub scratch: PathBuf,
}

impl Builder {
    pub fn make(&self, bundle: &SourceBundle, log: &mut String) -> Result<Program, Failure> {
        if let ([unit], None) = (&bundle.units[..], &bundle.link_options) {
            return record(self.context.build_source(&unit.texts[0], &self.lay_out(0, unit)?), log);
        }
        // The client saw the units' warnings when they were first compiled, so only errors are logged.
        let mut said = String::new();
        let objects = (0..).zip(&bundle.units).map(|(number, unit)| self.compile(number, unit, &mut said));
        let objects = objects.collect::<Result<Vec<_>, _>>().inspect_err(|_| *log += &said)?;
        let (objects, options) = (Vec::from_iter(&objects), bundle.link_options.clone().unwrap_or_default());
        // This is not a linker option, but PoCL describes no parameter of a program that was linked without it.
        if bundle.units[0].options.ends_with(options::DESCRIBE_PARAMETERS) {
            let attempt =
                self.context.link(&objects, &c_string(format!("{options} {}", options::DESCRIBE_PARAMETERS))?);
            if !matches!(attempt.program, Err(Failure { status: cl::CL_INVALID_LINKER_OPTIONS, .. })) {
                return record(attempt, log);
            }
        }
        record(self.context.link(&objects, &c_string(options)?), log)
    }

    pub fn compile(&self, number: usize, unit: &Unit, log: &mut String) -> Result<Program, Failure> {
        record(self.context.compile(&unit.texts[0], &self.lay_out(number, unit)?), log)
    }

    /// Writes a unit's included files where the driver will find them, and gives the options that say so.
    pub fn lay_out(&self, number: usize, unit: &Unit) -> Result<CString, Failure> {
        if unit.texts.len() == 1 {
            return c_string(unit.options.clone());
        }
        let dir = self.scratch.join(format!("unit-{number}"));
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
}

fn record(attempt: Attempt, log: &mut String) -> Result<Program, Failure> {
    if !attempt.log.trim().is_empty() {
        *log += attempt.log.trim_end();
        log.push('\n');
    }
    attempt.program
}

fn c_string(options: String) -> Result<CString, Failure> {
    CString::new(options.trim())
        .map_err(|_| Failure::new(cl::CL_INVALID_BUILD_OPTIONS, "an option holds a NUL character"))
}
