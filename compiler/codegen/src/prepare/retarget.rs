//! Moves a module from the front end's neutral target to the real one.

use crate::error::Result;
use crate::ir::address_space::GLOBAL;
use crate::ir::primitive::Primitive;
use crate::kernel::Kernel;
use crate::target::Target;
use ferricl_llvm::{AttributeIndex, Function, Global, Linkage, Module, Opcode};

/// The program-scope variables, which all of a program's kernels share, become imports.
pub fn run(kernel: &mut Kernel) -> Result<()> {
    for global in retarget(kernel.module, kernel.target) {
        if global.ty().address_space() == GLOBAL && !global.is_read_only() {
            global.set_initializer(None);
            global.export();
        } else if !global.is_declaration() {
            global.set_linkage(Linkage::LLVMInternalLinkage);
        }
    }
    Ok(())
}

/// For the one object that defines those variables.
pub fn define_variables(module: &Module, target: &Target) {
    retarget(module, target).into_iter().for_each(Global::export);
}

/// Returns the program's own variables.
fn retarget(module: &Module, target: &Target) -> Vec<Global> {
    target.adopt(module);
    module.functions().into_iter().filter(|function| !function.is_intrinsic()).for_each(retarget_function);
    module.globals().into_iter().filter(|global| global.name().starts_with("llvm.")).for_each(Global::erase);
    module.globals()
}

fn retarget_function(function: Function) {
    function.use_c_convention();
    for property in ["target-cpu", "target-features", "denormal-fp-math", "denormal-fp-math-f32"] {
        function.remove_string_attribute(property);
    }
    for attribute in ["optnone", "noinline", "alwaysinline"] {
        function.remove_attribute(AttributeIndex::Function, attribute);
    }
    if Primitive::of(function).is_some_and(Primitive::is_collective) {
        function.add_attribute(AttributeIndex::Function, "convergent", 0);
        function.remove_attribute(AttributeIndex::Function, "memory");
    }
    if function.is_declaration() {
        // On the DSP, a function with a name from the C library may be the program's own C code.
        function.add_attribute(AttributeIndex::Function, "nobuiltin", 0);
        return;
    }
    function.set_linkage(Linkage::LLVMInternalLinkage);
    function.add_attribute(AttributeIndex::Function, "nounwind", 0);
    for call in function.instructions().into_iter().filter(|value| value.is(Opcode::LLVMCall)) {
        call.use_c_convention_in_call();
        call.remove_call_attribute(AttributeIndex::Function, "noinline");
    }
}
