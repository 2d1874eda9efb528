//! The compiler's process, which the daemon starts.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use ferricl_codegen::Target;
use ferricl_proto::agent::Compiled;
use ferricl_proto::agent::v1::{CodeRequest, Variant, variant::Groups};
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BinaryType, BuildInput, BuildJob, BuildResult, Triple};
use ferricl_sandbox::{ClientFiles, Compiler, serve_compiler};

/// It has the branch and the loop that most kernels have, so it reaches most of the code that they do.
const WARM_UP_SOURCE: &str = "kernel void warm_up(global float *p, int n) {
    int i = get_global_id(0);
    if (i < n) for (int j = 0; j < n; j++) p[i + j * n] += 1;
}";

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

    fn warm_up(&mut self) -> Result<(), String> {
        let job = BuildJob {
            output: BinaryType::Executable.into(),
            inputs: vec![BuildInput { input: Some(Input::Source(WARM_UP_SOURCE.into())) }],
            ..BuildJob::default()
        };
        let built = ferricl_compiler::build(&job, &self.target, &mut |_| None);
        if built.status != 0 {
            return Err(format!("a trivial program does not build: {}", built.log));
        }
        let variant = Some(Variant { groups: Some(Groups::Fixed(Triple { x: 16, y: 4, z: 1 })), ..Variant::default() });
        self.code(CodeRequest { binary: built.binary, kernel: "warm_up".into(), variant, ..CodeRequest::default() })?;
        self.reset();
        Ok(())
    }

    fn reset(&mut self) {
        ferricl_llvm::renew_context();
    }
}

fn main() -> ExitCode {
    serve_compiler(|| Ok(Jobs { target: ferricl_compiler::own_target()? }))
}
