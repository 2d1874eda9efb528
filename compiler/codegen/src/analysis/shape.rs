//! How a value differs between the work-items of one iteration.

use super::address::offset_of;
use crate::ir::dot_product::DotProduct;
use crate::ir::primitive::Primitive;
use crate::ir::symbols::is_outlined;
use ferricl_llvm::{AttributeIndex, Layout, Opcode, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The same for every work-item.
    Uniform,
    /// Within a vector, each lane has `stride` more than the one before, wrapping round.
    Linear {
        stride: i64,
        fit: Fit,
    },
    Varying,
}

/// How closely a linear value keeps to its stride.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// The stride is 1 and the low bits are the lane's number, so no vector straddles a carry or a wrap.
    Aligned,
    Exact,
    /// A lane may be off by a multiple of 2³², as when a 32-bit index wraps before it is extended. That still
    /// describes addresses: no buffer is large enough for two valid accesses to be that far apart.
    Modular,
}

impl Shape {
    /// The same within each vector.
    pub const PER_VECTOR: Self = Self::Linear { stride: 0, fit: Fit::Exact };
    /// Counts the lanes, from a multiple of their number.
    pub const LANE_INDEX: Self = Self::Linear { stride: 1, fit: Fit::Aligned };

    /// The narrowest shape that describes both.
    pub fn join(self, other: Self) -> Self {
        match (self.line(), other.line()) {
            _ if self == other => self,
            (Some((stride, one)), Some((same, two))) if stride == same => Self::Linear { stride, fit: one.max(two) },
            _ => Self::Varying,
        }
    }

    fn line(self) -> Option<(i64, Fit)> {
        match self {
            Self::Uniform => Some((0, Fit::Exact)),
            Self::Linear { stride, fit } => Some((stride, fit)),
            Self::Varying => None,
        }
    }

    pub fn stride(self) -> Option<i64> {
        self.line().map(|(stride, _)| stride)
    }

    pub fn is_modular(self) -> bool {
        matches!(self, Self::Linear { fit: Fit::Modular, .. })
    }

    /// Whether one scalar stands for a whole vector.
    pub fn is_vector_uniform(self) -> bool {
        self == Self::Uniform || self == Self::PER_VECTOR
    }
}

/// What shapes follow from, apart from the code.
pub struct Rules<'a> {
    pub layout: Layout,
    /// The work-items in a vector.
    pub lanes: usize,
    /// No buffer reaches 2 GiB.
    pub small_buffers: bool,
    /// The shapes that do not follow from operands: those of parameters, and of calls that ask about the work-item.
    pub given: &'a dyn Fn(Value) -> Option<Shape>,
}

/// Whether this calls an intrinsic or a built-in function that only computes a value.
fn is_pure(call: Value) -> bool {
    call.callee().is_some_and(|callee| {
        callee.attribute_value(AttributeIndex::Function, "memory") == Some(0)
            && (callee.is_intrinsic() || is_outlined(callee) || DotProduct::of(callee).is_some())
    })
}

/// The lanes of a vector run at the same moment.
fn reads_clock(call: Value) -> bool {
    call.callee().is_some_and(|callee| callee.name() == "llvm.readcyclecounter")
}

/// Whether this is a shuffle in which all of a sub-group asks for the same lane.
fn is_broadcast(call: Value, shape_of: impl Fn(Value) -> Shape) -> bool {
    Primitive::called_by(call) == Some(Primitive::SubGroupShuffle) && shape_of(call.operand(1)).is_vector_uniform()
}

/// The shape of an instruction other than a phi, given those of its operands.
pub fn infer(instruction: Value, shape_of: impl Fn(Value) -> Shape, rules: &Rules) -> Shape {
    let each_item_acts = match instruction.opcode() {
        Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg => true,
        Opcode::LLVMCall if reads_clock(instruction) => return Shape::PER_VECTOR,
        Opcode::LLVMCall if is_broadcast(instruction, &shape_of) => return Shape::PER_VECTOR,
        Opcode::LLVMCall => !is_pure(instruction),
        _ => false,
    };
    let shapes: Vec<Shape> = instruction.operands().into_iter().map(&shape_of).collect();
    if each_item_acts {
        Shape::Varying
    } else if shapes.iter().all(|shape| shape.is_vector_uniform()) {
        shapes.into_iter().fold(Shape::Uniform, Shape::join)
    } else {
        let ty = instruction.ty();
        let countable = ty.is_pointer() || ty.is_int() && (8..=64).contains(&ty.bits());
        let lines = shapes.into_iter().map(Shape::line).collect::<Option<Vec<_>>>().filter(|_| countable);
        let line = lines.and_then(|lines| {
            aligned_line(instruction, &lines, rules).or_else(|| line(instruction, &lines, &shape_of, rules))
        });
        match line {
            Some((_, Fit::Modular)) if !rules.small_buffers => Shape::Varying,
            Some((stride, fit)) => Shape::Linear { stride, fit },
            None => Shape::Varying,
        }
    }
}

/// Arithmetic that touches only the bits above the lane's number, or discards that number.
fn aligned_line(instruction: Value, lines: &[(i64, Fit)], rules: &Rules) -> Option<(i64, Fit)> {
    const SAME: Option<(i64, Fit)> = Some((1, Fit::Aligned));
    const FLAT: Option<(i64, Fit)> = Some((0, Fit::Exact));
    let lane_bits = rules.lanes.trailing_zeros();
    let (side, other) = match lines {
        [(_, Fit::Aligned)] => {
            let resize = matches!(instruction.opcode(), Opcode::LLVMTrunc | Opcode::LLVMZExt | Opcode::LLVMSExt);
            return SAME.filter(|_| resize);
        }
        [(_, Fit::Aligned), (0, Fit::Exact)] => (0, instruction.operand(1)),
        [(0, Fit::Exact), (_, Fit::Aligned)] => (1, instruction.operand(0)),
        _ => return None,
    };
    let whole_vectors = low_zeros(other, 6) >= lane_bits;
    match (instruction.opcode(), side) {
        (Opcode::LLVMAdd | Opcode::LLVMOr | Opcode::LLVMXor, _) | (Opcode::LLVMSub | Opcode::LLVMURem, 0) => {
            SAME.filter(|_| whole_vectors)
        }
        (Opcode::LLVMAnd, _) | (Opcode::LLVMUDiv, 0) if whole_vectors => FLAT,
        (Opcode::LLVMAnd, _) => SAME.filter(|_| other.as_int().is_some_and(|mask| mask.trailing_ones() >= lane_bits)),
        (Opcode::LLVMLShr | Opcode::LLVMAShr, 0) => FLAT.filter(|_| other.as_int() >= Some(lane_bits.into())),
        _ => None,
    }
}

/// How many of an integer's low bits are known to be zero.
fn low_zeros(value: Value, depth: u32) -> u32 {
    if let Some(constant) = value.as_int() {
        return constant.trailing_zeros();
    }
    if depth == 0 || !value.is_instruction() {
        return 0;
    }
    let of = |operand| low_zeros(value.operand(operand), depth - 1);
    match value.opcode() {
        Opcode::LLVMTrunc | Opcode::LLVMZExt | Opcode::LLVMSExt => of(0),
        Opcode::LLVMAdd | Opcode::LLVMSub | Opcode::LLVMOr => of(0).min(of(1)),
        Opcode::LLVMAnd => of(0).max(of(1)),
        Opcode::LLVMMul => of(0) + of(1),
        Opcode::LLVMShl => of(0) + shift_amount(value).unwrap_or(0),
        _ => 0,
    }
}

fn shift_amount(shift: Value) -> Option<u32> {
    shift.operand(1).as_int()?.try_into().ok().filter(|&amount| amount < shift.ty().scalar().bits())
}

fn line(
    instruction: Value,
    lines: &[(i64, Fit)],
    shape_of: impl Fn(Value) -> Shape,
    rules: &Rules,
) -> Option<(i64, Fit)> {
    let bits = |value: Value| if value.ty().is_int() { value.ty().bits() } else { 64 };
    let fit = lines.iter().map(|&(_, fit)| fit).fold(Fit::Exact, Fit::max);
    let (first, _) = lines[0];
    let (stride, fit) = match instruction.opcode() {
        Opcode::LLVMAdd => (first.wrapping_add(lines[1].0), fit),
        Opcode::LLVMOr if instruction.is_disjoint() => (first.wrapping_add(lines[1].0), fit),
        Opcode::LLVMSub => (first.wrapping_sub(lines[1].0), fit),
        Opcode::LLVMXor if instruction.operand(1).as_int() == Some(-1) => (first.wrapping_neg(), fit),
        Opcode::LLVMMul => (first.wrapping_mul(instruction.operand(1).as_int()?), fit),
        Opcode::LLVMShl => {
            let amount = shift_amount(instruction)?;
            (first << amount, if amount >= 32 { Fit::Exact } else { fit })
        }
        // These three are how LLVM writes the extension of a truncated value.
        Opcode::LLVMLShr | Opcode::LLVMAShr => {
            let amount = shift_amount(instruction)?;
            let keeps_32_bits = fit == Fit::Exact && bits(instruction) - amount >= 32;
            (keeps_32_bits && first.trailing_zeros() >= amount).then_some((first >> amount, Fit::Modular))?
        }
        Opcode::LLVMAnd => {
            let constant_bits = (first & first.wrapping_neg()).wrapping_sub(1);
            let kept = (instruction.operand(1).as_int()? | constant_bits).trailing_ones();
            (kept >= 32).then_some((first, Fit::Modular))?
        }
        Opcode::LLVMZExt | Opcode::LLVMSExt if bits(instruction.operand(0)) >= 32 => (first, Fit::Modular),
        Opcode::LLVMTrunc | Opcode::LLVMAddrSpaceCast | Opcode::LLVMPtrToInt => (first, fit),
        Opcode::LLVMIntToPtr if bits(instruction.operand(0)) == 64 => (first, fit),
        Opcode::LLVMSelect if lines[0] == (0, Fit::Exact) && lines[1].0 == lines[2].0 => (lines[1].0, fit),
        Opcode::LLVMGetElementPtr => {
            let mut stride = first;
            for (index, scale) in offset_of(rules.layout, instruction).scaled {
                let step = shape_of(index).stride().filter(|&step| step == 0 || bits(index) == 64)?;
                stride = stride.wrapping_add(step.wrapping_mul(scale));
            }
            (stride, fit)
        }
        _ => return None,
    };
    let fit = if bits(instruction) <= 32 { Fit::Exact } else { fit };
    // Only the low 32 bits of a modular stride are known, and valid addresses are the nearest that have them.
    let unused = if fit == Fit::Modular { 32 } else { 64 - bits(instruction) };
    Some((stride << unused >> unused, fit))
}
