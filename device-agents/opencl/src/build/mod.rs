//! One job of the vendor's compiler.
//!
//! Drivers differ in what survives of a compiled object's binary, and none need describe the parameters of a kernel
//! that came from one. So an object or a library is kept as its sources, and a link compiles them again.

pub mod format;
mod includes;
mod kernels;
mod options;
mod types;

use std::ffi::CString;
use std::fs;
use std::path::PathBuf;

use bytes::Bytes;
use ferricl_core::{Failure, require};
use ferricl_proto::agent::Compiled;
use ferricl_proto::agent::v1::{CodeRequest, KernelCode};
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BinaryType, BuildJob, BuildResult, Device, ProgramInfo};
use ferricl_sandbox::{ClientFiles, Compiler};
use opencl_sys as cl;
use prost::Message;

use self::format::{Executable, Recipe, Unit};
use self::includes::Gatherer;
use self::options::Options;
use crate::driver::{Attempt, Context, Program};

pub struct Builder {
    pub context: Context,
    pub device: Device,
    pub scratch: PathBuf,
}

impl Compiler for Builder {
    fn build(&mut self, job: BuildJob, files: &mut ClientFiles<'_>) -> BuildResult {
        let mut log = String::new();
        match self.run(&job, files, &mut log) {
            Ok(recipe) => {
                BuildResult { log, binary: recipe.write(), info: Some(recipe.info), ..BuildResult::default() }
            }
            Err(Failure { status, reason }) => {
                if !log.contains("error") {
                    log += &format!("error: {reason}\n");
                }
                BuildResult { status: status_for(&job, status), log, ..BuildResult::default() }
            }
        }
    }

    /// For a binary whose executable is not in the daemon's cache.
    fn code(&mut self, request: CodeRequest) -> Result<Compiled, String> {
        let (mut recipe, mut log) = (Recipe::read(&request.binary)?, String::new());
        if recipe.info.binary_type() != BinaryType::Executable {
            return Err("the program has not been linked".into());
        }
        self.finish(&mut recipe, &mut log).map(Compiled::Code).map_err(|failure| format!("{failure}\n{log:.2000}"))
    }
}

impl Builder {
    fn run(&self, job: &BuildJob, files: &mut ClientFiles<'_>, log: &mut String) -> Result<Recipe, Failure> {
        let options =
            Options::parse(&job.options).map_err(|reason| Failure::new(cl::CL_INVALID_BUILD_OPTIONS, reason))?;
        require!(
            !job.inspects(),
            cl::CL_INVALID_BUILD_OPTIONS,
            "a vendor's compiler gives no assembly, IR or explanation"
        );
        let version = self.device.properties.get(&cl::CL_DRIVER_VERSION).and_then(|version| version.value.as_ref());
        let made_for = format!("{} {version:?}", self.device.name);
        let (mut output, mut recipe) = (job.output(), Recipe { made_for, ..Recipe::default() });
        for input in &job.inputs {
            match &input.input {
                Some(Input::Source(source)) => recipe.units.push(self.gather(source, &options, job, files)),
                Some(Input::Binary(bytes)) => {
                    let given = Recipe::read(bytes).map_err(|reason| Failure::new(cl::CL_INVALID_BINARY, reason))?;
                    let given_type = given.info.binary_type();
                    if job.inputs.len() == 1 && (output == BinaryType::None || output == given_type) {
                        if given.made_for == recipe.made_for {
                            return Ok(given);
                        }
                        (output, recipe.link_options) = (given_type, given.link_options);
                    } else {
                        require!(
                            given_type != BinaryType::Executable,
                            cl::CL_INVALID_BINARY,
                            "an executable cannot be linked"
                        );
                        recipe.link_options = Some(options.passed.clone());
                    }
                    recipe.units.extend(given.units);
                }
                _ => {
                    return Err(Failure::new(
                        cl::CL_INVALID_BINARY,
                        "a vendor's device takes only OpenCL C and ferricl's binaries",
                    ));
                }
            }
        }
        require!(!recipe.units.is_empty(), cl::CL_INVALID_VALUE, "the job has no input");
        match output {
            BinaryType::Executable => files.offer_code(self.finish(&mut recipe, log)?),
            BinaryType::Library => drop(self.make(&recipe, log)?),
            _ => (0..).zip(&recipe.units).try_for_each(|(number, unit)| self.compile(number, unit, log).map(drop))?,
        }
        recipe.info.set_binary_type(output);
        Ok(recipe)
    }

    fn gather(&self, source: &Bytes, options: &Options, job: &BuildJob, files: &mut ClientFiles<'_>) -> Unit {
        let log_of = |texts| {
            let unit =
                Unit { texts, options: options::without(&options.passed, |word| word == "-w" || word == "-Werror") };
            self.lay_out(0, &unit)
                .map(|options| self.context.build_source(&unit.texts[0], &options).log)
                .unwrap_or_default()
        };
        let texts = Gatherer::new(options, &job.headers, &mut |path| files.read(path)).gather(source.clone(), log_of);
        Unit { texts, options: options.passed.clone() }
    }

    /// Makes the executable, and describes it in the recipe.
    fn finish(&self, recipe: &mut Recipe, log: &mut String) -> Result<KernelCode, Failure> {
        let (program, kernels) = kernels::make_and_describe(self, recipe, log)?;
        let variables = program.build_info(self.context.device, cl::CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE);
        recipe.info = ProgramInfo {
            binary_type: BinaryType::Executable.into(),
            kernels,
            variable_bytes: variables.unwrap_or_default().number(),
        };
        let options = recipe.link_options.as_ref().unwrap_or(&recipe.units[0].options);
        let options = options::without(options, |word| word.starts_with("-D"));
        // Some drivers have no binary for a program with no kernels, which can never run.
        let binary = if recipe.info.kernels.is_empty() { Vec::new() } else { program.binary()? };
        let executable = Executable { binary: binary.into(), options, info: recipe.info.clone() };
        Ok(KernelCode { object: executable.encode_to_vec().into(), ..KernelCode::default() })
    }

    fn make(&self, recipe: &Recipe, log: &mut String) -> Result<Program, Failure> {
        if let ([unit], None) = (&recipe.units[..], &recipe.link_options) {
            return record(self.context.build_source(&unit.texts[0], &self.lay_out(0, unit)?), log);
        }
        // What the units' compilation says was said when they were first compiled.
        let mut said = String::new();
        let objects = (0..).zip(&recipe.units).map(|(number, unit)| self.compile(number, unit, &mut said));
        let objects = objects.collect::<Result<Vec<_>, _>>().inspect_err(|_| *log += &said)?;
        let (objects, options) = (Vec::from_iter(&objects), recipe.link_options.clone().unwrap_or_default());
        // It is no option of a linker's, but PoCL describes no parameter of a program that was linked without it.
        if recipe.units[0].options.ends_with(options::DESCRIBE_PARAMETERS) {
            let attempt =
                self.context.link(&objects, &c_string(format!("{options} {}", options::DESCRIBE_PARAMETERS))?);
            if !matches!(attempt.program, Err(Failure { status: cl::CL_INVALID_LINKER_OPTIONS, .. })) {
                return record(attempt, log);
            }
        }
        record(self.context.link(&objects, &c_string(options)?), log)
    }

    fn compile(&self, number: usize, unit: &Unit, log: &mut String) -> Result<Program, Failure> {
        record(self.context.compile(&unit.texts[0], &self.lay_out(number, unit)?), log)
    }

    /// Writes a unit's included files where the driver will find them, and gives the options that say so.
    fn lay_out(&self, number: usize, unit: &Unit) -> Result<CString, Failure> {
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

/// The code that the client's call returns, whichever of the driver's calls failed.
fn status_for(job: &BuildJob, status: i32) -> i32 {
    let (bad_options, failed) = match job.output() {
        BinaryType::CompiledObject => (cl::CL_INVALID_COMPILER_OPTIONS, cl::CL_COMPILE_PROGRAM_FAILURE),
        output if output == BinaryType::Library || job.inputs.len() > 1 => {
            (cl::CL_INVALID_LINKER_OPTIONS, cl::CL_LINK_PROGRAM_FAILURE)
        }
        _ => (cl::CL_INVALID_BUILD_OPTIONS, cl::CL_BUILD_PROGRAM_FAILURE),
    };
    match status {
        cl::CL_INVALID_BUILD_OPTIONS | cl::CL_INVALID_COMPILER_OPTIONS | cl::CL_INVALID_LINKER_OPTIONS => bad_options,
        _ if job.output() == BinaryType::None => cl::CL_INVALID_BINARY,
        cl::CL_INVALID_BINARY if job.inputs.iter().any(|input| !matches!(input.input, Some(Input::Source(_)))) => {
            status
        }
        _ => failed,
    }
}
