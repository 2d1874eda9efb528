//! Moves a module from the front end's neutral target to the real one.

use crate::Target;
use crate::memory::GLOBAL;
use crate::primitive::Primitive;
use ferricl_llvm::{Function, Linkage, Module, Opcode, Place};

/// What an object does about the program-scope variables, which all of a program's kernels share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variables {
    Define,
    Import,
}

/// Whether the kernel was built for a debugger.
pub fn wants_no_optimisation(module: &Module, kernel: &str) -> bool {
    let functions = module.function(kernel).and_then(|kernel| crate::analysis::callees_first(kernel).ok());
    functions.into_iter().flatten().any(|function| function.attribute_value(Place::Function, "optnone").is_some())
}

pub fn retarget(module: &Module, target: &Target, variables: Variables) {
    target.optimising.adopt(module);
    for function in module.functions().into_iter().filter(|function| !function.is_intrinsic()) {
        retarget_function(function);
    }
    for global in module.globals() {
        if global.name().starts_with("llvm.") {
            global.erase();
        } else if variables == Variables::Define {
            global.export();
        } else if global.ty().address_space() == GLOBAL && !global.is_read_only() {
            global.set_initializer(None);
            global.export();
        } else if !global.is_declaration() {
            global.set_linkage(Linkage::LLVMInternalLinkage);
        }
    }
}

fn retarget_function(function: Function) {
    function.use_c_convention();
    for property in ["target-cpu", "target-features", "denormal-fp-math", "denormal-fp-math-f32"] {
        function.remove_property(property);
    }
    for attribute in ["optnone", "noinline", "alwaysinline"] {
        function.remove_attribute(Place::Function, attribute);
    }
    if Primitive::of(function).is_some_and(Primitive::is_collective) {
        function.add_attribute(Place::Function, "convergent", 0);
        function.remove_attribute(Place::Function, "memory");
    }
    if function.is_declaration() {
        // On the DSP, a function with a name from the C library may be the program's own C code.
        function.add_attribute(Place::Function, "nobuiltin", 0);
        return;
    }
    function.set_linkage(Linkage::LLVMInternalLinkage);
    function.add_attribute(Place::Function, "nounwind", 0);
    for call in function.instructions().into_iter().filter(|value| value.is(Opcode::LLVMCall)) {
        call.use_c_convention_in_call();
        call.remove_call_attribute(Place::Function, "noinline");
    }
}
