//! Moves a kernel's body into a function with the signature of [`ferricl_abi::call::Entry`].

use crate::assumptions::Constants;
use crate::error::{Error, Result};
use crate::ir::address_space::LOCAL;
use crate::ir::entry::Parameter;
use crate::ir::symbols::own_name;
use crate::kernel::Kernel;
use ferricl_abi::call::{ALIGNMENT, ArgumentLayout, ENTRY_SYMBOL, Group, Range};
use ferricl_llvm::{AttributeIndex, Builder, Function, Module, Type, Value};
use ferricl_proto::v1::{KernelInfo, ParameterKind};

pub fn run(&mut Kernel { module, info, ref assumed, .. }: &mut Kernel) -> Result<()> {
    let kernel = module.function(&info.name).filter(|kernel| !kernel.is_declaration());
    let kernel = kernel.ok_or_else(|| Error::NoKernel(info.name.clone()))?;
    if kernel.parameters().len() != info.parameters.len() {
        return Err(Error::WrongParameters(info.name.clone()));
    }
    let layout = ArgumentLayout::of(&info.parameters);
    let entry = declare_entry(module, layout.size);
    if kernel.is_used() {
        // Another kernel calls this one, and may yet be among the functions that are kept.
        let builder = Builder::at_end(entry.add_block());
        let arguments = load_arguments(module, &builder, kernel, info, &layout, &assumed.constants);
        builder.call(kernel, &arguments);
        builder.ret(None);
        kernel.set_name(&own_name(&info.name));
        return Ok(());
    }
    kernel.blocks().into_iter().for_each(|block| block.move_into(entry));
    entry.take_debug_info(kernel);
    let arguments =
        load_arguments(module, &Builder::at_start(entry.entry()), kernel, info, &layout, &assumed.constants);
    kernel.parameters().into_iter().zip(arguments).for_each(|(parameter, argument)| parameter.replace_uses(argument));
    kernel.erase();
    Ok(())
}

fn declare_entry(module: &Module, argument_bytes: usize) -> Function {
    let pointer = Type::pointer(0);
    let signature = Type::void().function(&[pointer, pointer, pointer, Type::pointer(LOCAL), pointer]);
    let entry = module.add_function(ENTRY_SYMBOL, signature);
    entry.add_attribute(AttributeIndex::Function, "nounwind", 0);
    let blocks = [
        (Parameter::Arguments, argument_bytes.max(1), ALIGNMENT),
        (Parameter::Range, size_of::<Range>(), align_of::<Range>()),
        (Parameter::Group, size_of::<Group>(), align_of::<Group>()),
    ];
    for (parameter, size, alignment) in blocks {
        for (attribute, value) in [("noalias", 0), ("readonly", 0), ("dereferenceable", size), ("align", alignment)] {
            entry.add_attribute(parameter.place(), attribute, value as u64);
        }
    }
    for memory in [Parameter::Local, Parameter::Private] {
        entry.add_attribute(memory.place(), "align", ALIGNMENT as u64);
    }
    entry
}

fn load_arguments(
    module: &Module,
    builder: &Builder,
    kernel: Function,
    info: &KernelInfo,
    layout: &ArgumentLayout,
    constants: &Constants,
) -> Vec<Value> {
    let entry = builder.block().function();
    let known = |index: usize| constants.get(&index.try_into().ok()?).copied();
    let load = |(index, parameter): (usize, Value)| {
        let offset = layout.offsets[index];
        if let Some(ty) = kernel.by_value_type(index) {
            let alignment = kernel.attribute_value(AttributeIndex::Parameter(index), "align").unwrap_or(1);
            let copy = builder.alloca(ty).aligned(alignment.max(module.layout().alignment(ty)));
            let source = builder.offset(Parameter::Arguments.of(entry), Value::i64(offset as u64));
            builder.copy_memory(copy, source, module.layout().size(ty));
            copy
        } else if info.parameters[index].kind() == ParameterKind::Local {
            builder.offset(Parameter::Local.of(entry), Parameter::Arguments.load(builder, offset, Type::int(64)))
        } else if let Some(value) = known(index).filter(|_| parameter.ty().is_int()) {
            parameter.ty().constant(value.cast_signed())
        } else {
            Parameter::Arguments.load(builder, offset, parameter.ty())
        }
    };
    kernel.parameters().into_iter().enumerate().map(load).collect()
}
