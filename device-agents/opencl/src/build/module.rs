//! Reads the parameters of a SPIR-V module's kernels, which a driver need not describe.
//!
//! The driver must not take for a handle what is read here as a value. So a module that defines an id or a kernel twice,
//! and could be read in two ways, is refused.

use std::collections::{HashMap, HashSet};

use ferricl_proto::v1::{ParameterInfo, ParameterKind, SpirvModule};
use opencl_sys as cl;
use spirv::{Decoration, MAGIC_NUMBER, Op, StorageClass};

const HEADER_WORDS: usize = 5;
const POINTER_BYTES: u64 = size_of::<usize>() as u64;

#[derive(Clone, Copy)]
struct Layout {
    size: u64,
    alignment: u64,
}

#[derive(Clone, Copy)]
enum Type {
    Plain(Layout),
    /// With the id of what it points to, if it says.
    Pointer(Option<StorageClass>, Option<u32>),
    /// With its `cl_kernel_arg_access_qualifier`.
    Image(u32),
    Sampler,
    Other,
}

#[derive(Default)]
struct Reader {
    defined: HashSet<u32>,
    types: HashMap<u32, Type>,
    integers: HashMap<u32, u64>,
    packed: HashSet<u32>,
    spec_ids: HashMap<u32, u32>,
    entry_points: Vec<(u32, String)>,
    /// Each with the types of its parameters.
    functions: Vec<(u32, Vec<u32>)>,
}

/// The parameters of each kernel of these modules, by its name.
pub fn parameters<'a>(
    modules: impl Iterator<Item = &'a SpirvModule>,
) -> Result<HashMap<String, Vec<ParameterInfo>>, String> {
    let mut kernels = HashMap::new();
    for module in modules {
        let reader = Reader::read(module).ok_or("the SPIR-V module is malformed")?;
        let functions: HashMap<_, _> = reader.functions.iter().map(|(id, types)| (id, types)).collect();
        for (function, name) in &reader.entry_points {
            let types = functions.get(function).ok_or_else(|| format!("the kernel `{name:.200}` has no function"))?;
            let parameters = Vec::from_iter(types.iter().map(|&id| reader.parameter(id)));
            if *kernels.entry(name.clone()).or_insert_with(|| parameters.clone()) != parameters {
                return Err(format!("the kernel `{name:.200}` is defined twice"));
            }
        }
    }
    Ok(kernels)
}

impl Reader {
    fn read(module: &SpirvModule) -> Option<Self> {
        let words = module.words.as_chunks().0.iter().copied();
        let is_little = module.words.starts_with(&MAGIC_NUMBER.to_le_bytes());
        let words = Vec::from_iter(words.map(if is_little { u32::from_le_bytes } else { u32::from_be_bytes }));
        let (mut reader, mut rest) = (Self::default(), words.get(HEADER_WORDS..)?);
        while let Some(&first) = rest.first() {
            let (instruction, later) = rest.split_at_checked((first >> 16) as usize)?;
            let operands = instruction.get(1..)?;
            Op::from_u32(first & 0xffff).map_or(Some(()), |op| reader.note(op, operands, module))?;
            rest = later;
        }
        Some(reader)
    }

    fn note(&mut self, op: Op, operands: &[u32], module: &SpirvModule) -> Option<()> {
        const PACKED: u32 = Decoration::CPacked as u32;
        const SPEC_ID: u32 = Decoration::SpecId as u32;
        match (op, operands) {
            (Op::EntryPoint, &[_, function, ref rest @ ..]) => {
                let name = rest.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0);
                self.entry_points.push((function, String::from_utf8_lossy(&Vec::from_iter(name)).into()));
            }
            (Op::Decorate, &[target, PACKED]) => drop(self.packed.insert(target)),
            (Op::Decorate, &[target, SPEC_ID, id]) => drop(self.spec_ids.insert(target, id)),
            (Op::GroupDecorate, [group, targets @ ..]) if self.packed.contains(group) => self.packed.extend(targets),
            (Op::TypeForwardPointer, &[id, class]) if !self.defined.contains(&id) => {
                self.types.insert(id, Type::Pointer(StorageClass::from_u32(class), None));
            }
            (Op::Constant | Op::SpecConstant, &[_, id, low, ref high @ ..]) => {
                let given = self.spec_ids.get(&id).and_then(|spec_id| module.constants.get(spec_id));
                let given = given.map(|bytes| bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)));
                self.integers
                    .insert(id, given.unwrap_or(u64::from(*high.first().unwrap_or(&0)) << 32 | u64::from(low)));
            }
            (Op::Function, &[_, id, ..]) => {
                self.defined.insert(id).then(|| self.functions.push((id, Vec::new())))?;
            }
            (Op::FunctionParameter, &[type_id, _]) => self.functions.last_mut()?.1.push(type_id),
            (_, &[id, ref rest @ ..]) if op.is_type() && op != Op::TypeForwardPointer => {
                let meaning = self.meaning(op, id, rest).unwrap_or(Type::Other);
                self.defined.insert(id).then(|| self.types.insert(id, meaning))?;
            }
            _ => {}
        }
        Some(())
    }

    fn meaning(&self, op: Op, id: u32, operands: &[u32]) -> Option<Type> {
        let aligned = |size| Type::Plain(Layout { size, alignment: size.max(1) });
        Some(match (op, operands) {
            (Op::TypeBool, _) => aligned(1),
            (Op::TypeInt | Op::TypeFloat, &[bits, ..]) => aligned(u64::from(bits / 8)),
            (Op::TypeVector, &[component, count]) => {
                aligned(self.layout(component)?.size.checked_mul(u64::from(count).next_power_of_two())?)
            }
            (Op::TypeArray, [element, length]) => {
                let Layout { size, alignment } = self.layout(*element)?;
                Type::Plain(Layout { size: size.checked_mul(*self.integers.get(length)?)?, alignment })
            }
            (Op::TypeStruct, members) => {
                let (mut size, mut alignment) = (0_u64, 1);
                for &member in members {
                    let member = self.layout(member)?;
                    let step = if self.packed.contains(&id) { 1 } else { member.alignment };
                    (size, alignment) =
                        (size.checked_next_multiple_of(step)?.checked_add(member.size)?, alignment.max(step));
                }
                Type::Plain(Layout { size: size.checked_next_multiple_of(alignment)?, alignment })
            }
            (Op::TypePointer, &[class, target]) => Type::Pointer(StorageClass::from_u32(class), Some(target)),
            (Op::TypeUntypedPointerKHR, &[class]) => Type::Pointer(StorageClass::from_u32(class), None),
            (Op::TypeImage, &[_, _, _, _, _, _, _, access @ 0..3]) => {
                Type::Image(cl::CL_KERNEL_ARG_ACCESS_READ_ONLY + access)
            }
            (Op::TypeImage, _) => Type::Image(cl::CL_KERNEL_ARG_ACCESS_READ_ONLY),
            (Op::TypeSampler, _) => Type::Sampler,
            _ => Type::Other,
        })
    }

    /// `None` for a type that is, or holds, a handle.
    fn layout(&self, id: u32) -> Option<Layout> {
        match self.types.get(&id)? {
            Type::Plain(layout) => Some(*layout),
            Type::Pointer(..) => Some(Layout { size: POINTER_BYTES, alignment: POINTER_BYTES }),
            _ => None,
        }
    }

    fn parameter(&self, type_id: u32) -> ParameterInfo {
        use StorageClass::{CrossWorkgroup, DeviceOnlyALTERA, Function, HostOnlyALTERA, UniformConstant, Workgroup};
        let value = |id| match self.layout(id).and_then(|layout| layout.size.try_into().ok()) {
            Some(size) => (ParameterKind::Value, size),
            None => (ParameterKind::Unspecified, 0),
        };
        let meaning = self.types.get(&type_id).copied().unwrap_or(Type::Other);
        let (kind, size) = match meaning {
            Type::Plain(_) => value(type_id),
            // This is how a structure is passed by value.
            Type::Pointer(Some(Function), Some(target)) => value(target),
            Type::Pointer(Some(CrossWorkgroup | DeviceOnlyALTERA | HostOnlyALTERA), _) => (ParameterKind::Global, 0),
            Type::Pointer(Some(UniformConstant), _) => (ParameterKind::Constant, 0),
            Type::Pointer(Some(Workgroup), _) => (ParameterKind::Local, 0),
            Type::Image(_) => (ParameterKind::Image, 0),
            Type::Sampler => (ParameterKind::Sampler, 0),
            Type::Pointer(..) | Type::Other => (ParameterKind::Unspecified, 0),
        };
        let access_qualifier = if let Type::Image(access) = meaning { access } else { cl::CL_KERNEL_ARG_ACCESS_NONE };
        ParameterInfo { kind: kind.into(), size, access_qualifier, ..ParameterInfo::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A module whose kernel `k` has parameters of these types.
    fn read(types: &[(Op, &[u32])], ids: &[u32]) -> Result<Vec<(ParameterKind, u32)>, String> {
        let mut words = vec![MAGIC_NUMBER, 0x0001_0000, 0, 200, 0];
        let mut add = |op: Op, operands: &[u32]| {
            words.push(u32::try_from(operands.len() + 1).unwrap() << 16 | op as u32);
            words.extend(operands);
        };
        add(Op::EntryPoint, &[6, 100, u32::from(b'k')]);
        types.iter().for_each(|(op, operands)| add(*op, operands));
        add(Op::Function, &[0, 100, 0, 0]);
        ids.iter().for_each(|&id| add(Op::FunctionParameter, &[id, 100 + id]));
        let words = words.into_iter().flat_map(u32::to_le_bytes).collect();
        let kernels = parameters([SpirvModule { words, ..SpirvModule::default() }].iter())?;
        Ok(kernels["k"].iter().map(|parameter| (parameter.kind(), parameter.size)).collect())
    }

    #[test]
    fn structures_are_laid_out_as_in_c_and_never_hold_a_handle() {
        let by_value = StorageClass::Function as u32;
        let types: &[(Op, &[u32])] = &[
            (Op::Decorate, &[6, Decoration::CPacked as u32]),
            (Op::TypeInt, &[1, 8, 0]),
            (Op::TypeFloat, &[2, 32]),
            (Op::TypeVector, &[3, 2, 3]),
            (Op::Constant, &[1, 20, 5]),
            (Op::TypeArray, &[4, 1, 20]),
            (Op::TypeStruct, &[5, 1, 3, 4]),
            (Op::TypeStruct, &[6, 1, 3, 4]),
            (Op::TypeSampler, &[7]),
            (Op::TypeStruct, &[8, 7]),
            (Op::TypePointer, &[9, by_value, 5]),
            (Op::TypePointer, &[10, by_value, 6]),
            (Op::TypePointer, &[11, by_value, 8]),
            (Op::TypePointer, &[12, StorageClass::Workgroup as u32, 1]),
        ];
        use ParameterKind::{Local, Sampler, Unspecified, Value};
        let expected = [(Value, 16), (Value, 48), (Value, 22), (Sampler, 0), (Unspecified, 0), (Local, 0)];
        assert_eq!(read(types, &[3, 9, 10, 7, 11, 12]).unwrap(), expected);
    }

    #[test]
    fn a_type_that_is_defined_twice_is_refused() {
        assert!(read(&[(Op::TypeSampler, &[1]), (Op::TypeInt, &[1, 64, 0])], &[1]).unwrap_err().contains("malformed"));
    }
}
