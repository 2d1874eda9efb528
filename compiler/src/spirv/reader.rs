//! The state of reading one module: its types, values and decorations, by their ids.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use ferricl_llvm::{Builder, Module, Type, Value};
use spirv::Decoration;

use super::stream::{Id, Instruction, Result};

pub struct Reader<'a> {
    pub module: &'a Module,
    pub builder: Builder,
    pub specialisations: &'a BTreeMap<u32, Bytes>,
    pub names: HashMap<Id, String>,
    /// Each decoration's number, followed by its operands.
    pub decorations: HashMap<Id, Vec<&'a [u32]>>,
    /// The id of the `OpenCL.std` instructions.
    pub standard_set: Option<Id>,
    /// A multiplication and an addition may be fused.
    pub contraction: bool,
    pub types: HashMap<Id, (Type, Shape)>,
    /// Each value, with the id of its type.
    pub values: HashMap<Id, (Value, Id)>,
    /// The variables that stand for work-item functions, with the ids of their types.
    pub inputs: Vec<(Id, Id)>,
}

/// What a type has beyond its form in LLVM.
#[derive(Clone)]
pub enum Shape {
    Plain,
    /// The type of the elements of an array or a vector.
    Sequence(Id),
    Structure(Vec<Id>),
    Pointer(Id),
    /// Its name in OpenCL C without the `_t`, and its access qualifier.
    Image(&'static str, &'static str),
    Sampler,
    /// An image's type. Such a value is a structure of the image and a sampler.
    SampledImage(Id),
}

/// Says which instruction an error is about.
pub fn within<T>(instruction: Instruction<'_>, outcome: Result<T>) -> Result<T> {
    outcome.map_err(|problem| format!("Op{:?}: {problem}", instruction.op))
}

impl<'a> Reader<'a> {
    pub fn typed_value(&self, id: Id) -> Result<(Value, Id)> {
        self.values
            .get(&id)
            .copied()
            .filter(|(value, _)| !value.ty().is_void())
            .ok_or_else(|| format!("%{id} is not a value"))
    }

    pub fn value(&self, id: Id) -> Result<Value> {
        Ok(self.typed_value(id)?.0)
    }

    pub fn operand(&self, instruction: Instruction<'_>, index: usize) -> Result<Value> {
        self.value(instruction.word(index)?)
    }

    pub fn values(&self, ids: &[Id]) -> Result<Vec<Value>> {
        ids.iter().map(|&id| self.value(id)).collect()
    }

    /// An operand that must be an integer constant.
    pub fn constant_operand(&self, instruction: Instruction<'_>, index: usize) -> Result<u32> {
        let number = self.operand(instruction, index)?.as_int().and_then(|number| number.try_into().ok());
        number.ok_or_else(|| "an operand is not a small constant".into())
    }

    /// Records the result of an instruction that has a type and an id.
    pub fn define(&mut self, instruction: Instruction<'_>, value: Value) -> Result<()> {
        let ty = self.result_type(instruction)?;
        // A built-in variable's pointer is in another address space than it says.
        match ty == value.ty() || (ty.is_pointer() && value.ty().is_pointer()) {
            true => self.record(instruction.word(1)?, value, instruction.word(0)?),
            false if ty.is_void() => Ok(()),
            false => Err("the result has the wrong type".into()),
        }
    }

    pub fn record(&mut self, id: Id, value: Value, ty: Id) -> Result<()> {
        self.values.insert(id, (value, ty)).map_or(Ok(()), |_| Err(format!("%{id} is defined twice")))
    }

    /// The operands of each such decoration of an id.
    pub fn all_decorations(&self, id: Id, kind: Decoration) -> impl Iterator<Item = &'a [u32]> {
        self.decorations.get(&id).into_iter().flatten().filter_map(move |words| words.strip_prefix(&[kind as u32]))
    }

    pub fn decoration(&self, id: Id, kind: Decoration) -> Option<&'a [u32]> {
        self.all_decorations(id, kind).next()
    }
}
