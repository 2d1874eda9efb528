//! Turns SPIR-V into the same IR that the OpenCL C front end makes.
//!
//! `validate` and LLVM's verifier refuse an ill-typed module. What they do not catch can at worst crash this job.

mod calls;
mod declarations;
mod extended;
mod functions;
mod groups;
mod images;
mod kernels;
mod memory;
mod operations;
mod stream;
mod types;
mod validate;

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use ferricl_llvm::{Builder, Module, Type, Value};
use ferricl_proto::v1::SpirvModule;
use spirv::{Decoration, Op};

use stream::{Id, Instruction};
use types::Shape;

type Result<T> = std::result::Result<T, String>;

/// Clang's, for nvptx64.
const LAYOUT: &str = "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64";

struct Reader<'a> {
    module: &'a Module,
    builder: Builder,
    specialisations: &'a BTreeMap<u32, Bytes>,
    names: HashMap<Id, String>,
    /// Each decoration's number, followed by its operands.
    decorations: HashMap<Id, Vec<&'a [u32]>>,
    /// The id of the `OpenCL.std` instructions.
    standard_set: Option<Id>,
    /// A multiplication and an addition may be fused.
    contraction: bool,
    types: HashMap<Id, (Type, Shape)>,
    /// Each value, with the id of its type.
    values: HashMap<Id, (Value, Id)>,
    /// The variables that stand for work-item functions, with the ids of their types.
    inputs: Vec<(Id, Id)>,
}

pub fn translate(input: &SpirvModule) -> Result<Module> {
    let words = stream::words(&input.words)?;
    let instructions = stream::instructions(&words)?;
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

/// Says which instruction an error is about.
fn within<T>(instruction: Instruction<'_>, outcome: Result<T>) -> Result<T> {
    outcome.map_err(|problem| format!("Op{:?}: {problem}", instruction.op))
}

impl<'a> Reader<'a> {
    fn typed_value(&self, id: Id) -> Result<(Value, Id)> {
        self.values
            .get(&id)
            .copied()
            .filter(|(value, _)| !value.ty().is_void())
            .ok_or_else(|| format!("%{id} is not a value"))
    }

    fn value(&self, id: Id) -> Result<Value> {
        Ok(self.typed_value(id)?.0)
    }

    fn operand(&self, instruction: Instruction<'_>, index: usize) -> Result<Value> {
        self.value(instruction.word(index)?)
    }

    fn values(&self, ids: &[Id]) -> Result<Vec<Value>> {
        ids.iter().map(|&id| self.value(id)).collect()
    }

    /// An operand that must be an integer constant.
    fn constant_operand(&self, instruction: Instruction<'_>, index: usize) -> Result<u32> {
        let number = self.operand(instruction, index)?.as_int().and_then(|number| number.try_into().ok());
        number.ok_or_else(|| "an operand is not a small constant".into())
    }

    /// Records the result of an instruction that has a type and an id.
    fn define(&mut self, instruction: Instruction<'_>, value: Value) -> Result<()> {
        let ty = self.result_type(instruction)?;
        // A built-in variable's pointer is in another address space than it says.
        match ty == value.ty() || (ty.is_pointer() && value.ty().is_pointer()) {
            true => self.record(instruction.word(1)?, value, instruction.word(0)?),
            false if ty.is_void() => Ok(()),
            false => Err("the result has the wrong type".into()),
        }
    }

    fn record(&mut self, id: Id, value: Value, ty: Id) -> Result<()> {
        self.values.insert(id, (value, ty)).map_or(Ok(()), |_| Err(format!("%{id} is defined twice")))
    }

    /// The operands of each such decoration of an id.
    fn all_decorations(&self, id: Id, kind: Decoration) -> impl Iterator<Item = &'a [u32]> {
        self.decorations.get(&id).into_iter().flatten().filter_map(move |words| words.strip_prefix(&[kind as u32]))
    }

    fn decoration(&self, id: Id, kind: Decoration) -> Option<&'a [u32]> {
        self.all_decorations(id, kind).next()
    }
}
