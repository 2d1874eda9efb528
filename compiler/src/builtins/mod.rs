//! Gives a kernel the built-in functions that it calls.
//!
//! The library, compiled from `builtins/` and embedded here, holds a few thousand of OpenCL C's
//! overloads. The others differ from one of those only in vector width or address space, and are
//! made when a kernel needs them.

mod adapter;
mod printf;
mod relaxed;
mod signature;

use std::collections::BTreeSet;

use ferricl_llvm::{Function, Linkage, Module};

use signature::Signature;
pub use signature::plain_name;

// `MODULES` is bitcode, and `HAS_EFFECTS` and `IS_LONG` have an entry for each. `SYMBOLS` is sorted, and tells which
// module defines each.
include!(concat!(env!("OUT_DIR"), "/library.rs"));

enum Source {
    Module(usize),
    /// It can be written in terms of the library's function with this symbol.
    Adapter(&'static str, Signature),
}

/// Whether a function that a program declares is a built-in one.
pub fn provides(function: Function) -> bool {
    printf::is_printf(function) || has_symbol(&function.name())
}

pub fn has_symbol(symbol: &str) -> bool {
    !symbol.starts_with("__ferricl") && find(symbol).is_some()
}

/// Whether a symbol is a built-in function that may do more than compute and access memory plainly.
pub fn may_have_effects(symbol: &str) -> bool {
    let module = find(symbol).and_then(|source| match source {
        Source::Module(index) => Some(index),
        Source::Adapter(symbol, _) => defining_module(symbol),
    });
    module.is_some_and(|index| HAS_EFFECTS[index])
}

/// Defines every built-in function that the module calls.
pub fn link(module: &Module) -> Result<(), String> {
    printf::lower(module)?;
    relaxed::redirect(module, has_symbol);
    loop {
        let mut wanted = BTreeSet::new();
        let mut adapted = false;
        for function in module.functions().into_iter().filter(|f| f.is_declaration()) {
            match find(&function.name()) {
                Some(Source::Module(index)) => drop(wanted.insert(index)),
                Some(Source::Adapter(symbol, signature)) => {
                    let is_long = defining_module(symbol).is_some_and(|index| IS_LONG[index]);
                    adapter::define(module, function, symbol, &signature, is_long);
                    adapted = true;
                }
                None => {}
            }
        }
        if wanted.is_empty() && !adapted {
            return Ok(());
        }
        for index in wanted {
            let part = Module::parse_lazily(MODULES[index])?;
            for function in part.functions() {
                if !function.is_declaration() && defining_module(&function.name()).is_some() {
                    function.set_linkage(Linkage::LLVMLinkOnceODRLinkage);
                }
            }
            module.link(part)?;
        }
    }
}

fn defining_module(symbol: &str) -> Option<usize> {
    SYMBOLS.binary_search_by_key(&symbol, |entry| entry.0).ok().map(|index| SYMBOLS[index].1)
}

fn find(symbol: &str) -> Option<Source> {
    if let Some(index) = defining_module(symbol) {
        return Some(Source::Module(index));
    }
    let signature = Signature::parse(symbol)?;
    let scalar = signature.for_one_element();
    [signature, scalar].into_iter().find_map(|wanted| Some(Source::Adapter(overload(&wanted)?, wanted)))
}

/// The library's overload that takes these parameters, with any pointers being generic.
fn overload(wanted: &Signature) -> Option<&'static str> {
    let prefix = format!("_Z{}{}", wanted.name.len(), wanted.name);
    let first = SYMBOLS.partition_point(|entry| entry.0 < prefix.as_str());
    let symbols = SYMBOLS[first..].iter().map(|entry| entry.0);
    let mut candidates = symbols.take_while(|symbol| symbol.starts_with(&prefix));
    candidates.find(|symbol| !symbol.contains("U3AS") && Signature::parse(symbol).as_ref() == Some(wanted))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use ferricl_abi::language::{EXTENSIONS, FEATURES, early_macros};
    use ferricl_codegen::Effects;
    use ferricl_llvm::Module;

    #[test]
    fn no_other_module_has_effects() {
        for (bitcode, _) in super::MODULES.iter().zip(super::HAS_EFFECTS).filter(|(_, has_effects)| !**has_effects) {
            let module = Module::parse(bitcode).unwrap();
            for function in module.functions() {
                let name = function.name();
                assert!(Effects::of_body(function) == Effects::default() && !super::may_have_effects(&name), "{name}");
            }
        }
    }

    #[test]
    fn every_overload_in_clangs_header_is_provided() {
        let extensions = format!("-cl-ext=-all,+{}", EXTENSIONS.join(",+"));
        let features = format!("-cl-ext=+{}", FEATURES.join(",+"));
        for version in [&["-cl-std=CL1.2"][..], &["-cl-std=CL3.0", &features]] {
            let mut clang = Command::new(env!("CLANG"));
            clang.args(["-cc1", "-triple=nvptx64", "-xcl", "-ast-dump=json", "-finclude-default-header", &extensions]);
            clang.args(early_macros().map(|name| format!("-D{name}")));
            let output = clang.args(version).args(["-internal-isystem", env!("CLANG_HEADERS"), "/dev/null"]).output();
            let tree = String::from_utf8(output.unwrap().stdout).unwrap();
            let names =
                tree.lines().filter_map(|line| line.trim().strip_prefix(r#""mangledName": ""#)?.split('"').next());
            let symbols: Vec<_> = names.filter(|name| name.starts_with("_Z")).collect();
            assert!(symbols.len() > 9000, "only {} declarations", symbols.len());
            let missing: Vec<_> = symbols.into_iter().filter(|symbol| super::find(symbol).is_none()).collect();
            assert!(missing.is_empty(), "{missing:?}");
        }
    }
}
