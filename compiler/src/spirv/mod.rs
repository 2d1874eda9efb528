//! Turns SPIR-V into the same IR that the OpenCL C front end makes.
//!
//! `validate` and LLVM's verifier refuse an ill-typed module. What they do not catch can at worst crash this job.

mod calls;
mod declarations;
mod extended;
mod functions;
mod groups;
mod hints;
mod images;
mod integers;
mod kernels;
mod memory;
mod operations;
mod reader;
mod requirements;
mod stream;
mod sub_groups;
mod types;
mod validate;

use std::collections::HashMap;

use ferricl_llvm::{Builder, Module, Type};
use ferricl_proto::v1::SpirvModule;
use spirv::Op;

use reader::{Reader, within};
use stream::Result;

/// Clang's, for nvptx64.
const LAYOUT: &str = "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64";

pub fn translate(input: &SpirvModule) -> Result<Module> {
    let words = stream::words(&input.words)?;
    let (mut instructions, is_whole) = stream::instructions(&words);
    // A missing capability explains an unknown instruction better than its opcode does.
    requirements::check(&instructions).and(is_whole)?;
    instructions.retain(|instruction| !hints::is_skipped(instruction.op));
    let first_function = instructions.iter().position(|instruction| instruction.op == Op::Function);
    let (declarations, functions) = instructions.split_at(first_function.unwrap_or(instructions.len()));
    let functions: Vec<_> = functions.split_inclusive(|instruction| instruction.op == Op::FunctionEnd).collect();

    let module = Module::empty();
    module.set_target("nvptx64", LAYOUT);
    // Constant expressions are built like any others, and fold before they reach this function.
    let scratch = module.add_function("", Type::void().function(&[]));
    let mut reader = Reader {
        module: &module,
        builder: Builder::at_end(scratch.add_block()),
        specialisations: &input.constants,
        names: HashMap::new(),
        decorations: HashMap::new(),
        standard_set: None,
        contraction: true,
        types: HashMap::new(),
        values: HashMap::new(),
        inputs: Vec::new(),
    };
    for &instruction in declarations {
        within(instruction, reader.declare(instruction))?;
    }
    let functions = functions.into_iter().filter(|function| function[0].op == Op::Function);
    for function in functions.clone() {
        within(function[0], reader.declare_function(function))?;
    }
    for function in functions.clone() {
        reader.define_function(function)?;
    }
    reader.define_kernels(declarations, functions)?;
    drop(reader);
    scratch.erase();
    module.verify().map_err(|problems| problems.lines().next().unwrap_or_default().to_owned())?;
    Ok(module)
}
