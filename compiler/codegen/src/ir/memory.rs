//! The one rule for memory: what a pass may do with an access, and which accesses may touch the same bytes.
//!
//! LLVM's passes follow the same rule, as long as ours keep `volatile` and promise no more than it allows.

use crate::cost;
use crate::ir::address_space::{CONSTANT, GLOBAL, LOCAL};
use crate::ir::entry::is_argument_pointer;
use ferricl_llvm::{AttributeIndex, Opcode, Value, reach};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It changes places with an access that it does not overlap.
    Move,
    /// It becomes one access with others of the same work-item.
    Merge,
    /// The active lanes make it together, as a vector or in pieces. They touch the same bytes, and stay volatile.
    Widen,
    /// It is left out where another access gives the same value. That includes making it a masked intrinsic, which
    /// cannot be volatile.
    Drop,
    /// It also touches bytes that no active lane asked for.
    Speculate,
}

/// Whether a pass may make this change. An instruction that does not touch memory allows any.
pub fn allows(change: Change, instruction: Value) -> bool {
    match instruction.opcode() {
        Opcode::LLVMLoad | Opcode::LLVMStore if instruction.is_atomic() => false,
        Opcode::LLVMLoad | Opcode::LLVMStore if instruction.is_volatile() => change == Change::Widen,
        Opcode::LLVMStore => change != Change::Speculate,
        Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg | Opcode::LLVMFence => false,
        Opcode::LLVMCall => instruction
            .callee()
            .is_some_and(|callee| callee.attribute_value(AttributeIndex::Function, "memory") == Some(0)),
        _ => true,
    }
}

/// Gives an access that stands for `original` the qualifier that [`allows`] goes by.
pub fn qualify_like(access: Value, original: Value) -> Value {
    access.set_volatile(original.is_volatile());
    access
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Space {
    /// Global and constant memory, since one buffer can be passed as both.
    Buffers,
    Local,
    Private,
}

/// What an address points into, as far as that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Object {
    space: Option<Space>,
    /// The kernel's argument, if no store through another can reach its bytes.
    buffer: Option<Value>,
}

impl Object {
    /// `noalias` tells that no buffer which the launch writes overlaps another.
    pub fn of(address: Value, noalias: bool) -> Self {
        let origin = origin(address);
        let space_of = |pointer: Value| match pointer.ty().scalar().address_space() {
            GLOBAL | CONSTANT => Some(Space::Buffers),
            LOCAL => Some(Space::Local),
            _ => pointer.is(Opcode::LLVMAlloca).then_some(Space::Private),
        };
        let is_argument =
            |&pointer: &Value| pointer.is_instruction() && is_argument_pointer(pointer.block().function(), pointer);
        Self {
            space: space_of(address).or_else(|| space_of(origin?)),
            buffer: origin.filter(|_| noalias).filter(is_argument),
        }
    }

    /// What an instruction may write, if anything.
    pub fn written_by(instruction: Value, noalias: bool) -> Option<Self> {
        let address = match instruction.opcode() {
            Opcode::LLVMStore => 1,
            Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg => 0,
            Opcode::LLVMCall if !allows(Change::Drop, instruction) => {
                match instruction.callee().and_then(|callee| callee.intrinsic_name()).as_deref() {
                    Some("memcpy" | "memmove" | "memset") => 0,
                    Some("masked.store" | "masked.scatter") => 1,
                    Some("masked.load" | "masked.gather" | "prefetch" | "assume") => return None,
                    Some("lifetime.start" | "lifetime.end" | "experimental.noalias.scope.decl") => return None,
                    _ => return Some(Self::default()),
                }
            }
            _ => return None,
        };
        Some(Self::of(instruction.operand(address), noalias))
    }

    pub fn may_overlap(self, other: Self) -> bool {
        self.space.zip(other.space).is_none_or(|(one, two)| one == two)
            && self.buffer.zip(other.buffer).is_none_or(|(one, two)| one == two)
    }

    pub fn is_private(self) -> bool {
        self.space == Some(Space::Private)
    }

    pub fn is_local(self) -> bool {
        self.space == Some(Space::Local)
    }
}

/// The one pointer that an address is an offset from, whichever way the code goes.
pub fn origin(address: Value) -> Option<Value> {
    let sources = |pointer: Value| match pointer.is_instruction().then(|| pointer.opcode()) {
        Some(Opcode::LLVMGetElementPtr | Opcode::LLVMAddrSpaceCast) => vec![pointer.operand(0)],
        Some(Opcode::LLVMSelect) => pointer.operands().split_off(1),
        Some(Opcode::LLVMPHI) => pointer.operands(),
        _ => Vec::new(),
    };
    let pointers = Vec::from_iter(reach([address], sources).take(cost::SEARCH_LIMIT + 1));
    let mut origins = pointers.iter().copied().filter(|&pointer| sources(pointer).is_empty());
    origins.next().filter(|_| pointers.len() <= cost::SEARCH_LIMIT && origins.next().is_none())
}

/// The domain of the alias scopes that `mark_noalias` gives to the kernel's arguments.
pub fn alias_domain() -> Value {
    Value::node(&[Value::metadata_string("buffers")])
}

/// The alias scope of the argument that an access goes through.
pub fn buffer_of(access: Value) -> Option<Value> {
    let &[scope] = &access.metadata("alias.scope")?.operands()[..] else { return None };
    (scope.operands().get(1) == Some(&alias_domain())).then_some(scope)
}

/// Whether an access of `bytes`, with lanes `stride` bytes apart, can be made as whole vectors.
pub fn is_near(access: Value, bytes: u64, stride: i64) -> bool {
    stride.unsigned_abs() <= if access.is(Opcode::LLVMLoad) { cost::MAX_LOADED_STRIDE as u64 * bytes } else { bytes }
}
