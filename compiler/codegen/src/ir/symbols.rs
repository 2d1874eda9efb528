//! Renames what a program defines, so that nothing takes it for the C library's or for a built-in function.
//!
//! LLVM folds a call of any function named `fmodf`, and makes calls of its own to names such as `memcpy` and `floorf`.

use ferricl_llvm::{AttributeIndex, Function, Module, Value};

/// No identifier can end in this.
const SUFFIX: &str = ".cl";

/// Starts the names of the vectoriser's own stack slots, which hold nothing from one instruction to the next.
pub const SCRATCH: &str = "scratch";

/// Starts the names of the built-in library's functions that are not worth inlining. They ask nothing of the work-item.
pub const OUTLINED: &str = "outlined.";

/// `kernel` keeps its name. Every object of one program gets the same names, by which they share its variables.
pub fn rename_definitions(program: &Module, kernel: Option<&str>) {
    let functions = program.functions().into_iter().map(|function| function.0);
    let variables = program.globals().into_iter().map(|variable| variable.0);
    for (index, definition) in variables.chain(functions).enumerate().filter(|(_, value)| !value.is_declaration()) {
        match definition.name() {
            name if name.is_empty() => definition.set_name(&own_name(&format!("unnamed.{index}"))),
            name if name.starts_with("llvm.") || Some(&*name) == kernel => {}
            name => definition.set_name(&own_name(&name)),
        }
    }
}

pub fn own_name(name: &str) -> String {
    format!("{name}{SUFFIX}")
}

/// Whether the program defined it, and not the built-in library.
pub fn is_own(definition: Value) -> bool {
    definition.name().ends_with(SUFFIX)
}

pub fn is_outlined(function: Function) -> bool {
    function.name().starts_with(OUTLINED) && !is_own(function.0)
}

/// Whether it is the built-in library's way with arguments that programs seldom give.
pub fn is_cold(function: Function) -> bool {
    function.attribute_value(AttributeIndex::Function, "cold").is_some() && is_outlined(function)
}
