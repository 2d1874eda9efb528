//! Tells LLVM that accesses through different arguments never meet, as if each were `restrict`.
//!
//! It marks the accesses, not the pointers, which would also let LLVM move them past barriers.

use crate::cost;
use crate::error::Result;
use crate::ir::entry::is_argument_pointer;
use crate::ir::memory::{self, Change, origin};
use crate::kernel::Kernel;
use ferricl_llvm::Value;

pub fn run(kernel: &mut Kernel) -> Result<()> {
    if !kernel.assumed.noalias {
        return Ok(());
    }
    let item = kernel.entry();
    let instructions = item.instructions();
    let buffers: Vec<Value> = instructions
        .iter()
        .copied()
        .filter(|&value| is_argument_pointer(item, value))
        .take(cost::MAX_ALIAS_SCOPES)
        .collect();
    let domain = memory::alias_domain();
    let scopes: Vec<Value> = (0..buffers.len())
        .map(|index| Value::node(&[Value::metadata_string(&format!("buffer {index}")), domain]))
        .collect();
    for access in instructions.into_iter().filter(|&access| memory::allows(Change::Move, access)) {
        let buffer = access.accessed_address().and_then(origin);
        if let Some(index) = buffers.iter().position(|&known| Some(known) == buffer) {
            access.set_metadata("alias.scope", Some(Value::node(&[scopes[index]])));
            access.set_metadata("noalias", Some(Value::node(&[&scopes[..index], &scopes[index + 1..]].concat())));
        }
    }
    Ok(())
}
