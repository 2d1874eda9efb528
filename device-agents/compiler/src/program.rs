//! A build job: compiles or reads each input, links them, checks the result and packs it.

use bytes::Bytes;
use ferricl_abi::binary::{Binary, FLUSH_OPTION};
use ferricl_codegen::Target;
use ferricl_llvm::Module;
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BinaryType, BuildJob, BuildResult, KernelInfo};
use opencl_sys as cl;

use crate::call_graph::CallGraph;
use crate::options::Options;
use crate::{check, describe, front_end, spirv};

enum Failure {
    Options(String),
    Binary(String),
    /// The program is at fault. The log may already say how.
    Program(Vec<String>),
}

/// `client` reads a file that the source includes.
pub fn build(job: &BuildJob, target: &Target, client: &mut dyn FnMut(&str) -> Option<Bytes>) -> BuildResult {
    let mut log = String::new();
    let failure = match make(job, client, &mut log) {
        Ok(mut binary) => {
            set_sub_group_sizes(&mut binary, target);
            let (info, binary) = (Some(binary.info.clone()), binary.write());
            return BuildResult { status: cl::CL_SUCCESS, log, binary, info };
        }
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

fn make(job: &BuildJob, client: &mut dyn FnMut(&str) -> Option<Bytes>, log: &mut String) -> Result<Binary, Failure> {
    let output = job.output();
    let options = Options::parse(&job.options, output == BinaryType::Library);
    let options = options.map_err(Failure::Options)?;
    let mut kept_options = options.for_code.clone();
    let mut linked: Option<Module> = None;
    for input in &job.inputs {
        let module = match &input.input {
            Some(Input::Source(source)) => {
                let (module, diagnostics) = front_end::compile(source.clone(), &options, &job.headers, client);
                log.push_str(&diagnostics);
                module.ok_or(Failure::Program(Vec::new()))?
            }
            Some(Input::Binary(bytes)) => {
                let binary = Binary::read(bytes).map_err(|e| Failure::Binary(e.to_string()))?;
                // One part's leave to flush subnormals is not the others'.
                let holds = |option: &&String| job.inputs.len() == 1 || *option != FLUSH_OPTION;
                kept_options.extend(binary.options.iter().filter(holds).cloned());
                let is_finished = output == BinaryType::None || output == binary.info.binary_type();
                if is_finished && job.inputs.len() == 1 {
                    return Ok(Binary { options: distinct(kept_options), ..binary });
                }
                Module::parse(&binary.bitcode).map_err(Failure::Binary)?
            }
            Some(Input::Spirv(module)) => spirv::translate(module)
                .map_err(|problem| error(format!("cannot read the SPIR-V module: {problem}")))?,
            None => return Err(error("the job has an empty input")),
        };
        match &linked {
            Some(first) => first.link(module).map_err(error)?,
            None => linked = Some(module),
        }
    }

    let module = linked.ok_or_else(|| error("the job has no input"))?;
    let graph = CallGraph::of(&module);
    let errors = check::errors(&module, &graph, output == BinaryType::Executable);
    if !errors.is_empty() {
        return Err(Failure::Program(errors));
    }
    let mut info = describe::program(&module, &graph, output);
    for KernelInfo { name, sub_group_size, .. } in &mut info.kernels {
        if let Some(reason) = ferricl_codegen::scalar_reason(&module, name) {
            *sub_group_size = 1;
            log.push_str(&format!("note: kernel `{name}` runs one work-item at a time: {reason}\n"));
        }
    }
    Ok(Binary { info, options: distinct(kept_options), bitcode: module.to_bitcode().into() })
}

/// A binary may come from a machine with other vectors. A size of one, which marks a scalar kernel, stays.
fn set_sub_group_sizes(binary: &mut Binary, target: &Target) {
    let size = if binary.is_scalar() { 1 } else { target.sub_group_size() as u64 };
    for kernel in binary.info.kernels.iter_mut().filter(|kernel| kernel.sub_group_size != 1) {
        kernel.sub_group_size = size;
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
