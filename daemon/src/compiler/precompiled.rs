//! A daemon with no compiler can still load a binary that holds its own machine code.

use bytes::Bytes;
use ferricl_abi::binary::Binary;
use ferricl_abi::precompiled::{self, Precompiled};
use ferricl_proto::agent::v1::{CodeRequest, KernelCode};
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BinaryType, BuildInput, BuildJob, BuildResult};
use opencl_sys::CL_INVALID_BINARY;

pub fn failed_build(status: i32, reason: &str) -> BuildResult {
    BuildResult { status, log: format!("error: {reason}\n"), ..Default::default() }
}

/// `None` if the job is more than loading one binary.
pub fn build(job: &BuildJob) -> Option<BuildResult> {
    let [BuildInput { input: Some(Input::Binary(bytes)) }] = &job.inputs[..] else { return None };
    let only_loads = matches!(job.output(), BinaryType::None | BinaryType::Executable);
    (only_loads && job.target.is_empty() && !job.inspects()).then(|| match load(bytes, &job.architecture) {
        Ok(binary) => BuildResult { binary: bytes.clone(), info: Some(binary.info), ..Default::default() },
        Err(reason) => failed_build(CL_INVALID_BINARY, &reason),
    })
}

pub fn code(request: &CodeRequest) -> Result<KernelCode, String> {
    let binary = Binary::read(&request.binary).map_err(|error| error.to_string())?;
    let found = for_this_machine(&binary)?.find(&request.kernel, &request.variant.unwrap_or_default());
    found.cloned().ok_or_else(|| format!("the program has no machine code for `{:.100}`", request.kernel))
}

fn load(bytes: &Bytes, architecture: &str) -> Result<Binary, String> {
    let binary = Binary::read(bytes).map_err(|error| error.to_string())?;
    binary.check_architecture(architecture)?;
    if binary.info.binary_type() != BinaryType::Executable {
        return Err("the program has not been linked, and this daemon has no compiler".into());
    }
    // Any other architecture has all its machine code made at the build.
    if architecture.is_empty() {
        for_this_machine(&binary)?;
    }
    Ok(binary)
}

fn for_this_machine(binary: &Binary) -> Result<&Precompiled, String> {
    let present = precompiled::present();
    let has = match &binary.precompiled {
        Some(code) if present.contains(&code.processor.as_str()) => return Ok(code),
        Some(code) => format!("machine code for {:.100?}", code.processor),
        None => "no machine code".into(),
    };
    Err(format!(
        "the program has {has}, and this daemon has no compiler: build it with `ferricl compile --target {}`",
        present.last().unwrap_or(&"TARGET")
    ))
}
