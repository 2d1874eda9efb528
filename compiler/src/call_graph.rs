//! Which functions each function calls.

use std::collections::{HashMap, HashSet};

use ferricl_llvm::{Function, Module, Value, reach};

/// For each function, the first call of each of its callees.
pub struct CallGraph(HashMap<Function, Vec<(Value, Function)>>);

impl CallGraph {
    pub fn of(module: &Module) -> Self {
        let calls = |function: Function| {
            let mut seen = HashSet::new();
            let instructions = function.instructions().into_iter();
            let calls = instructions.filter_map(|call| Some((call, call.callee()?)));
            (function, calls.filter(|&(_, callee)| seen.insert(callee)).collect())
        };
        Self(module.functions().into_iter().map(calls).collect())
    }

    pub fn calls(&self, function: Function) -> &[(Value, Function)] {
        &self.0[&function]
    }

    /// The roots, and all that they call directly or not, each once.
    pub fn reachable(&self, roots: &[Function]) -> Vec<Function> {
        reach(roots.iter().copied(), |function| self.calls(function).iter().map(|&(_, callee)| callee)).collect()
    }

    /// A call, reachable from the roots, of a function that is already running.
    pub fn recursive_call(&self, roots: &[Function]) -> Option<(Value, Function)> {
        let mut is_running = HashMap::new();
        for &root in roots {
            is_running.insert(root, true);
            let mut stack = vec![(root, self.calls(root).iter())];
            while let Some((function, calls)) = stack.last_mut() {
                let Some(&(call, callee)) = calls.next() else {
                    is_running.insert(*function, false);
                    stack.pop();
                    continue;
                };
                match is_running.get(&callee) {
                    Some(true) => return Some((call, callee)),
                    Some(false) => {}
                    None => {
                        is_running.insert(callee, true);
                        stack.push((callee, self.calls(callee).iter()));
                    }
                }
            }
        }
        None
    }
}

/// The kernels that a module defines.
pub fn kernels(module: &Module) -> Vec<Function> {
    let is_defined_kernel = |function: &Function| function.is_kernel() && !function.is_declaration();
    module.functions().into_iter().filter(is_defined_kernel).collect()
}

/// The instructions that use a value, directly or within a constant expression.
pub fn uses(value: Value) -> Vec<Value> {
    let expand = |user: Value| match user {
        _ if user.is_instruction() => vec![user],
        _ if user.as_global().is_some() => Vec::new(),
        _ => uses(user),
    };
    value.users().into_iter().flat_map(expand).collect()
}
