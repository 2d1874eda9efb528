//! Tests of single passes. Each file here holds a pass's input, the line `; becomes`, and its output.
//!
//! `FERRICL_TEST_REWRITE=1` writes the outputs anew, to be reviewed as a diff.

use crate::memory::{self, Change};
use crate::passes::Passes;
use crate::prepare::{self, Assumptions, Sharing};
use crate::{Effects, Pack, Target, group, vectorise};
use ferricl_abi::call::ENTRY_SYMBOL;
use ferricl_abi::precompiled::PROCESSORS;
use ferricl_llvm::{Function, Module};
use ferricl_proto::agent::v1::{Variant, variant::Groups};
use ferricl_proto::v1::Triple;

const DIVIDER: &str = "; becomes\n";

#[track_caller]
fn check_text(name: &str, run: impl FnOnce(&Module) -> String) {
    let path = format!("{}/src/tests/{name}.ll", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap();
    let (input, expected) = text.split_once(DIVIDER).unwrap();
    let module = Module::parse(input.as_bytes()).unwrap();
    let output = format!("\n{}\n", run(&module).trim());
    module.verify().unwrap();
    if std::env::var_os("FERRICL_TEST_REWRITE").is_some() {
        std::fs::write(path, format!("{input}{DIVIDER}{output}")).unwrap();
    } else {
        assert!(output == expected, "{name}.ll becomes instead:{output}");
    }
}

#[track_caller]
fn check(name: &str, pass: impl FnOnce(&Module)) {
    check_text(name, |module| {
        pass(module);
        let is_noise = |line: &str| {
            ["; ModuleID", "source_filename", "target ", "declare ", "attributes "]
                .iter()
                .any(|start| line.starts_with(start))
        };
        let text = module.to_string();
        let mut lines = Vec::from_iter(text.lines().filter(|line| !is_noise(line)));
        lines.retain(|line| !line.starts_with("; Function Attrs") || line.contains("alwaysinline"));
        lines.dedup_by(|one, other| one.is_empty() && other.is_empty());
        lines.into_iter().map(|line| line.split("; preds").next().unwrap().trim_end().to_owned() + "\n").collect()
    });
}

fn entry(module: &Module) -> Function {
    module.function(ENTRY_SYMBOL).unwrap()
}

fn target(name: &str) -> Target {
    let processor = PROCESSORS.iter().find(|processor| processor.name == name).unwrap();
    Target::new(processor.triple, processor.cpu, processor.features).unwrap()
}

fn groups_of(x: u64) -> Assumptions {
    Assumptions::of(
        &Variant { groups: Some(Groups::Fixed(Triple { x, y: 1, z: 1 })), apart: true, ..Variant::default() },
        1,
    )
}

#[test]
fn the_rule_for_memory() {
    check_text("memory", |module| {
        let allowed = |value| {
            let changes = [Change::Move, Change::Merge, Change::Widen, Change::Drop, Change::Speculate];
            format!("{value:?}\n  {:?}\n", Vec::from_iter(changes.into_iter().filter(|&it| memory::allows(it, value))))
        };
        entry(module).instructions().into_iter().map(allowed).collect()
    });
}

#[test]
fn effects() {
    check_text("effects", |module| {
        let describe = |function: Function| {
            let effects = Effects::with_waits(function).unwrap();
            let all = [
                ("reads_group_ids", effects.reads_group_ids),
                ("has_barriers", effects.has_barriers),
                ("signals", effects.signals),
                ("may_wait", effects.may_wait),
                ("may_spin", effects.may_spin()),
            ];
            let names: String = all.iter().filter(|(_, has)| *has).map(|(name, _)| format!(" {name}")).collect();
            format!("{}:{names}\n", function.name())
        };
        module.functions().into_iter().filter(|function| !function.is_declaration()).map(describe).collect()
    });
}

#[test]
fn name_apart() {
    check("name_apart", |module| prepare::name_apart(module, Some("kernel")));
}

#[test]
fn trust_qualifiers() {
    check("trust_qualifiers", |module| {
        prepare::forget_restrict(module, entry(module));
        prepare::mark_constant_loads(module);
    });
}

#[test]
fn choose_inlining() {
    check("choose_inlining", |module| prepare::choose_inlining(module, entry(module), true, true).unwrap());
}

#[test]
fn keep_buffers_apart() {
    check("keep_buffers_apart", |module| prepare::keep_buffers_apart(entry(module)));
}

#[test]
fn place_local_variables() {
    check("place_local_variables", |module| assert_eq!(prepare::place_local_variables(module, entry(module)), 68));
}

#[test]
fn share_constants() {
    check("share_constants", |module| assert!(prepare::share_constants(module, Sharing::Import)));
}

#[test]
fn yield_in_spins() {
    check("yield_in_spins", |module| {
        prepare::yield_in_spins(module, entry(module), &Effects::with_waits(entry(module)).unwrap()).unwrap();
    });
}

#[test]
fn shape_control() {
    check("shape_control", |module| Passes::new(module, &target("x86-64"), false).shape_control().unwrap());
}

#[test]
fn vectorise_volatile_accesses() {
    for (name, processor, items) in [("volatile_neon", "aarch64", 4), ("volatile_avx512", "x86-64-v4", 16)] {
        check(name, |module| {
            let target = target(processor);
            target.optimising.adopt(module);
            let (passes, effects) = (Passes::new(module, &target, false), Effects::of(entry(module)).unwrap());
            vectorise::kernel(module, entry(module), &groups_of(items), &effects, &target, &passes).unwrap();
        });
    }
}

#[test]
fn run_packs() {
    for name in ["unstable_loads", "take_turns"] {
        check(name, |module| {
            let target = target("x86-64");
            let (passes, function) = (Passes::new(module, &target, false), entry(module));
            let effects = Effects::with_waits(function).unwrap();
            prepare::yield_in_spins(module, function, &effects).unwrap();
            group::run_packs(module, function, Pack::SINGLE, &groups_of(4), &effects, &passes).unwrap();
            passes.simplify_pack().unwrap();
        });
    }
}
