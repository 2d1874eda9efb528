//! Defines an overload of a built-in function in terms of one that the library has.

use ferricl_llvm::{AttributeIndex, Builder, Function, Linkage, Module, Type, Value};

use super::signature::{Parameter, Signature};

/// Makes `function` call `symbol`, whose parameters are `signature`'s: once, or for each element
/// where it takes scalars in place of vectors.
pub fn define(module: &Module, function: Function, symbol: &str, signature: &Signature) {
    let builder = Builder::at_end(function.add_block());
    let parameters = function.parameters();
    let result = function.value_type().return_type();
    let elementwise = parameters
        .iter()
        .zip(&signature.parameters)
        .any(|(value, wanted)| value.ty().is_vector() && !matches!(wanted, Parameter::Vector(..)));

    let call = |lane: usize, result: Type| {
        let argument = |(&value, wanted): (&Value, &Parameter)| match wanted {
            Parameter::Pointer(target) => {
                let generic = builder.cast_pointer(value, Type::pointer(0));
                builder.offset(generic, Value::i32(lane * element_bytes(target)))
            }
            Parameter::Named(_) if value.ty().is_vector() => builder.extract(value, Value::i32(lane)),
            _ => value,
        };
        let arguments: Vec<_> = parameters.iter().zip(&signature.parameters).map(argument).collect();
        let types: Vec<_> = arguments.iter().map(|argument| argument.ty()).collect();
        builder.call(module.declare(symbol, result.function(&types)), &arguments)
    };
    let value = if elementwise {
        (0..result.lanes()).fold(result.poison(), |vector, lane| {
            builder.insert_element(vector, Value::i32(lane), call(lane, result.scalar()))
        })
    } else {
        call(0, result)
    };
    builder.ret((!result.is_void()).then_some(value));
    function.set_linkage(Linkage::LLVMLinkOnceODRLinkage);
    function.add_attribute(AttributeIndex::Function, "alwaysinline", 0);
}

/// Functions that work on each element store only `int`, `float` and `double`.
fn element_bytes(element: &Parameter) -> usize {
    if matches!(element, Parameter::Named(code) if code == "d") { 8 } else { 4 }
}
