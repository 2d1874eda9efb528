//! Gives each call of an image function a copy of it for the image's format and the sampler, where those are known.
//!
//! The general function handles every format and addressing mode. The copy is a few instructions, and loads a pixel as
//! one value, so neighbouring work-items' pixels become a vector load.

use crate::cost;
use crate::error::Result;
use crate::ir::address_space::CONSTANT;
use crate::kernel::Kernel;
use ferricl_abi::call::ArgumentLayout;
use ferricl_abi::image::format_words;
use ferricl_llvm::{AttributeIndex, Builder, Function, Linkage, Module, Opcode, Type, Value};
use std::collections::{HashMap, HashSet};

/// The library's two questions about an image, which `image.h` explains.
const IS_FORMAT_KNOWN: &str = "__ferricl_is_format_known";
const FORMAT_OF: &str = "__ferricl_format_of";
/// Clang calls this to make a sampler of a constant.
const MAKE_SAMPLER: &str = "__translate_sampler_initializer";

pub fn run(kernel: &mut Kernel) -> Result<()> {
    let questions = |name| Vec::from_iter(kernel.module.function(name).into_iter().flat_map(|it| it.users()));
    let mut general = Vec::from_iter(questions(FORMAT_OF).into_iter().map(|call| call.block().function()));
    if general.is_empty() {
        return Ok(());
    }
    general.sort_by_key(|function| function.name());
    general.dedup();

    let (mut copies, mut formats) = (HashMap::new(), HashMap::new());
    for (function, call) in general.into_iter().flat_map(|it| it.users().into_iter().map(move |call| (it, call))) {
        let Some(format) = constant_of(kernel, call.operand(0)).filter(|_| !kernel.debug) else { continue };
        let Some(words) = format_words(format) else { continue };
        let is_sampler = |value: &Value| value.ty().is_pointer() && value.ty().address_space() == CONSTANT;
        let sampler = call.arguments().into_iter().find(is_sampler).and_then(|value| constant_of(kernel, value));
        let copy = *copies.entry((function, format, sampler)).or_insert_with(|| wrap(kernel.module, function, sampler));
        formats.entry(copy).or_insert_with(|| descriptor(kernel.module, &words));
        call.set_operand(call.arguments().len(), *copy);
    }
    if !copies.is_empty() {
        kernel.run_llvm("always-inline")?;
    }
    let descriptor_for = |question: Value| formats.get(&question.block().function()).copied();
    questions(IS_FORMAT_KNOWN).into_iter().for_each(|it| it.replace(Value::bool(descriptor_for(it).is_some())));
    questions(FORMAT_OF).into_iter().for_each(|it| it.replace(descriptor_for(it).unwrap_or(it.operand(0))));
    // A linear filter's loop over its corners is now short enough to unroll.
    formats.keys().flat_map(|copy| copy.blocks()).for_each(|block| block.terminator().set_metadata("llvm.loop", None));
    kernel.run_llvm(if kernel.debug { "globaldce" } else { "globaldce,function(sccp,early-cse,simplifycfg,dce)" })
}

/// The format of an image, or the bits of a sampler, if it is the same whichever way the value came.
fn constant_of(kernel: &Kernel, handle: Value) -> Option<u64> {
    let (mut seen, mut unvisited, mut found) = (HashSet::from([handle]), vec![handle], None);
    while let Some(value) = unvisited.pop() {
        let sources = if value.is_parameter() {
            let function = value.parent_function();
            let index = function.parameters().into_iter().position(|parameter| parameter == value)?;
            let argument = |call: Value| (call.callee() == Some(function)).then(|| call.operand(index));
            function.users().into_iter().map(argument).collect::<Option<_>>()?
        } else if value.is(Opcode::LLVMPHI) {
            value.operands()
        } else if value.is(Opcode::LLVMSelect) {
            value.operands().split_off(1)
        } else {
            let constant = constant_at_source(kernel, value)?;
            (*found.get_or_insert(constant) == constant).then(Vec::new)?
        };
        unvisited.extend(sources.into_iter().filter(|&source| seen.insert(source)));
        (seen.len() <= cost::SEARCH_LIMIT).then_some(())?;
    }
    found
}

fn constant_at_source(kernel: &Kernel, value: Value) -> Option<u64> {
    if value.callee().is_some_and(|callee| callee.name() == MAKE_SAMPLER) {
        return value.operand(0).as_int().map(i64::cast_unsigned);
    }
    let offset = crate::ir::entry::argument_offset(kernel.entry(), value)?;
    let index = ArgumentLayout::of(&kernel.info.parameters).offsets.iter().position(|&start| start == offset)?;
    kernel.assumed.constants.get(&index.try_into().ok()?).copied()
}

/// A function that only calls `function`, with a constant sampler if there is one, and is to have it inlined.
fn wrap(module: &Module, function: Function, sampler: Option<u64>) -> Function {
    let copy = module.add_function(&function.name(), function.value_type());
    copy.set_linkage(Linkage::LLVMInternalLinkage);
    copy.copy_attributes(function);
    let builder = Builder::at_end(copy.add_block());
    let pass = |value: Value| match sampler {
        Some(bits) if value.ty() == Type::pointer(CONSTANT) => {
            builder.cast(Opcode::LLVMIntToPtr, Value::i64(bits), value.ty())
        }
        _ => value,
    };
    let call = builder.call(function, &Vec::from_iter(copy.parameters().into_iter().map(pass)));
    call.add_call_attribute(AttributeIndex::Function, "alwaysinline");
    builder.ret((!call.ty().is_void()).then_some(call));
    // The sampler's bits are a constant only once the function that unwraps them is inlined too.
    module
        .function("__ferricl_sampler_bits")
        .inspect(|it| it.add_attribute(AttributeIndex::Function, "alwaysinline", 0));
    copy
}

fn descriptor(module: &Module, words: &[u32]) -> Value {
    let words: Vec<Value> = words.iter().map(|&word| Type::int(32).constant(word.into())).collect();
    let descriptor = module.add_global("format", Type::int(32).vector(words.len()), CONSTANT);
    descriptor.set_initializer(Some(Value::vector(&words)));
    descriptor.set_linkage(Linkage::LLVMInternalLinkage);
    descriptor.set_read_only();
    *descriptor
}
