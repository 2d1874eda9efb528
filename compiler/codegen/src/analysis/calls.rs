//! The call graph.

use crate::error::{Error, Result};
use ferricl_llvm::{Function, Layout, Opcode, Value};
use std::collections::HashMap;

/// The defined functions that `root` reaches, each after all that it calls, and `root` last.
pub fn callees_first(root: Function) -> Result<Vec<Function>> {
    let callees = |function: Function| {
        function.instructions().into_iter().filter_map(Value::callee).filter(|callee| !callee.is_declaration())
    };
    let (mut order, mut finished) = (Vec::new(), HashMap::from([(root, false)]));
    let mut path = vec![(root, callees(root))];
    while let Some((function, unvisited)) = path.last_mut() {
        let Some(callee) = unvisited.next() else {
            finished.insert(*function, true);
            order.push(*function);
            path.pop();
            continue;
        };
        match finished.get(&callee) {
            Some(true) => {}
            Some(false) => return Err(Error::Recursion(callee.name())),
            None => {
                finished.insert(callee, false);
                path.push((callee, callees(callee)));
            }
        }
    }
    Ok(order)
}

/// The size of a function's own private variables.
pub fn private_bytes(layout: Layout, function: Function) -> u64 {
    let allocas = function.entry().instructions().into_iter().filter(|value| value.is(Opcode::LLVMAlloca));
    allocas.map(|alloca| layout.size(alloca.allocated_type())).sum()
}
