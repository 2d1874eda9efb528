//! Has a function copy the structures that it takes by value, so that its parameters are ordinary pointers and it
//! need not be inlined.

use ferricl_llvm::{Builder, Module, Place};

pub fn copy_by_value(module: &Module) {
    let layout = module.layout();
    for function in module.functions().into_iter().filter(|function| !function.is_declaration()) {
        for (index, parameter) in function.parameters().into_iter().enumerate() {
            let Some(ty) = function.by_value_type(index) else { continue };
            let (builder, place) = (Builder::at_start(function.entry()), Place::Parameter(index));
            let alignment = function.attribute_value(place, "align").unwrap_or(1).max(layout.alignment(ty));
            let copy = builder.alloca(ty).aligned(alignment);
            parameter.replace_uses(copy);
            builder.copy_memory(copy, parameter, layout.size(ty));
            function.remove_attribute(place, "byval");
            for call in function.users().into_iter().filter(|user| user.callee() == Some(function)) {
                call.remove_call_attribute(place, "byval");
            }
        }
    }
}
