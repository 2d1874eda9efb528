//! The jobs of the vendor's compiler. A process does one user's jobs, one after another.
//!
//! Drivers differ in what survives of a compiled object's binary, and none need describe the parameters of a kernel
//! that came from one. So an object or a library is kept as its sources, and a link compiles them again unless
//! this process still has the objects.

mod builder;
pub mod format;
mod includes;
mod jit_cache;
mod kernels;
pub mod loader;
mod module;
mod options;
mod types;

use std::path::PathBuf;

use bytes::Bytes;
use ferricl_core::{Failure, require};
use ferricl_includes::directives;
use ferricl_proto::agent::Compiled;
use ferricl_proto::agent::v1::{CodeRequest, KernelCode};
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BinaryType, BuildJob, BuildResult, Device, ProgramInfo};
use ferricl_sandbox::{ClientFiles, Compiler};
use opencl_sys as cl;
use prost::Message;

use self::builder::Builder;
use self::format::{Executable, SourceBundle, Unit};
use self::includes::Gatherer;
use self::jit_cache::JitCache;
use self::options::Options;
use crate::driver::Context;

/// A driver keeps files and memory from each build. So a process ends after this many, or when its home has less room.
const MOST_JOBS: u32 = 1000;
const LEAST_FREE_BYTES: u64 = 768 << 20;

pub struct Jobs {
    builder: Builder,
    home: PathBuf,
    jobs_left: u32,
}

impl Compiler for Jobs {
    fn build(&mut self, job: BuildJob, files: &mut ClientFiles<'_>) -> BuildResult {
        let mut log = String::new();
        match self.run(&job, files, &mut log) {
            Ok(bundle) => {
                BuildResult { log, binary: bundle.write(), info: Some(bundle.info), ..BuildResult::default() }
            }
            Err(Failure { status, reason }) => {
                if [cl::CL_OUT_OF_RESOURCES, cl::CL_OUT_OF_HOST_MEMORY].contains(&status) {
                    self.builder.is_spoiled.set(true);
                }
                if !log.contains("error") {
                    log += &format!("error: {reason}\n");
                }
                BuildResult { status: status_for(&job, status), log, ..BuildResult::default() }
            }
        }
    }

    /// For a binary whose executable is not in the daemon's cache.
    fn code(&mut self, request: CodeRequest) -> Result<Compiled, String> {
        let (mut bundle, mut log) = (SourceBundle::read(&request.binary)?, String::new());
        if bundle.info.binary_type() != BinaryType::Executable {
            return Err("the program has not been linked".into());
        }
        self.finish(&mut bundle, &mut log).map(Compiled::Code).map_err(|failure| format!("{failure}\n{log:.2000}"))
    }
}

impl Jobs {
    pub fn new(context: Context, device: Device, home: PathBuf) -> Self {
        // What the driver cached as it started belongs to no program.
        JitCache::in_home(&home).take();
        Self { builder: Builder::new(context, device, &home), home, jobs_left: MOST_JOBS }
    }

    /// Removes the last job's files. Returns whether the process is fit for another job.
    pub fn tidy(&mut self) -> bool {
        self.builder.remove_included_files();
        self.jobs_left = self.jobs_left.saturating_sub(1);
        let free = rustix::fs::statvfs(&self.home).map_or(0, |home| home.f_bavail.saturating_mul(home.f_frsize));
        self.jobs_left > 0 && !self.builder.is_spoiled.get() && free >= LEAST_FREE_BYTES
    }

    fn run(&self, job: &BuildJob, files: &mut ClientFiles<'_>, log: &mut String) -> Result<SourceBundle, Failure> {
        let options =
            Options::parse(&job.options).map_err(|reason| Failure::new(cl::CL_INVALID_BUILD_OPTIONS, reason))?;
        require!(
            !job.inspects(),
            cl::CL_INVALID_BUILD_OPTIONS,
            "a vendor's compiler gives no assembly, IR or explanation"
        );
        let version =
            self.builder.device.properties.get(&cl::CL_DRIVER_VERSION).and_then(|version| version.value.as_ref());
        let made_for = format!("{} {version:?}", self.builder.device.name);
        let (mut output, mut bundle) =
            (job.output(), SourceBundle { made_for, nonce: files.nonce.clone(), ..SourceBundle::default() });
        for input in &job.inputs {
            match &input.input {
                Some(Input::Source(source)) => bundle.units.push(self.gather(source, &options, job, files)),
                Some(Input::Spirv(module)) => {
                    bundle.units.push(Unit {
                        texts: Vec::new(),
                        options: options.passed.clone(),
                        module: Some(module.clone()),
                    });
                }
                Some(Input::Binary(bytes)) => {
                    let given =
                        SourceBundle::read(bytes).map_err(|reason| Failure::new(cl::CL_INVALID_BINARY, reason))?;
                    let given_type = given.info.binary_type();
                    if job.inputs.len() == 1 && (output == BinaryType::None || output == given_type) {
                        if given.made_for == bundle.made_for {
                            return Ok(given);
                        }
                        (output, bundle.link_options) = (given_type, given.link_options);
                    } else {
                        require!(
                            given_type != BinaryType::Executable,
                            cl::CL_INVALID_BINARY,
                            "an executable cannot be linked"
                        );
                        bundle.link_options = Some(options.passed.clone());
                    }
                    bundle.units.extend(given.units);
                }
                _ => {
                    return Err(Failure::new(
                        cl::CL_INVALID_BINARY,
                        "a vendor's device takes only OpenCL C, SPIR-V and ferricl's binaries",
                    ));
                }
            }
        }
        require!(!bundle.units.is_empty(), cl::CL_INVALID_VALUE, "the job has no input");
        match output {
            BinaryType::Executable => files.offer_code(self.finish(&mut bundle, log)?),
            BinaryType::Library => drop(kernels::make(&self.builder, &bundle, log)?),
            _ => bundle.units.iter().try_for_each(|unit| kernels::compile(&self.builder, unit, log))?,
        }
        if options::are_quiet(&options.passed) {
            log.clear();
        }
        bundle.info.set_binary_type(output);
        Ok(bundle)
    }

    fn gather(&self, source: &Bytes, options: &Options, job: &BuildJob, files: &mut ClientFiles<'_>) -> Unit {
        // Only the preprocessor's answers are wanted, so the compiler is spared the code.
        let log_of = |texts: Vec<Bytes>| {
            let texts = texts.iter().map(|text| directives::without_code(text).into()).collect();
            let options = options::with_plain_warnings(&options.passed);
            let unit = Unit { texts, options, module: None };
            let build = |options: std::ffi::CString| self.builder.context.build_source(&unit.texts[0], &options).log;
            self.builder.lay_out(&unit).map(build).unwrap_or_default()
        };
        let texts = Gatherer::new(options, &job.headers, &mut |path| files.read(path)).gather(source.clone(), log_of);
        Unit { texts, options: options.passed.clone(), module: None }
    }

    /// Makes the executable, and describes it in the bundle.
    fn finish(&self, bundle: &mut SourceBundle, log: &mut String) -> Result<KernelCode, Failure> {
        let (program, kernels) = kernels::make_and_describe(&self.builder, bundle, log)?;
        let variables =
            program.build_info(self.builder.context.device, cl::CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE);
        bundle.info = ProgramInfo {
            binary_type: BinaryType::Executable.into(),
            kernels,
            variable_bytes: variables.unwrap_or_default().number(),
        };
        let options = bundle.link_options.as_ref().unwrap_or(&bundle.units[0].options);
        let options = options::without(&options::with_plain_warnings(options), |word| word.starts_with("-D"));
        // Some drivers have no binary for a program with no kernels, which can never run.
        let needs_none = bundle.info.kernels.is_empty() || loader::builds_again(&self.builder.device, &bundle.info);
        let binary = if needs_none { Vec::new() } else { program.binary()? };
        let cached = JitCache::in_home(&self.home).take();
        let executable = Executable { binary: binary.into(), options, info: bundle.info.clone(), cached };
        Ok(KernelCode { object: executable.encode_to_vec().into(), ..KernelCode::default() })
    }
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
        cl::CL_INVALID_BINARY
            if job.inputs.iter().any(|input| !matches!(input.input, Some(Input::Source(_) | Input::Spirv(_)))) =>
        {
            status
        }
        _ => failed,
    }
}
