//! Puts objects in the sections of shared memory that the map gives them.

use std::rc::Rc;

use ferricl_core::Failure;
use ferricl_dsp_monitor::RUNTIME_SYMBOL;

use super::{Imports, Linked, PAGE, Wanted, link};
use crate::memory::{Block, Memory};

pub struct Loaded {
    pub linked: Linked,
    _blocks: Vec<Block>,
}

/// What runs loaded code, and is its C library. One copy serves a session's programs on all cores.
pub struct Runtime {
    /// The function that the monitor calls. It is zero for a core that runs no loaded code.
    pub entry: u32,
    pub exports: Imports,
    _loaded: Option<Loaded>,
}

impl Runtime {
    pub fn load(memory: &Rc<Memory>) -> Result<Self, Failure> {
        let processor = memory.map.processor;
        let mut exports = ferricl_dsp_monitor::exports(processor);
        let loaded = ferricl_dsp_monitor::runtime(processor).map(|object| load(&[object], memory, &Imports::new()));
        let loaded = loaded.transpose()?;
        if let Some(Loaded { linked, .. }) = &loaded {
            exports.iter_mut().for_each(|(name, address)| *address = linked.symbols[0][*name]);
        }
        Ok(Self { entry: exports.get(RUNTIME_SYMBOL).copied().unwrap_or(0), exports, _loaded: loaded })
    }
}

pub fn load(objects: &[&[u8]], memory: &Rc<Memory>, imports: &Imports) -> Result<Loaded, Failure> {
    let mut blocks = Vec::new();
    let linked = link(objects, memory.map.processor, imports, |wanted| {
        blocks.push(allocate(wanted, memory).map_err(Failure::out_of_resources)?);
        Ok(blocks[blocks.len() - 1].address)
    })?;
    blocks.iter().zip(&linked.pieces).for_each(|(block, piece)| block.write(0, &piece.contents));
    Ok(Loaded { linked, _blocks: blocks })
}

fn allocate(
    Wanted { name, is_code, mut size, mut alignment }: Wanted<'_>,
    memory: &Rc<Memory>,
) -> Result<Block, String> {
    let map = &memory.map;
    let (what, usual) = if is_code { ("code", &map.place.code) } else { ("data", &map.place.data) };
    let chosen = map.custom.get(name).unwrap_or(usual);
    if is_code && !map.sections[chosen].access.contains('x') {
        return Err(format!("`{name}` holds code, and goes in section `{chosen}`, whose access lacks `x`"));
    }
    if is_code && map.sections[chosen].access.contains('w') {
        (size, alignment) = (size.saturating_add(PAGE.into()) & !u64::from(PAGE - 1), alignment.max(PAGE));
    }
    memory.allocate(chosen, &format!("the program's {what} (`{name}`)"), size, alignment)
}
