//! Defines an overload of a built-in function in terms of one that the library has.

use ferricl_codegen::OUTLINED;
use ferricl_llvm::{AttributeIndex, Builder, Function, Linkage, Module, Type, Value};

use super::signature::{Parameter, Signature};

/// The elements of a vector this large share one copy of a long function. Inlined, each would be compiled anew.
const OUTLINED_VECTOR_BYTES: u64 = 32;

/// Makes `function` call `symbol`, whose parameters are `signature`'s: once, or for each element
/// where it takes scalars in place of vectors.
pub fn define(module: &Module, function: Function, symbol: &str, signature: &Signature, is_long: bool) {
    let builder = Builder::at_end(function.add_block());
    let parameters = function.parameters();
    let result = function.value_type().return_type();
    let elementwise = parameters
        .iter()
        .zip(&signature.parameters)
        .any(|(value, wanted)| value.ty().is_vector() && !matches!(wanted, Parameter::Vector(..)));
    // A pointer would keep its variable in memory.
    let outlines = is_long
        && working_bytes(module, result) >= OUTLINED_VECTOR_BYTES
        && !parameters.iter().any(|parameter| parameter.ty().is_pointer());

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
        let callee = module.declare(symbol, result.function(&types));
        builder.call(if outlines { outlined(module, callee) } else { callee }, &arguments)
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

/// A long function computes a `half` as a `float`.
fn working_bytes(module: &Module, result: Type) -> u64 {
    module.layout().size(if result.scalar() == Type::half() { result.with_scalar(Type::float()) } else { result })
}

/// A function that calls `callee`, and is never inlined.
fn outlined(module: &Module, callee: Function) -> Function {
    let function = module.declare(&format!("{OUTLINED}{}", callee.name()), callee.value_type());
    if function.is_declaration() {
        let builder = Builder::at_end(function.add_block());
        builder.ret(Some(builder.call(callee, &function.parameters())));
        // So a call whose result is unused can be dropped.
        for attribute in ["memory", "willreturn"] {
            function.add_attribute(AttributeIndex::Function, attribute, 0);
        }
    }
    function
}

/// Functions that work on each element store only `int` and the floating-point types.
fn element_bytes(element: &Parameter) -> usize {
    match element {
        Parameter::Named(code) if code == "Dh" => 2,
        Parameter::Named(code) if code == "d" => 8,
        _ => 4,
    }
}
