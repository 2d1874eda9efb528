//! Widens the instructions that only compute.

use super::mask;
use super::mask::Mask;
use super::widener::Widener;
use crate::analysis::Shape;
use crate::ir::components;
use ferricl_llvm::{IntPredicate, Opcode, Type, Value};

impl Widener<'_> {
    pub fn compute(&mut self, instruction: Value) -> Vec<Value> {
        match self.shape(instruction) {
            Shape::Varying => self.compute_vectors(instruction),
            linear if linear.is_modular() => {
                [self.compute_first_lanes(instruction), self.compute_vectors(instruction)].concat()
            }
            _ => self.compute_first_lanes(instruction),
        }
    }

    /// Computes the first lane of each part. That lane may not be active, or may not need the value, so no promise
    /// about overflow holds for it.
    pub fn compute_first_lanes(&self, instruction: Value) -> Vec<Value> {
        let first_lanes: Vec<_> = instruction.operands().into_iter().map(|operand| self.first_lanes(operand)).collect();
        let first = |part: usize| {
            let mut operands: Vec<Value> = first_lanes.iter().map(|first_lanes| first_lanes[part]).collect();
            if instruction.is(Opcode::LLVMOr) && instruction.is_disjoint() {
                return self.builder.add(operands[0], operands[1]);
            }
            if let Some(active) = self.mask.as_ref().filter(|_| instruction.may_trap()) {
                let runs = mask::any(&self.builder, active.0[part]);
                operands[1] = self.builder.select(runs, operands[1], operands[1].ty().constant(1));
            }
            self.operate(instruction, &operands, instruction.ty()).unwrap_or_else(|| self.copy(instruction, operands))
        };
        self.parts().map(first).collect()
    }

    /// Applies an element-wise instruction to other operands, scalars or vectors.
    fn operate(&self, instruction: Value, operands: &[Value], ty: Type) -> Option<Value> {
        let (builder, opcode) = (&self.builder, instruction.opcode());
        let result = match opcode {
            _ if instruction.is_binary() => builder.binary(opcode, operands[0], operands[1]),
            _ if instruction.is_cast() => builder.cast(opcode, operands[0], ty),
            Opcode::LLVMFNeg => builder.negate_float(operands[0]),
            Opcode::LLVMFreeze => builder.freeze(operands[0]),
            Opcode::LLVMICmp => builder.compare(instruction.int_predicate(), operands[0], operands[1]),
            Opcode::LLVMFCmp => builder.compare_floats(instruction.real_predicate(), operands[0], operands[1]),
            Opcode::LLVMSelect => builder.select(operands[0], operands[1], operands[2]),
            Opcode::LLVMGetElementPtr => builder.gep(instruction.indexed_type(), operands[0], &operands[1..]),
            _ => return None,
        };
        // The builder hands back an operand when there is nothing to do.
        Some(if operands.contains(&result) { result } else { result.with_fast_math(instruction.fast_math()) })
    }

    fn compute_vectors(&mut self, instruction: Value) -> Vec<Value> {
        let interleave = self.plan.interleave();
        let operand = |index| instruction.operand(index);
        match instruction.opcode() {
            Opcode::LLVMExtractElement => self.extract_element(operand(0), operand(1)),
            Opcode::LLVMInsertElement => self.insert_element(operand(0), operand(1), operand(2)),
            Opcode::LLVMShuffleVector => {
                let both = [self.vectors(operand(0)), self.vectors(operand(1))].concat();
                let picks = instruction.shuffle_mask().into_iter().map(|pick| pick.unwrap_or(0) * interleave);
                picks.flat_map(|start| both[start..start + interleave].to_vec()).collect()
            }
            Opcode::LLVMExtractValue => {
                let start = components::position(operand(0).ty(), &instruction.member_path()) * interleave;
                self.vectors(operand(0))[start..][..components::types(instruction.ty()).len() * interleave].to_vec()
            }
            Opcode::LLVMInsertValue => {
                let start = components::position(instruction.ty(), &instruction.member_path()) * interleave;
                let (mut whole, member) = (self.vectors(operand(0)), self.vectors(operand(1)));
                whole[start..][..member.len()].copy_from_slice(&member);
                whole
            }
            Opcode::LLVMBitCast => {
                let repacked = self.repack(&self.vectors(operand(0)), instruction.ty());
                repacked.unwrap_or_else(|| self.scalarise(instruction))
            }
            _ if instruction.may_trap() && instruction.ty() == Type::int(64) => self.divide_longs(instruction),
            _ => self.element_wise(instruction).unwrap_or_else(|| self.scalarise(instruction)),
        }
    }

    fn element_wise(&self, instruction: Value) -> Option<Vec<Value>> {
        let opcode = instruction.opcode();
        let stays_scalar = |index: usize, operand: Value| {
            let allowed = opcode == Opcode::LLVMGetElementPtr || opcode == Opcode::LLVMSelect && index == 0;
            allowed && !operand.ty().is_vector() && self.shape(operand).is_vector_uniform()
        };
        let parts = |(index, operand)| {
            if stays_scalar(index, operand) { self.first_lanes(operand) } else { self.vectors(operand) }
        };
        let operands: Vec<Vec<Value>> = instruction.operands().into_iter().enumerate().map(parts).collect();
        let widen_one = |(index, ty): (usize, Type)| {
            // An operand of one component, such as a scalar condition, serves every component of the result.
            let operands: Vec<Value> = operands.iter().map(|parts| parts[index % parts.len()]).collect();
            if instruction.may_trap() {
                let is_uniform = self.shape(instruction.operand(1)) == Shape::Uniform;
                return Some(self.divide(
                    opcode,
                    [operands[0], operands[1]],
                    is_uniform,
                    index % self.plan.interleave(),
                ));
            }
            let result = self.operate(instruction, &operands, ty)?;
            Some(if result.ty().is_vector() { result } else { self.builder.splat(result, self.plan.lanes) })
        };
        let types = components::types(instruction.ty())
            .into_iter()
            .flat_map(|component| vec![self.wide(component); self.plan.interleave()]);
        types.enumerate().map(widen_one).collect()
    }

    /// Such operands are mostly ids and sizes, which fit in 32 bits.
    fn divide_longs(&mut self, division: Value) -> Vec<Value> {
        let (builder, word) = (&self.builder, self.wide(Type::int(32)));
        let pairs =
            Vec::from_iter(self.vectors(division.operand(0)).into_iter().zip(self.vectors(division.operand(1))));
        let fits = |(part, &(dividend, divisor)): (usize, &(Value, Value))| {
            let fits = builder.compare(
                IntPredicate::LLVMIntULE,
                builder.or(dividend, divisor),
                dividend.ty().constant(u32::MAX.into()),
            );
            builder.select(self.active(part), builder.freeze(fits), fits.ty().ones())
        };
        let all_fit = Mask(pairs.iter().enumerate().map(fits).collect()).all(builder);
        let opcode = if matches!(division.opcode(), Opcode::LLVMSDiv | Opcode::LLVMUDiv) {
            Opcode::LLVMUDiv
        } else {
            Opcode::LLVMURem
        };
        let is_uniform = self.shape(division.operand(1)) == Shape::Uniform;
        let short = |this: &mut Self| {
            let divide = |(part, &(dividend, divisor)): (usize, &(Value, Value))| {
                let operands = [dividend, divisor].map(|operand| this.builder.resize(operand, word, false));
                this.builder.resize(this.divide(opcode, operands, is_uniform, part), dividend.ty(), false)
            };
            pairs.iter().enumerate().map(divide).collect()
        };
        self.if_else(all_fit, short, |this| this.element_wise(division).expect("a division is element-wise"))
    }

    /// Processors have no vector division of integers, but a floating-point type with bits to spare gives the exact
    /// quotient.
    fn divide(&self, opcode: Opcode, [dividend, divisor]: [Value; 2], is_uniform: bool, part: usize) -> Value {
        let (builder, ty) = (&self.builder, dividend.ty());
        // A reciprocal that is too large by this share lifts a whole quotient past its rounding errors, and no other.
        let (real, excess) = match ty.scalar().bits() {
            ..=16 => (Type::float(), 0.5_f64.powi(20)),
            17..=32 => (Type::double(), 0.5_f64.powi(40)),
            _ => {
                let safe = self.mask.as_ref().map(|active| builder.select(active.0[part], divisor, ty.constant(1)));
                return builder.binary(opcode, dividend, safe.unwrap_or(divisor));
            }
        };
        let (to_real, from_real) = match opcode {
            Opcode::LLVMSDiv | Opcode::LLVMSRem => (Opcode::LLVMSIToFP, Opcode::LLVMFPToSI),
            _ => (Opcode::LLVMUIToFP, Opcode::LLVMFPToUI),
        };
        let above = builder.cast(to_real, dividend, self.wide(real));
        let quotient = if is_uniform {
            let below = builder.cast(to_real, builder.extract(divisor, Value::i32(0)), real);
            let reciprocal = builder.binary(Opcode::LLVMFDiv, real.float_constant(1.0 + excess), below);
            builder.binary(Opcode::LLVMFMul, above, builder.splat(reciprocal, self.plan.lanes))
        } else {
            builder.binary(Opcode::LLVMFDiv, above, builder.cast(to_real, divisor, self.wide(real)))
        };
        let quotient = builder.cast(from_real, quotient, ty);
        match opcode {
            Opcode::LLVMSDiv | Opcode::LLVMUDiv => quotient,
            _ => builder.sub(dividend, builder.mul(quotient, divisor)),
        }
    }

    /// For each component of a vector and each part, the lanes whose `index` names that component.
    fn chosen(&self, index: Value, components: usize) -> Vec<Value> {
        let indices = self.vectors(index);
        let of_component = |component| {
            let equal = move |&index: &Value| {
                self.builder.compare(IntPredicate::LLVMIntEQ, index, index.ty().constant(component))
            };
            indices.iter().map(equal)
        };
        (0..).take(components).flat_map(of_component).collect()
    }

    fn extract_element(&self, vector: Value, index: Value) -> Vec<Value> {
        let (parts, interleave) = (self.vectors(vector), self.plan.interleave());
        if let Some(component) = index.as_index().and_then(|component| parts.chunks(interleave).nth(component)) {
            return component.to_vec();
        }
        let mut result = parts[..interleave].to_vec();
        for (position, (chosen, vector)) in self.chosen(index, vector.ty().lanes()).into_iter().zip(parts).enumerate() {
            result[position % interleave] = self.builder.select(chosen, vector, result[position % interleave]);
        }
        result
    }

    fn insert_element(&self, vector: Value, element: Value, index: Value) -> Vec<Value> {
        let (mut parts, element) = (self.vectors(vector), self.vectors(element));
        if let Some(component) = index.as_index().and_then(|component| parts.chunks_mut(element.len()).nth(component)) {
            component.copy_from_slice(&element);
            return parts;
        }
        let choices = self.chosen(index, vector.ty().lanes()).into_iter().zip(element.iter().cycle()).zip(parts);
        choices.map(|((chosen, &new), old)| self.builder.select(chosen, new, old)).collect()
    }

    /// Reads a varying value's bits as another type, if each component of one is a whole number of the other's.
    pub fn repack(&self, parts: &[Value], ty: Type) -> Option<Vec<Value>> {
        let (builder, interleave) = (&self.builder, self.plan.interleave());
        let bits =
            |ty: Type| if ty.is_int() { Some(ty.bits()) } else { u32::try_from(8 * self.layout().size(ty)).ok() };
        let (from, to) = (bits(parts[0].ty().scalar())?, bits(ty.scalar())?);
        if !from.max(to).is_multiple_of(from.min(to)) || from.max(to) > 64 {
            return None;
        }
        let (source, target) = (self.wide(Type::int(from)), self.wide(Type::int(to)));
        let integers: Vec<Value> = parts.iter().map(|&vector| builder.bit_cast(vector, source)).collect();
        let widen_one = |start: u32, part: usize| {
            let piece = |bit: u32| {
                let component = integers[(bit / from) as usize * interleave + part];
                // A component that was never set must not poison the others.
                let component = if from < to { builder.freeze(component) } else { component };
                let down = builder.binary(Opcode::LLVMLShr, component, source.constant((bit % from).into()));
                builder.binary(
                    Opcode::LLVMShl,
                    builder.resize(down, target, false),
                    target.constant((bit - start).into()),
                )
            };
            let whole = (start..start + to).step_by(from as usize).map(piece).reduce(|low, high| builder.or(low, high));
            builder.bit_cast(whole.expect("a component has bits"), self.wide(ty.scalar()))
        };
        let starts = (0..).step_by(to as usize).take(ty.lanes());
        Some(starts.flat_map(|start| self.parts().map(move |part| widen_one(start, part))).collect())
    }
}
