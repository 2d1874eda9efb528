//! Widens calls: of primitives, of intrinsics, and of the functions that were not inlined.

use super::mask::{self, Mask};
use super::widener::{Context, Widener, by_component, of_part};
use crate::analysis::Shape;
use crate::ir::components;
use crate::ir::dot_product::DotProduct;
use crate::ir::intrinsics::element_wise;
use crate::ir::primitive::Primitive;
use ferricl_llvm::{Function, Opcode, Type, Value};

/// Intrinsics that only inform the optimiser, about one work-item.
const HINTS: &[&str] = &["assume", "lifetime.start", "lifetime.end", "experimental.noalias.scope.decl", "prefetch"];

/// The type of a function's vector version. It takes a mask with at least one lane set, and then its parameters: as
/// they are if uniform, or else as a vector for each component.
pub fn signature(context: &Context, function: Function, lanes: usize) -> Type {
    let vectors = |ty| components::types(ty).into_iter().map(|component| component.vector(lanes)).collect::<Vec<_>>();
    let parts = |value: Value| if context.varying.contains(&value) { vectors(value.ty()) } else { vec![value.ty()] };
    let types = vectors(Type::int(1)).into_iter().chain(function.parameters().into_iter().flat_map(parts));
    Type::structure(&vectors(function.value_type().return_type())).function(&types.collect::<Vec<_>>())
}

impl Widener<'_> {
    pub fn call(&mut self, call: Value) -> Vec<Value> {
        let Some(callee) = call.callee() else { return self.scalarise(call) };
        if let Some(primitive) = Primitive::of(callee) {
            return self.primitive(call, primitive);
        }
        if let Some(&version) = self.context.versions.get(&callee).filter(|_| self.shape(call) == Shape::Varying) {
            return self.call_version(call, callee, version);
        }
        if let Some(product) = DotProduct::of(callee).filter(|_| self.shape(call) == Shape::Varying) {
            let pairs = self.vectors(call.operand(0)).into_iter().zip(self.vectors(call.operand(1)));
            return pairs.map(|(a, b)| product.build(&self.builder, self.kernel.target.instructions, [a, b])).collect();
        }
        let name = callee.intrinsic_name().unwrap_or_default();
        match self.shape(call) {
            _ if HINTS.contains(&name.as_str()) => Vec::new(),
            Shape::Uniform => vec![self.copy_uniform(call)],
            Shape::Linear { .. } => self.compute_first_lanes(call),
            Shape::Varying => self.intrinsic(call, &name).unwrap_or_else(|| self.scalarise(call)),
        }
    }

    fn primitive(&mut self, call: Value, primitive: Primitive) -> Vec<Value> {
        let builder = &self.builder;
        match primitive {
            Primitive::FirstItem => vec![builder.extract(self.vectors(call.operand(0))[0], Value::i32(0))],
            Primitive::AllItems => vec![Mask(self.vectors(call.operand(0))).all(builder)],
            _ if self.shape(call) == Shape::Uniform => vec![self.copy_uniform(call)],
            Primitive::LocalId(axis) => {
                let first = self.copy_uniform(call);
                let of_part = |part| builder.add_without_wrap(first, Value::i64(self.plan.part_offset(part, axis)));
                self.parts().map(of_part).collect()
            }
            Primitive::Lane => self.parts().map(|part| Value::i64((part * self.plan.lanes) as u64)).collect(),
            Primitive::SubGroupBallot => {
                let ballot = |(part, votes)| {
                    let votes =
                        self.mask.as_ref().map_or(votes, |active: &Mask| mask::narrow(builder, active.0[part], votes));
                    builder.resize(mask::bits(builder, votes), call.ty(), false)
                };
                self.vectors(call.operand(0)).into_iter().enumerate().map(ballot).collect()
            }
            Primitive::SubGroupShuffle if self.shape(call) == Shape::PER_VECTOR => {
                let last = Value::i32(self.plan.lanes - 1);
                let pick =
                    |(values, lane)| builder.extract(builder.freeze(values), builder.and(builder.freeze(lane), last));
                self.vectors(call.operand(0)).into_iter().zip(self.first_lanes(call.operand(1))).map(pick).collect()
            }
            Primitive::SubGroupShuffle => {
                let shuffle = |(values, sources): (Value, Value)| {
                    let last = builder.splat(Value::i32(self.plan.lanes - 1), self.plan.lanes);
                    let (values, sources) =
                        (builder.freeze(values), components::split(builder, builder.and(sources, last)));
                    components::assemble(
                        builder,
                        values.ty(),
                        &mut sources.into_iter().map(|lane| builder.extract(values, lane)),
                    )
                };
                self.vectors(call.operand(0)).into_iter().zip(self.vectors(call.operand(1))).map(shuffle).collect()
            }
            _ => unreachable!("{primitive:?} is answered before vectorising"),
        }
    }

    fn intrinsic(&self, call: Value, name: &str) -> Option<Vec<Value>> {
        let (builder, arguments) = (&self.builder, call.arguments());
        if let Some(operation) = name.strip_prefix("vector.reduce.") {
            return self.reduce(operation, *arguments.first()?);
        }
        if name.ends_with(".with.overflow") && !arguments[0].ty().is_vector() {
            let pairs = self.vectors(arguments[0]).into_iter().zip(self.vectors(arguments[1]));
            let results = pairs.map(|(left, right)| builder.intrinsic(name, &[left.ty()], &[left, right]));
            return Some(by_component(
                results
                    .map(|result| vec![builder.extract_value(result, 0), builder.extract_value(result, 1)])
                    .collect(),
            ));
        }
        let (widened, overloaded) = element_wise(name)?;
        let vectors: Vec<_> = arguments[..widened].iter().map(|&argument| self.vectors(argument)).collect();
        let result = self.wide(call.ty().scalar());
        let widen_one = |index: usize| {
            let operands: Vec<_> =
                vectors.iter().map(|parts| parts[index]).chain(arguments[widened..].to_vec()).collect();
            if name.starts_with("fpto") && !self.kernel.costs.saturating_conversions {
                return self.saturate(operands[0], result, name == "fptosi.sat");
            }
            let types = Some(result).filter(|_| name != "is.fpclass").into_iter();
            let types: Vec<_> = types.chain(overloaded.iter().map(|&argument| operands[argument].ty())).collect();
            builder.intrinsic(name, &types, &operands).with_fast_math(call.fast_math())
        };
        Some((0..vectors[0].len()).map(widen_one).collect())
    }

    fn reduce(&self, operation: &str, vector: Value) -> Option<Vec<Value>> {
        let opcode = match operation {
            "add" => Opcode::LLVMAdd,
            "and" => Opcode::LLVMAnd,
            "or" => Opcode::LLVMOr,
            "xor" => Opcode::LLVMXor,
            _ => return None,
        };
        let parts = self.vectors(vector);
        let components = self.parts().map(|part| of_part(&parts, part, self.plan.interleave()).into_iter());
        components.map(|components| components.reduce(|left, right| self.builder.binary(opcode, left, right))).collect()
    }

    fn call_version(&mut self, call: Value, callee: Function, version: Function) -> Vec<Value> {
        let pass = |(argument, parameter)| match self.context.varying.contains(&parameter) {
            true => self.vectors(argument),
            false => vec![self.uniform(argument); self.plan.interleave()],
        };
        let parts: Vec<Value> = call.arguments().into_iter().zip(callee.parameters()).flat_map(pass).collect();
        let types = version.value_type().return_type().members();
        let mut results = Vec::new();
        for part in self.parts() {
            let active = self.active(part);
            let arguments = [vec![active], of_part(&parts, part, self.plan.interleave())].concat();
            let run = |this: &mut Self| {
                let result = this.builder.call(version, &arguments);
                (0..types.len()).map(|index| this.builder.extract_value(result, index)).collect()
            };
            let runs = mask::any(&self.builder, active);
            results.push(self.if_else(runs, run, |_| types.iter().map(|ty| ty.poison()).collect()));
        }
        by_component(results)
    }

    /// Takes the parameters of a vector version, and returns its mask.
    pub fn receive_call(&mut self, narrow: Function) -> Mask {
        let mut vectors = self.builder.block().function().parameters().into_iter();
        let mask = Mask(vectors.by_ref().take(1).collect());
        for parameter in narrow.parameters() {
            self.define(parameter, vectors.by_ref().take(self.part_types(parameter).len()).collect());
        }
        mask
    }

    pub fn give_result(&self, end: Value) {
        let ty = self.builder.block().function().value_type().return_type();
        let parts = end.operands().into_iter().flat_map(|result| self.vectors(result)).enumerate();
        let whole =
            || parts.fold(ty.poison(), |whole, (index, vector)| self.builder.insert_value(whole, index, vector));
        self.builder.ret((!ty.is_void()).then(whole));
    }
}
