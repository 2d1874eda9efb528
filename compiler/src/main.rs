//! The compiler's process, which the daemon starts.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use ferricl_codegen::Target;
use ferricl_proto::agent::Compiled;
use ferricl_proto::agent::v1::{CodeRequest, Variant};
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BinaryType, BuildInput, BuildJob, BuildResult};
use ferricl_sandbox::{ClientFiles, Compiler, serve_compiler};

struct Jobs {
    target: Target,
}

impl Compiler for Jobs {
    fn build(&mut self, job: BuildJob, files: &mut ClientFiles<'_>) -> BuildResult {
        ferricl_compiler::build(&job, &self.target, &mut |path| files.read(path))
    }

    fn code(&mut self, request: CodeRequest) -> Result<Compiled, String> {
        ferricl_compiler::generate(&request, &self.target)
    }
}

/// Compiles a small kernel, so that each job finds LLVM's tables already made.
fn warm_up() -> Result<Jobs, String> {
    let source = "kernel void warm_up(global float *p) { p[get_global_id(0)] += 1; }";
    let job = BuildJob {
        output: BinaryType::Executable.into(),
        inputs: vec![BuildInput { input: Some(Input::Source(source.into())) }],
        ..BuildJob::default()
    };
    let mut jobs = Jobs { target: ferricl_compiler::own_target()? };
    let built = ferricl_compiler::build(&job, &jobs.target, &mut |_| None);
    if built.status != 0 {
        return Err(format!("a trivial program does not build: {}", built.log));
    }
    let variant = Some(Variant::default());
    jobs.code(CodeRequest { binary: built.binary, kernel: "warm_up".into(), variant })?;
    Ok(jobs)
}

fn main() -> ExitCode {
    serve_compiler(warm_up)
}
