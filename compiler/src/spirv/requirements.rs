//! Names all that a module needs and the device lacks, before any of it is read.

use std::collections::BTreeSet;

use ferricl_abi::il;
use spirv::{Capability, Op};

use super::hints::is_hint_capability;
use super::stream::{self, Instruction, Result};

/// A hostile module could name any number.
const MOST_NAMED: usize = 20;

pub fn check(declarations: &[Instruction<'_>]) -> Result<()> {
    let lacking = names(declarations, |instruction| match instruction.op {
        Op::Capability => lacking_capability(instruction.word(0).ok()?),
        Op::ExtInstImport => lacking_set(&stream::text(instruction.from(1)).0),
        _ => None,
    });
    if lacking.is_empty() {
        return Ok(());
    }
    let extensions = names(declarations, |instruction| {
        let name = (instruction.op == Op::Extension).then(|| stream::text(instruction.operands).0)?;
        (!il::EXTENSIONS.contains(&&*name)).then(|| shown(&name))
    });
    let more = if extensions.is_empty() { extensions } else { format!("; the module asks for {extensions}") };
    Err(format!("this device lacks {lacking}{more}"))
}

fn names(declarations: &[Instruction<'_>], name: impl Fn(Instruction<'_>) -> Option<String>) -> String {
    let distinct: BTreeSet<_> = declarations.iter().copied().filter_map(name).collect();
    Vec::from_iter(distinct.into_iter().take(MOST_NAMED)).join(", ")
}

fn lacking_capability(number: u32) -> Option<String> {
    match Capability::from_u32(number) {
        Some(capability) if il::CAPABILITIES.contains(&capability) || is_hint_capability(capability) => None,
        Some(capability) => Some(format!("{capability:?}")),
        None => Some(format!("capability {number}")),
    }
}

/// The sets for debuggers have many names, and can be left out.
fn lacking_set(name: &str) -> Option<String> {
    let is_optional = name.starts_with("NonSemantic.") || name.to_lowercase().contains("debug");
    (name != il::INSTRUCTION_SET && !is_optional).then(|| format!("the instruction set {}", shown(name)))
}

fn shown(name: &str) -> String {
    name.escape_debug().take(100).collect()
}
