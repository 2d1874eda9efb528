//! The SPIR-V readers: the compiler's, and the client's search for specialisation constants.

#[path = "../../client-icd/src/object/spirv.rs"]
mod client;

use std::process::{Command, Stdio};

use bytes::Bytes;
use ferricl_codegen::Target;
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BinaryType, BuildInput, BuildJob, SpirvModule};

thread_local!(static TARGET: Target = ferricl_compiler::own_target().unwrap());

pub fn run(module: &[u8]) -> bool {
    drop(client::constant_sizes(module));
    let module = SpirvModule { words: Bytes::copy_from_slice(module), ..SpirvModule::default() };
    let inputs = vec![BuildInput { input: Some(Input::Spirv(module)) }];
    let job = BuildJob { inputs, output: BinaryType::CompiledObject.into(), ..BuildJob::default() };
    TARGET.with(|target| ferricl_compiler::build(&job, target, &mut |_| None)).status == 0
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut assembler = Command::new("spirv-as");
    assembler.args(["--target-env", "spv1.2", "-o", "-", concat!(env!("CARGO_MANIFEST_DIR"), "/seed.spvasm")]);
    let output = assembler.stderr(Stdio::inherit()).output().expect("spirv-as, of spirv-tools, is not installed");
    assert!(output.status.success());
    vec![output.stdout]
}
