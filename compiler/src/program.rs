//! A build job: compiles or reads each input, links them, checks the result and packs it.

use std::path::Path;

use bytes::Bytes;
use ferricl_abi::binary::{Binary, DspCode, FLUSH_OPTION, REVISION};
use ferricl_abi::dsp::Processor;
use ferricl_codegen::{Output, Target};
use ferricl_llvm::{Function, Module};
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BinaryType, BuildInput, BuildJob, BuildResult, SourceFile};
use opencl_sys as cl;

use crate::call_graph::CallGraph;
use crate::dsp::{self, Objects};
use crate::front_end::{self, Dialect, as_path};
use crate::options::{Options, PARTIAL_VERSION, Purpose};
use crate::{builtins, check, code, describe, effects, narrow_sizes, precompile, spirv, sub_groups};

enum Failure {
    Options(String),
    Binary(String),
    /// The program is at fault. The log may already say how.
    Program(Vec<String>),
}

/// `client` reads a file that the source includes.
pub fn build(job: &BuildJob, target: &Target, client: &mut dyn FnMut(&Path) -> Option<Bytes>) -> BuildResult {
    let mut log = String::new();
    let failure = match run(job, target, client, &mut log) {
        Ok(result) => return BuildResult { log, ..result },
        Err(failure) => failure,
    };
    let (bad_options, failed) = match job.output() {
        BinaryType::CompiledObject => (cl::CL_INVALID_COMPILER_OPTIONS, cl::CL_COMPILE_PROGRAM_FAILURE),
        output if output == BinaryType::Library || job.inputs.len() > 1 => {
            (cl::CL_INVALID_LINKER_OPTIONS, cl::CL_LINK_PROGRAM_FAILURE)
        }
        _ => (cl::CL_INVALID_BUILD_OPTIONS, cl::CL_BUILD_PROGRAM_FAILURE),
    };
    let (status, lines) = match failure {
        Failure::Options(reason) => (bad_options, vec![format!("error: {reason}")]),
        Failure::Binary(reason) => (cl::CL_INVALID_BINARY, vec![format!("error: {reason}")]),
        Failure::Program(lines) => (failed, lines),
    };
    log.extend(lines.into_iter().map(|line| line + "\n"));
    BuildResult { status, log, ..BuildResult::default() }
}

fn run(job: &BuildJob, host: &Target, client: Client, log: &mut String) -> Result<BuildResult, Failure> {
    let reads_source = job.inputs.iter().any(|input| matches!(input.input, Some(Input::Source(_))));
    let purpose = Purpose { makes_library: job.output() == BinaryType::Library, reads_source };
    let mut options = Options::parse(&job.options, purpose).map_err(Failure::Options)?;
    log.extend(
        options.ignored.iter().map(|option| format!("note: `{option}` is not an OpenCL option, and is ignored\n")),
    );
    let processor = (!job.architecture.is_empty()).then(|| Processor::named(&job.architecture)).transpose();
    // A target that is a DSP's processor replaces the device's.
    let (processor, cpu) = match (processor.map_err(error)?, Processor::named(&job.target)) {
        (Some(_), Ok(named)) => (Some(named), ""),
        (None, Ok(_)) => return Err(error(format!("`{}` is a target of the DSP: add `--device dsp`", job.target))),
        (processor, Err(_)) => (processor, job.target.as_str()),
    };
    if !cpu.is_empty() && job.output() == BinaryType::CompiledObject {
        return Err(error(precompile::ONLY_LINKED));
    }
    if processor.is_some_and(Processor::is_arm) {
        options.for_clang.push("-D__DSP_ARM__".into());
    }
    let objects = Objects::new(processor.unwrap_or_default());
    let mut build = Build { job, options, client, log, processor, objects, assembly: String::new() };
    build.check_options()?;
    let mut result = BuildResult::default();
    if let ([BuildInput { input: Some(Input::CSource(source)) }], BinaryType::CompiledObject) =
        (&job.inputs[..], job.output())
    {
        result.binary = build.compile_c(source)?;
    } else {
        let mut binary = build.make(host).map_err(|failure| build.explain(failure))?;
        let named = (!cpu.is_empty()).then(|| precompile::target(cpu)).transpose().map_err(error)?;
        let dsp = processor.filter(|processor| processor.runs_loaded_code()).map(Target::dsp);
        let dsp = dsp.transpose().map_err(error)?;
        let target = dsp.as_ref().or(named.as_ref()).unwrap_or(host);
        sub_groups::set_sizes(&mut binary, target);
        // Machine code that it came with was made for other sub-group sizes.
        let precompiled = named.as_ref().map(|target| precompile::precompile(&binary, cpu, target));
        binary.precompiled = precompiled.transpose().map_err(error)?;
        if job.inspects() {
            build.assembly += &code::inspect(&binary, job, target).map_err(error)?;
        }
        (result.binary, result.info) = (binary.write(), Some(binary.info));
    }
    Ok(BuildResult { assembly: build.assembly, ..result })
}

type Client<'a> = &'a mut dyn FnMut(&Path) -> Option<Bytes>;

struct Build<'a> {
    job: &'a BuildJob,
    options: Options,
    client: Client<'a>,
    log: &'a mut String,
    /// Set in a job for the DSP.
    processor: Option<Processor>,
    objects: Objects,
    assembly: String,
}

impl Build<'_> {
    fn check_options(&self) -> Result<(), Failure> {
        match (&self.processor, self.options.objects.first()) {
            (None, Some(path)) => Err(Failure::Options(format!(
                "`{}` is an object, and only the DSP links those",
                as_path(path).display()
            ))),
            (Some(_), _) if self.options.version > (1, 2) => {
                Err(Failure::Options("the DSP has OpenCL C 1.2 at most".into()))
            }
            (Some(Processor::Other), _)
                if !matches!(self.job.inputs[..], [BuildInput { input: Some(Input::Binary(_)) }]) =>
            {
                Err(error("there is no compiler for this core, which runs only the kernels in its firmware"))
            }
            _ => Ok(()),
        }
    }

    fn explain(&self, mut failure: Failure) -> Failure {
        if let (Failure::Program(lines), PARTIAL_VERSION) = (&mut failure, self.options.version) {
            let lacking = "pipes, blocks and device-side enqueue";
            lines.push(format!("note: this device has OpenCL C 2.0 without {lacking}"));
        }
        failure
    }

    fn make(&mut self, host: &Target) -> Result<Binary, Failure> {
        let (job, mut output) = (self.job, self.job.output());
        self.gather_objects()?;
        let mut kept_options = self.options.for_code.clone();
        let mut linked: Option<Module> = None;
        for input in &job.inputs {
            let module = match &input.input {
                Some(Input::Source(source)) => self.compile(source)?,
                Some(Input::Binary(bytes)) => {
                    let binary = self.read_binary(bytes)?;
                    // That one part may flush subnormals does not let the others.
                    let holds = |option: &&String| job.inputs.len() == 1 || *option != FLUSH_OPTION;
                    kept_options.extend(binary.options.iter().filter(holds).cloned());
                    let is_finished = output == BinaryType::None || output == binary.info.binary_type();
                    if is_finished && job.inputs.len() == 1 {
                        if binary.revision >= REVISION {
                            return Ok(Binary { options: distinct(kept_options), ..binary });
                        }
                        output = binary.info.binary_type();
                    }
                    let DspCode { objects, firmware, .. } = binary.dsp.unwrap_or_default();
                    objects.into_iter().try_for_each(|object| self.objects.add(object)).map_err(Failure::Binary)?;
                    let is_only_firmware = !firmware.is_empty() && binary.bitcode.is_empty();
                    self.objects.firmware.extend(firmware);
                    if is_only_firmware {
                        Module::empty()
                    } else {
                        Module::parse(&binary.bitcode).map_err(Failure::Binary)?
                    }
                }
                Some(Input::Spirv(_)) if self.processor.is_some() => return Err(error("the DSP does not read SPIR-V")),
                Some(Input::Spirv(module)) => spirv::translate(module)
                    .map_err(|problem| error(format!("cannot read the SPIR-V module: {problem}")))?,
                Some(Input::CSource(_) | Input::Object(_)) => Module::empty(),
                None => return Err(error("the job has an empty input")),
            };
            match &linked {
                Some(first) => first.link(module).map_err(error)?,
                None => linked = Some(module),
            }
        }
        self.pack(&linked.ok_or_else(|| error("the job has no input"))?, output, distinct(kept_options), host)
    }

    fn gather_objects(&mut self) -> Result<(), Failure> {
        let named = self
            .options
            .objects
            .clone()
            .into_iter()
            .map(|path| SourceFile { contents: (self.client)(as_path(&path)), path });
        let mut files: Vec<SourceFile> = named.collect();
        for input in self.job.inputs.iter().flat_map(|input| &input.input) {
            match input {
                Input::CSource(source) => {
                    files.push(SourceFile { contents: Some(self.compile_c(source)?), ..source.clone() })
                }
                Input::Object(_) if self.processor.is_none() => return Err(error("only the DSP links objects")),
                Input::Object(file) => files.push(file.clone()),
                _ => {}
            }
        }
        for SourceFile { path, contents } in files {
            let added =
                contents.ok_or_else(|| "there is no such file".into()).and_then(|bytes| self.objects.add(bytes));
            added.map_err(|problem| error(format!("cannot link `{}`: {problem}", as_path(&path).display())))?;
        }
        Ok(())
    }

    fn compile_c(&mut self, source: &SourceFile) -> Result<Bytes, Failure> {
        let processor = self.processor.ok_or_else(|| error("only the DSP runs standard C"))?;
        if self.job.assembly {
            let (text, _) = dsp::compile_c(source, &self.options, processor, Output::Assembly, self.client);
            self.assembly.push_str(&String::from_utf8_lossy(&text.unwrap_or_default()));
        }
        let (object, diagnostics) = dsp::compile_c(source, &self.options, processor, Output::Object, self.client);
        self.log.push_str(&diagnostics);
        object.ok_or(Failure::Program(Vec::new()))
    }

    fn compile(&mut self, source: &Bytes) -> Result<Module, Failure> {
        let mut read =
            |dialect| front_end::compile(source.clone(), &self.options, dialect, &self.job.headers, self.client);
        let (mut module, mut diagnostics) = read(if self.processor.is_some() { Dialect::Dsp } else { Dialect::Cpu });
        let functions = self.objects.functions();
        if self.processor.is_some()
            && module.is_none()
            && let (Some(lenient), warnings) = read(Dialect::Ti(&functions))
        {
            module = Some(lenient);
            diagnostics = format!("note: the source is not OpenCL C 1.2, and was read in TI's dialect\n{warnings}");
        }
        self.log.push_str(&diagnostics);
        module.ok_or(Failure::Program(Vec::new()))
    }

    fn read_binary(&self, bytes: &Bytes) -> Result<Binary, Failure> {
        let binary = Binary::read(bytes).map_err(|problem| Failure::Binary(problem.to_string()))?;
        binary.check_architecture(self.processor.map_or("", Processor::name)).map_err(Failure::Binary)?;
        Ok(binary)
    }

    fn pack(
        &mut self,
        module: &Module,
        output: BinaryType,
        options: Vec<String>,
        host: &Target,
    ) -> Result<Binary, Failure> {
        let (graph, executable) = (CallGraph::of(module), output == BinaryType::Executable);
        // On the DSP, any plain name may be a C function. Linking will tell.
        let for_dsp =
            |function: Function| narrow_sizes::is_sized_builtin(function) || !function.name().starts_with("_Z");
        let provided = |function| builtins::provides(function) || self.processor.is_some() && for_dsp(function);
        let errors = check::errors(module, &graph, executable, &provided);
        if !errors.is_empty() {
            return Err(Failure::Program(errors));
        }
        let effects = effects::of_kernels(module, &graph).map_err(error)?;
        let info = describe::program(module, &graph, &effects, output);
        let mut binary =
            Binary { info, options, bitcode: module.to_bitcode().into(), revision: REVISION, ..Binary::default() };
        if let Some(processor) = self.processor {
            dsp::finish(&mut binary, std::mem::take(&mut self.objects), processor).map_err(error)?;
            return Ok(binary);
        }
        sub_groups::settle(&mut binary, module, &effects, host, self.log).map_err(error)?;
        Ok(binary)
    }
}

fn error(reason: impl std::fmt::Display) -> Failure {
    Failure::Program(vec![format!("error: {reason}")])
}

fn distinct(mut options: Vec<String>) -> Vec<String> {
    options.sort();
    options.dedup();
    options
}
