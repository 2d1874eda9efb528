//! Turns each call of `printf` into one of the worker's, which takes its arguments in memory.

use ferricl_abi::print::{self, PRINTF_SYMBOL};
use ferricl_llvm::{Builder, Function, Module, Opcode, Type, Value};

pub fn is_printf(function: Function) -> bool {
    function.is_declaration() && function.name() == "printf" && function.value_type().is_variadic()
}

pub fn lower(module: &Module) -> Result<(), String> {
    let Some(printf) = module.function("printf").filter(|&f| is_printf(f)) else { return Ok(()) };
    let (pointer, int) = (Type::pointer(0), Type::int(32));
    let host = module.declare(PRINTF_SYMBOL, int.function(&[pointer, pointer, int]));
    while let Some(call) = printf.users().pop() {
        if call.callee() != Some(printf) {
            return Err("the address of printf cannot be taken".into());
        }
        let builder = Builder::before(call);
        let arguments = call.arguments();
        let (format, arguments) = arguments.split_first().ok_or("printf needs a format")?;
        let fields: Vec<_> = arguments.iter().flat_map(|&a| fields(module, &builder, a)).collect();
        let sizes = fields.iter().map(|field| module.layout().stored_size(field.ty()));
        let size: u64 = sizes.clone().sum();

        let entry = Builder::at_start(call.block().function().entry());
        let block = entry.alloca(Type::int(8).array(size.max(1)));
        let mut offset = 0;
        for (&field, bytes) in fields.iter().zip(sizes) {
            builder.store(field, builder.offset(block, Value::i64(offset))).aligned(1);
            offset += bytes;
        }
        let format = builder.cast_pointer(*format, pointer);
        call.replace(builder.call(host, &[format, block, int.constant(size.cast_signed())]));
    }
    printf.erase();
    Ok(())
}

/// An argument's header and elements. One that no conversion can print has no elements.
fn fields(module: &Module, builder: &Builder, argument: Value) -> Vec<Value> {
    let ty = argument.ty();
    let elements: Vec<_> = if ty.is_pointer() {
        vec![builder.cast(Opcode::LLVMPtrToInt, argument, Type::int(64))]
    } else if ty.is_vector() {
        (0..ty.lanes().min(16)).map(|lane| builder.extract(argument, Value::i32(lane))).collect()
    } else {
        (ty.is_int() || ty.is_floating_point()).then_some(argument).into_iter().collect()
    };
    let element_bytes = elements.first().map_or(0, |first| module.layout().stored_size(first.ty()));
    let small = |number: u64| u8::try_from(number).unwrap_or(0);
    let header = print::header(small(element_bytes), small(elements.len() as u64));
    header.into_iter().map(|byte| Type::int(8).constant(byte.into())).chain(elements).collect()
}
