//! Pointers, loads and stores, atomics and barriers.

use ferricl_codegen::{GLOBAL, LOCAL};
use ferricl_llvm::{Opcode, Type, Value};
use spirv::{MemoryAccess, MemorySemantics, Op, Scope};

use super::calls::Argument;
use super::calls::Sign::{Signed, Unsigned};
use super::reader::{Reader, Shape};
use super::stream::{Id, Instruction, Result};

/// OpenCL C's `CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE`.
const ALL_MEMORY: usize = 3;

impl Reader<'_> {
    /// Builds an instruction that has no result, and returns whether this is one.
    pub fn perform(&self, instruction: Instruction<'_>) -> Result<bool> {
        let operand = |index| self.operand(instruction, index);
        match instruction.op {
            Op::Store => drop(with_access(self.builder.store(operand(1)?, operand(0)?), instruction.from(2))),
            Op::CopyMemory | Op::CopyMemorySized => {
                let size = match instruction.op {
                    Op::CopyMemory => Value::i64(self.module.layout().size(self.target_of(instruction.word(0)?)?)),
                    _ => operand(2)?,
                };
                let arguments = [operand(0)?, operand(1)?, size, Value::bool(false)];
                self.builder.intrinsic("memmove", &[arguments[0].ty(), arguments[1].ty(), size.ty()], &arguments);
            }
            Op::AtomicStore => drop(self.atomic("store", instruction, 0, Some(Signed.of(operand(3)?)))?),
            Op::AtomicFlagClear => drop(self.atomic("store", instruction, 0, Some(Signed.of(Value::i32(0))))?),
            Op::MemoryBarrier => self.fence(instruction, 0),
            Op::ControlBarrier => {
                // Unoptimised code computes the scope, which may then be any.
                let scope = self.constant_operand(instruction, 1).unwrap_or(Scope::Device as u32);
                if [Scope::Device as u32, Scope::CrossDevice as u32].contains(&scope) {
                    self.fence(instruction, 1);
                }
                let name = format!("{}_barrier", self.group_name(instruction, 0)?);
                self.call(&name, Type::void(), &[Unsigned.of(Value::i32(ALL_MEMORY))]);
            }
            Op::GroupWaitEvents => drop(self.call("barrier", Type::void(), &[Unsigned.of(Value::i32(ALL_MEMORY))])),
            Op::AssumeTrueKHR => self.assume(instruction)?,
            Op::SubgroupBlockWriteINTEL | Op::SubgroupImageBlockWriteINTEL => self.write_block(instruction)?,
            Op::ImageWrite => self.write_image(instruction)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn evaluate_memory(&self, instruction: Instruction<'_>) -> Result<Value> {
        let builder = &self.builder;
        let (ty, operand) = (|| self.result_type(instruction), |index| self.operand(instruction, index));
        let update = |name, value| self.atomic(name, instruction, 2, Some(value));
        Ok(match instruction.op {
            Op::Load => with_access(builder.load(ty()?, operand(2)?), instruction.from(3)),
            Op::AccessChain | Op::InBoundsAccessChain => {
                self.access_chain(instruction.word(2)?, Value::i64(0), instruction.from(3))?
            }
            Op::PtrAccessChain | Op::InBoundsPtrAccessChain => {
                self.access_chain(instruction.word(2)?, operand(3)?, instruction.from(4))?
            }
            Op::SizeOf => {
                ty()?.constant(self.module.layout().size(self.target_of(instruction.word(2)?)?).cast_signed())
            }
            Op::PtrDiff => {
                let [a, b] = [operand(2)?, operand(3)?].map(|pointer| builder.cast_pointer(pointer, Type::int(64)));
                let size = Value::i64(self.module.layout().size(self.target_of(instruction.word(2)?)?));
                builder.resize(builder.binary(Opcode::LLVMSDiv, builder.sub(a, b), size), ty()?, true)
            }
            Op::GenericCastToPtrExplicit => {
                let name = match ty()?.address_space() {
                    GLOBAL => "__to_global",
                    LOCAL => "__to_local",
                    _ => "__to_private",
                };
                builder.call(self.module.declare(name, ty()?.function(&[Type::pointer(0)])), &[operand(2)?])
            }
            Op::GenericPtrMemSemantics => {
                let flags = self.call("get_fence", ty()?, &[self.generic(operand(2)?, "v")]);
                builder.mul(flags, ty()?.constant(MemorySemantics::WORKGROUP_MEMORY.bits().into()))
            }

            Op::AtomicLoad => self.atomic("load", instruction, 2, None)?,
            Op::AtomicExchange => update("exchange", Signed.of(operand(5)?))?,
            Op::AtomicIIncrement => update("fetch_add", Signed.of(ty()?.constant(1)))?,
            Op::AtomicIDecrement => update("fetch_sub", Signed.of(ty()?.constant(1)))?,
            Op::AtomicIAdd | Op::AtomicFAddEXT => update("fetch_add", Signed.of(operand(5)?))?,
            Op::AtomicISub => update("fetch_sub", Signed.of(operand(5)?))?,
            Op::AtomicSMin | Op::AtomicFMinEXT => update("fetch_min", Signed.of(operand(5)?))?,
            Op::AtomicUMin => update("fetch_min", Unsigned.of(operand(5)?))?,
            Op::AtomicSMax | Op::AtomicFMaxEXT => update("fetch_max", Signed.of(operand(5)?))?,
            Op::AtomicUMax => update("fetch_max", Unsigned.of(operand(5)?))?,
            Op::AtomicAnd => update("fetch_and", Signed.of(operand(5)?))?,
            Op::AtomicOr => update("fetch_or", Signed.of(operand(5)?))?,
            Op::AtomicXor => update("fetch_xor", Signed.of(operand(5)?))?,
            Op::AtomicFlagTestAndSet => self.truth(update("exchange", Signed.of(Value::i32(1)))?),
            Op::AtomicCompareExchange | Op::AtomicCompareExchangeWeak => {
                let pointer = operand(2)?;
                let space = if pointer.ty().address_space() == LOCAL { LOCAL } else { GLOBAL };
                let code = format!("PU3AS{space}V{}", Signed.mangle(ty()?));
                let pointer = Argument(builder.cast_pointer(pointer, Type::pointer(space)), code);
                self.call("atom_cmpxchg", ty()?, &[pointer, Signed.of(operand(7)?), Signed.of(operand(6)?)])
            }
            _ => self.evaluate_group(instruction)?,
        })
    }

    fn access_chain(&self, base: Id, element: Value, indices: &[Id]) -> Result<Value> {
        let (pointer, pointer_type) = self.typed_value(base)?;
        let mut ty = self.pointee(pointer_type)?;
        let mut pointer = self.builder.gep(self.ty(ty)?, pointer, &[element]);
        for index in self.values(indices)? {
            (pointer, ty) = match self.shape(ty)? {
                &Shape::Sequence(element) => (self.builder.gep(self.ty(element)?, pointer, &[index]), element),
                Shape::Structure(members) => {
                    let field = index.as_index().filter(|&field| field < members.len()).ok_or("no such member")?;
                    let offset = self.module.layout().field_offset(self.ty(ty)?, field);
                    (self.builder.offset(pointer, Value::i64(offset)), members[field])
                }
                _ => return Err("it has too many indices".into()),
            };
        }
        Ok(pointer)
    }

    /// The operands from `first` on are the pointer, the scope and the semantics.
    fn atomic(&self, name: &str, instruction: Instruction<'_>, first: usize, value: Option<Argument>) -> Result<Value> {
        let ty = self.target_of(instruction.word(first)?)?;
        let code = value.as_ref().map_or_else(|| Signed.mangle(ty), |value| value.1.clone());
        let pointer = self.generic(self.operand(instruction, first)?, &format!("VU7_Atomic{code}"));
        let arguments: Vec<_> =
            [pointer].into_iter().chain(value).chain([self.order(instruction, first + 2)]).collect();
        Ok(self.call(&format!("atomic_{name}_explicit"), if name == "store" { Type::void() } else { ty }, &arguments))
    }

    /// The operands from `first` on are the scope and the semantics.
    fn fence(&self, instruction: Instruction<'_>, first: usize) {
        const WORK_GROUP_SCOPE: usize = 1;
        const DEVICE_SCOPE: usize = 2;
        let scope = self.constant_operand(instruction, first).ok().and_then(Scope::from_u32);
        let is_narrow = matches!(scope, Some(Scope::Workgroup | Scope::Subgroup | Scope::Invocation));
        let scope =
            Argument::named(Value::i32(if is_narrow { WORK_GROUP_SCOPE } else { DEVICE_SCOPE }), "memory_scope");
        let arguments = [Unsigned.of(Value::i32(ALL_MEMORY)), self.order(instruction, first + 1), scope];
        self.call("atomic_work_item_fence", Type::void(), &arguments);
    }

    /// OpenCL C's relaxed order if the semantics are known to ask for none, and else its strongest.
    fn order(&self, instruction: Instruction<'_>, index: usize) -> Argument {
        const ORDERING_BITS: u32 = 0x1e;
        let relaxed = self.constant_operand(instruction, index).is_ok_and(|bits| bits & ORDERING_BITS == 0);
        Argument::named(Value::i32(if relaxed { 0 } else { 5 }), "memory_order")
    }
}

fn with_access(access: Value, operands: &[u32]) -> Value {
    let flags = MemoryAccess::from_bits_truncate(operands.first().copied().unwrap_or(0));
    access.set_volatile(flags.contains(MemoryAccess::VOLATILE));
    match operands.get(1) {
        Some(&bytes) if flags.contains(MemoryAccess::ALIGNED) && bytes.is_power_of_two() => {
            access.aligned(bytes.into())
        }
        _ => access,
    }
}
