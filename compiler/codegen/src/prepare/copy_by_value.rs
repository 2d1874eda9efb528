//! Has a function copy the structures that it takes by value, so that its parameters are ordinary pointers and it
//! need not be inlined.

use crate::error::Result;
use crate::kernel::Kernel;
use ferricl_llvm::{AttributeIndex, Builder};

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let layout = kernel.module.layout();
    for function in kernel.definitions() {
        for (index, parameter) in function.parameters().into_iter().enumerate() {
            let Some(ty) = function.by_value_type(index) else { continue };
            let (builder, place) = (Builder::at_start(function.entry()), AttributeIndex::Parameter(index));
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
    Ok(())
}
