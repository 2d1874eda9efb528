//! Carries masks between blocks as vectors of whole words.
//!
//! Without mask registers, LLVM keeps a vector of booleans in the narrowest lanes that fill a register, and packs
//! and unpacks it in every block. This runs last, since the optimiser would undo it.

use crate::{Target, edit};
use ferricl_llvm::{Builder, IntPredicate, Module, Opcode, Type, Value};
use std::collections::HashMap;

pub fn widen_masks(module: &Module, target: &Target) {
    if target.mask_registers {
        return;
    }
    for function in module.functions() {
        let is_mask = |value: &Value| value.ty().is_vector() && value.ty().scalar() == Type::int(1);
        let masks: Vec<Value> = function.instructions().into_iter().filter(is_mask).collect();
        let phis: Vec<Value> = masks.iter().copied().filter(|mask| mask.is(Opcode::LLVMPHI)).collect();
        let words = |mask: Value| mask.ty().with_scalar(Type::int(32));
        let mut wide: HashMap<Value, Value> =
            phis.iter().map(|&phi| (phi, Builder::before(phi).phi(words(phi)))).collect();

        for &mask in &masks {
            let is_phi = mask.is(Opcode::LLVMPHI);
            let far =
                |place: &edit::Use| !place.user.is(Opcode::LLVMPHI) && (is_phi || place.user.block() != mask.block());
            let uses: Vec<_> = edit::uses(mask).into_iter().filter(far).collect();
            let wide = *wide.entry(mask).or_insert_with(|| edit::after(mask).resize(mask, words(mask), true));
            edit::replace_each(uses, |builder| builder.compare(IntPredicate::LLVMIntSLT, wide, wide.ty().zero()));
        }
        for phi in &phis {
            for (mask, from) in phi.incoming() {
                let value = *wide
                    .entry(mask)
                    .or_insert_with(|| Builder::at_start(function.entry()).resize(mask, words(mask), true));
                wide[phi].add_incoming(value, from);
            }
        }
        phis.into_iter().for_each(|phi| phi.replace(phi.ty().poison()));
    }
}
