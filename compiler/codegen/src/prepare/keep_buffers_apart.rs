//! Tells LLVM that accesses through different arguments never meet, as if each were `restrict`.
//!
//! It marks the accesses, not the pointers, which would also let LLVM move them past barriers.

use crate::entry::is_given_pointer;
use crate::memory::{self, Change, origin};
use ferricl_llvm::{Function, Value};

/// Each argument's accesses name all the others.
const MOST_BUFFERS: usize = 64;

pub fn keep_buffers_apart(item: Function) {
    let instructions = item.instructions();
    let buffers: Vec<Value> =
        instructions.iter().copied().filter(|&value| is_given_pointer(item, value)).take(MOST_BUFFERS).collect();
    let domain = Value::node(&[Value::label("buffers")]);
    let scopes: Vec<Value> =
        (0..buffers.len()).map(|index| Value::node(&[Value::label(&format!("buffer {index}")), domain])).collect();
    for access in instructions.into_iter().filter(|&access| memory::allows(Change::Move, access)) {
        let buffer = access.accessed_address().and_then(origin);
        if let Some(index) = buffers.iter().position(|&known| Some(known) == buffer) {
            access.annotate("alias.scope", Some(Value::node(&[scopes[index]])));
            access.annotate("noalias", Some(Value::node(&[&scopes[..index], &scopes[index + 1..]].concat())));
        }
    }
}

/// The argument that an access was marked with, as a name.
pub fn buffer_of(access: Value) -> Option<Value> {
    let &[scope] = &access.annotation("alias.scope")?.operands()[..] else { return None };
    (scope.operands().get(1) == Some(&Value::node(&[Value::label("buffers")]))).then_some(scope)
}
