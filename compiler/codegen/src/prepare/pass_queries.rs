//! Gives a function that was not inlined a parameter for each thing that it asks about its work-item, so that only the
//! entry asks.

use crate::analysis;
use crate::error::Result;
use crate::ir::primitive::Primitive;
use crate::kernel::Kernel;
use ferricl_llvm::{Builder, Function, Linkage, Module, Value};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let (module, entry) = (kernel.module, kernel.entry());
    for function in analysis::callees_first(entry)?.into_iter().filter(|&function| function != entry) {
        let is_question = |&call: &Value| Primitive::called_by(call).is_some_and(Primitive::is_query);
        let questions: Vec<Value> = function.instructions().into_iter().filter(is_question).collect();
        let mut queries: Vec<Function> = questions.iter().filter_map(|question| question.callee()).collect();
        queries.sort_by_key(|query| query.name());
        queries.dedup();
        if queries.is_empty() {
            continue;
        }

        let extended = extend(module, function, &queries);
        let answers = extended.parameters().split_off(function.parameters().len());
        for question in questions {
            let index = queries.iter().position(|&query| question.callee() == Some(query));
            question.replace(answers[index.expect("every question is among the queries")]);
        }
        for call in function.users() {
            let builder = Builder::before(call);
            let mut arguments = call.arguments();
            arguments.extend(queries.iter().map(|&query| builder.call(query, &[])));
            call.replace(builder.call(extended, &arguments));
        }
        let name = function.name();
        function.erase();
        extended.set_name(&name);
    }
    Ok(())
}

/// Moves a function's body into one that also takes the answers to `queries`.
fn extend(module: &Module, function: Function, queries: &[Function]) -> Function {
    let answers = queries.iter().map(|query| query.value_type().return_type());
    let types: Vec<_> = function.parameters().into_iter().map(Value::ty).chain(answers).collect();
    let extended = module.add_function("", function.value_type().return_type().function(&types));
    extended.set_linkage(Linkage::LLVMInternalLinkage);
    extended.copy_attributes(function);
    extended.take_debug_info(function);
    function.blocks().into_iter().for_each(|block| block.move_into(extended));
    function.parameters().into_iter().zip(extended.parameters()).for_each(|(old, new)| old.replace_uses(new));
    extended
}
