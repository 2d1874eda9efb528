//! Fits a kernel to the monitor and the C code that it meets on a Cortex-R or Cortex-M.

use crate::error::Result;
use crate::kernel::Kernel;
use ferricl_abi::dsp::Processor;
use ferricl_llvm::{Builder, Function, Value};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    if kernel.target.dsp.is_some_and(Processor::is_arm) {
        // They keep the stack aligned to 8 bytes, and a kernel's code takes it to be aligned to 16.
        kernel.entry().set_string_attribute("stackrealign", "");
        let calls = kernel.definitions().flat_map(Function::instructions);
        calls.for_each(call_with_prototype);
    }
    Ok(())
}

/// TI's dialect declares a C function with `...` for its parameters. Such a call would pass a double in integer
/// registers, where the function does not look for it.
fn call_with_prototype(call: Value) {
    if let Some(callee) = call.callee().filter(|callee| callee.value_type().is_variadic()) {
        let types: Vec<_> = call.arguments().iter().map(|argument| argument.ty()).collect();
        call.replace(Builder::before(call).call_as(call.ty().function(&types), callee, &call.arguments()));
    }
}
