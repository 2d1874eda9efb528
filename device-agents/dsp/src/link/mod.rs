//! Links a program's objects into the sections that the memory map gives them.
//!
//! This happens when the program is loaded, so that a binary suits any map and any number can be loaded at once.

mod relocate;

use std::collections::HashMap;
use std::rc::Rc;

use ferricl_abi::call::ENTRY_SYMBOL;
use ferricl_core::Failure;
use object::elf::{SHF_ALLOC, SHF_EXECINSTR};
use object::{Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionFlags, SectionIndex};

use crate::memory::{Block, Memory};

pub fn invalid(reason: impl std::fmt::Display) -> Failure {
    Failure::new(opencl_sys::CL_INVALID_BINARY, reason.to_string())
}

/// The emulator retranslates a page of code whenever anything writes to it, so code shares none with data.
const PAGE: u32 = 4096;

pub struct Linked {
    pieces: Vec<Piece>,
    /// By object: the addresses of its global symbols.
    symbols: Vec<HashMap<String, u32>>,
}

/// One section of one object.
struct Piece {
    object: usize,
    index: SectionIndex,
    name: String,
    /// As linked. Empty for a section of zeros.
    contents: Vec<u8>,
    block: Block,
}

impl Linked {
    pub fn symbol_of(&self, object: usize, name: &str) -> Option<u32> {
        self.symbols[object].get(name).copied()
    }

    pub fn contents_of(&self, section: &str) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().filter(move |piece| piece.name == section).map(|piece| &*piece.contents)
    }
}

pub fn link(objects: &[&[u8]], memory: &Rc<Memory>) -> Result<Linked, Failure> {
    let files =
        objects.iter().map(|&bytes| object::File::parse(bytes)).collect::<Result<Vec<_>, _>>().map_err(invalid)?;
    let mut pieces = Vec::new();
    for (object, file) in files.iter().enumerate() {
        for section in file.sections() {
            pieces.extend(place(object, &section, memory)?);
        }
    }
    let starts: HashMap<_, _> = pieces.iter().map(|piece| ((piece.object, piece.index), piece.block.address)).collect();
    let own_address = |object: usize, symbol: &object::Symbol| {
        Some(starts.get(&(object, symbol.section_index()?))?.wrapping_add(symbol.address().try_into().ok()?))
    };

    let (mut symbols, mut globals) = (vec![HashMap::new(); files.len()], ferricl_dsp_monitor::exports());
    // Later definitions win: a weak symbol overrides the monitor's, and a strong one overrides both.
    for weak in [true, false] {
        for (object, file) in files.iter().enumerate() {
            for symbol in file.symbols().filter(|symbol| symbol.is_global() && symbol.is_weak() == weak) {
                let (Ok(name), Some(address)) = (symbol.name(), own_address(object, &symbol)) else { continue };
                symbols[object].insert(name.to_owned(), address);
                globals.insert(name, address);
            }
        }
    }
    globals.remove(ENTRY_SYMBOL);

    for piece in &mut pieces {
        let file = &files[piece.object];
        for (offset, relocation) in file.section_by_index(piece.index).map_err(invalid)?.relocations() {
            let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                (relocation.target(), relocation.flags())
            else {
                return Err(invalid("a relocation has no symbol"));
            };
            let symbol = file.symbol_by_index(symbol).map_err(invalid)?;
            let name = symbol.name().map_err(invalid)?;
            let address =
                globals.get(name).copied().filter(|_| symbol.is_global()).or(own_address(piece.object, &symbol));
            let address =
                address.or(symbol.is_weak().then_some(0)).ok_or_else(|| invalid(format!("`{name}` is undefined")))?;
            let target = address.wrapping_add_signed(relocation.addend().try_into().map_err(invalid)?);
            let applied = relocate::apply(&mut piece.contents, piece.block.address, offset, r_type, target);
            applied.map_err(|problem| invalid(format!("cannot link to `{name}`: {problem}")))?;
        }
        piece.block.write(0, &piece.contents);
    }
    Ok(Linked { pieces, symbols })
}

/// Finds room for a section, if it is one that is loaded.
fn place(object: usize, section: &object::Section, memory: &Rc<Memory>) -> Result<Option<Piece>, Failure> {
    let SectionFlags::Elf { sh_flags } = section.flags() else { return Ok(None) };
    let (has, name) = (|flag| sh_flags & u64::from(flag) != 0, section.name().map_err(invalid)?);
    if !has(SHF_ALLOC) || name == ".eh_frame" {
        return Ok(None);
    }
    let map = &memory.map;
    let (what, usual) = if has(SHF_EXECINSTR) { ("code", &map.place.code) } else { ("data", &map.place.data) };
    let chosen = map.custom.get(name).unwrap_or(usual);
    if has(SHF_EXECINSTR) && !map.sections[chosen].access.contains('x') {
        return Err(Failure::out_of_resources(format!(
            "`{name}` holds code, and goes in section `{chosen}`, whose access lacks `x`"
        )));
    }
    let mut size = section.size().saturating_add(relocate::SPACE_PER_RELOCATION * section.relocations().count() as u64);
    let mut alignment = u32::try_from(section.align()).map_err(invalid)?;
    if has(SHF_EXECINSTR) && map.sections[chosen].access.contains('w') {
        (size, alignment) = (size.saturating_add(PAGE.into()) & !u64::from(PAGE - 1), alignment.max(PAGE));
    }
    let block = memory
        .allocate(chosen, &format!("the program's {what} (`{name}`)"), size, alignment)
        .map_err(Failure::out_of_resources)?;
    let contents = section.data().map_err(invalid)?.to_vec();
    Ok(Some(Piece { object, index: section.index(), name: name.into(), contents, block }))
}
