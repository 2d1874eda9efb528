//! Runs the text tests in `filetests`. Each file holds options, the input IR, the line `; becomes`, and the output.
//!
//! | Option | Means |
//! | --- | --- |
//! | `; run: PASS...` | the passes to run, or one of the analyses that `print` knows |
//! | `; target: NAME` | a processor of `ferricl compile --target`, even a DSP's. The default is `x86-64` |
//! | `; features: FEATURE...` | what that processor has besides, in LLVM's words |
//! | `; local: X Y Z` | the local size |
//! | `; plan: LANES COLUMNS` | the vector plan |
//! | `; parameters: KIND...` | the kinds of the parameters of the kernel, which is named `kernel` |
//! | `; constants: NUMBER...` | the values of its first arguments |
//! | `; blocks: COUNT` | the most blocks that stay in the loop over the group |
//! | `; with: WORD...` | any of `noalias`, `coalesced` and `debug` |
//!
//! `FERRICL_TEST_REWRITE=1` writes the outputs anew, to be reviewed as a diff.

use crate::analysis::Effects;
use crate::ir::memory::{self, Change};
use crate::kernel::Kernel;
use crate::pipeline::{self, Pipeline};
use crate::plan::VectorPlan;
use crate::target::Target;
use ferricl_abi::call::ENTRY_SYMBOL;
use ferricl_abi::dsp::Processor;
use ferricl_abi::precompiled::PROCESSORS;
use ferricl_llvm::{Function, Module, Value};
use ferricl_proto::agent::v1::{Variant, variant::Groups};
use ferricl_proto::v1::{KernelInfo, ParameterInfo, ParameterKind, Triple};
use std::path::PathBuf;

const DIVIDER: &str = "; becomes\n";

fn files() -> Vec<(PathBuf, String)> {
    let entries = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/filetests")).unwrap();
    entries
        .map(|entry| entry.unwrap().path())
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

fn option<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let line = text.lines().find_map(|line| line.strip_prefix("; ")?.strip_prefix(name)?.strip_prefix(':'));
    line.unwrap_or_default().split_whitespace().collect()
}

fn numbers<T: std::str::FromStr>(text: &str, name: &str) -> Vec<T> {
    option(text, name).into_iter().map(|word| word.parse().ok().unwrap()).collect()
}

#[test]
fn each_file_becomes_its_output() {
    let mut failures = String::new();
    for (path, text) in files() {
        let (input, expected) = text.split_once(DIVIDER).unwrap();
        let output = format!("\n{}\n", run(input).unwrap_or_else(|error| panic!("{}: {error}", path.display())).trim());
        if std::env::var_os("FERRICL_TEST_REWRITE").is_some() {
            std::fs::write(path, format!("{input}{DIVIDER}{output}")).unwrap();
        } else if output != expected {
            failures += &format!("{} becomes instead:{output}\n", path.display());
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn every_pass_has_a_file() {
    let files = files();
    for pass in pipeline::pass_names() {
        assert!(files.iter().any(|(_, text)| option(text, "run") == [pass]), "no file runs `{pass}` alone");
    }
}

fn run(input: &str) -> Result<String, String> {
    let module = Module::parse(input.as_bytes())?;
    let target = match option(input, "target").first().copied().unwrap_or("x86-64") {
        name if Processor::named(name).is_ok() => Target::dsp(Processor::named(name)?),
        name => {
            let processor = PROCESSORS.iter().find(|processor| processor.name == name).unwrap();
            let features = [vec![processor.features], option(input, "features")].concat().join(",");
            Target::new(processor.triple, processor.cpu, &features)
        }
    };
    let (target, with) = (target.unwrap(), |word| option(input, "with").contains(&word));
    let groups = numbers(input, "local").try_into().ok().map(|[x, y, z]: [u64; 3]| Groups::Fixed(Triple { x, y, z }));
    let variant = Variant { groups, noalias: with("noalias"), coalesced: with("coalesced"), ..Variant::default() };
    let parameter = |kind: &str| {
        let kind = ParameterKind::from_str_name(&format!("PARAMETER_KIND_{}", kind.to_uppercase())).unwrap();
        ParameterInfo { kind: kind.into(), size: 4, ..ParameterInfo::default() }
    };
    let parameters = option(input, "parameters").into_iter().map(parameter).collect();
    let info = KernelInfo { name: "kernel".into(), parameters, ..KernelInfo::default() };

    let mut kernel = Kernel::new(&module, &info, &variant, &target);
    target.adopt(&module);
    kernel.debug = with("debug");
    kernel.assumed.constants = (0..).zip(numbers(input, "constants")).collect();
    if let [blocks] = numbers(input, "blocks")[..] {
        kernel.costs.max_blocks_in_loop = blocks;
    }
    if let [lanes, columns] = numbers(input, "plan")[..] {
        kernel.plan = VectorPlan { lanes, columns, ..VectorPlan::SCALAR };
    }
    if let Some(entry) = module.function(ENTRY_SYMBOL) {
        kernel.effects = Effects::with_waits(entry).unwrap();
    }
    let mut pipeline = Pipeline { kernel, observer: &mut |_, _| {} };
    for name in option(input, "run") {
        match pipeline::all_passes().find(|pass| pass.name == name) {
            Some(pass) => pipeline.run(std::slice::from_ref(pass)).map_err(|error| error.to_string())?,
            None => return Ok(print(name, &pipeline.kernel)),
        }
    }
    module.verify()?;
    let code = &pipeline.kernel.code;
    let facts = [
        ("local bytes", code.local_bytes),
        ("private bytes for each iteration", code.private_bytes_per_iteration),
        ("imports variables", code.imports_variables.into()),
    ];
    let facts = facts.iter().filter(|(_, value)| *value > 0).map(|(name, value)| format!("; {name}: {value}\n"));
    Ok(facts.collect::<String>() + &without_noise(&module))
}

/// What an analysis finds, or what a step outside the pipeline leaves.
fn print(name: &str, kernel: &Kernel) -> String {
    let each = |describe: &dyn Fn(Value) -> String| -> String {
        kernel.entry().instructions().into_iter().map(|value| format!("{value:?}\n  {}\n", describe(value))).collect()
    };
    match name {
        "allowed_changes" => each(&|value| {
            let changes = [Change::Move, Change::Merge, Change::Widen, Change::Drop, Change::Speculate];
            format!("{:?}", Vec::from_iter(changes.into_iter().filter(|&change| memory::allows(change, value))))
        }),
        "shapes" => {
            let analysis = kernel.analyse(kernel.plan);
            each(&|value| format!("{:?}", analysis.divergence.shape(value)))
        }
        "effects" => kernel.definitions().map(effects).collect(),
        "rename_definitions" => {
            crate::rename_definitions(kernel.module, Some("kernel"));
            without_noise(kernel.module)
        }
        _ => panic!("there is no pass or analysis `{name}`"),
    }
}

fn effects(function: Function) -> String {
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
}

fn without_noise(module: &Module) -> String {
    let noise = ["; ModuleID", "source_filename", "target ", "declare ", "attributes ", "; Function Attrs"];
    let text = module.to_string();
    let is_wanted = |line: &&str| !noise.iter().any(|start| line.starts_with(start)) || line.contains("stackrealign");
    let mut lines = Vec::from_iter(text.lines().filter(is_wanted));
    lines.dedup_by(|one, other| one.is_empty() && other.is_empty());
    lines.into_iter().map(|line| line.split("; preds").next().unwrap().trim_end().to_owned() + "\n").collect()
}
