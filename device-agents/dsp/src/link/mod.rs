//! Links relocatable objects at the addresses that the caller finds for their sections.
//!
//! A program is linked when it is loaded, so that a binary suits any map and any number can be loaded at once.

mod arm;
mod hexagon;
mod load;

use std::collections::HashMap;

use ferricl_abi::call::ENTRY_SYMBOL;
use ferricl_abi::dsp::Processor;
use ferricl_core::Failure;
use object::elf::{SHF_ALLOC, SHF_EXECINSTR};
use object::{
    Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionFlags, SectionIndex, SymbolKind,
};

pub use load::{Loaded, Runtime, load};

pub fn invalid(reason: impl std::fmt::Display) -> Failure {
    Failure::new(opencl_sys::CL_INVALID_BINARY, reason.to_string())
}

/// The emulator retranslates a page of code whenever anything writes to it, so code shares none with data.
pub const PAGE: u32 = 4096;

/// A call that cannot reach its target goes through a long jump, added to the end of its section.
const SPACE_PER_RELOCATION: u64 = 12;

/// The addresses of symbols that the objects need not define.
pub type Imports = HashMap<&'static str, u32>;

/// A section that needs an address.
pub struct Wanted<'a> {
    pub name: &'a str,
    pub is_code: bool,
    pub size: u64,
    pub alignment: u32,
}

pub struct Linked {
    pub pieces: Vec<Piece>,
    /// By object: the addresses of its global symbols.
    symbols: Vec<HashMap<String, u32>>,
}

/// One section of one object.
pub struct Piece {
    object: usize,
    index: SectionIndex,
    pub name: String,
    pub address: u32,
    /// As linked. Empty for a section of zeros.
    pub contents: Vec<u8>,
}

impl Linked {
    pub fn symbol_of(&self, object: usize, name: &str) -> Option<u32> {
        self.symbols[object].get(name).copied()
    }

    pub fn contents_of(&self, section: &str) -> impl Iterator<Item = &[u8]> {
        self.pieces.iter().filter(move |piece| piece.name == section).map(|piece| &*piece.contents)
    }
}

/// `place` is asked once for each piece, in their order.
pub fn link(
    objects: &[&[u8]],
    processor: Processor,
    imports: &Imports,
    mut place: impl FnMut(Wanted<'_>) -> Result<u32, Failure>,
) -> Result<Linked, Failure> {
    let read = |&bytes| ferricl_dsp_monitor::read_object(bytes, processor);
    let files = objects.iter().map(read).collect::<Result<Vec<_>, _>>();
    let files = files.map_err(|problem| invalid(format!("cannot link an object: {problem}")))?;
    let mut pieces = Vec::new();
    for (object, file) in files.iter().enumerate() {
        for section in file.sections() {
            let Some(wanted) = wanted(&section)? else { continue };
            let (name, address) = (wanted.name.into(), place(wanted)?);
            let contents = section.data().map_err(invalid)?.to_vec();
            pieces.push(Piece { object, index: section.index(), name, address, contents });
        }
    }
    let starts: HashMap<_, _> = pieces.iter().map(|piece| ((piece.object, piece.index), piece.address)).collect();
    let own_address = |object: usize, symbol: &object::Symbol| {
        Some(starts.get(&(object, symbol.section_index()?))?.wrapping_add(symbol.address().try_into().ok()?))
    };

    let (mut symbols, mut globals): (_, HashMap<&str, u32>) = (vec![HashMap::new(); files.len()], imports.clone());
    // Later definitions win: a weak symbol overrides an import, and a strong one overrides both.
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

    for Piece { object, index, address: start, contents, .. } in &mut pieces {
        let (file, size) = (&files[*object], contents.len());
        for (offset, relocation) in file.section_by_index(*index).map_err(invalid)?.relocations() {
            let (symbol, kind) = match (relocation.target(), relocation.flags()) {
                (_, RelocationFlags::Elf { r_type }) if processor.is_arm() && arm::changes_nothing(r_type) => continue,
                (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) => (symbol, r_type),
                _ => return Err(invalid("a relocation has no symbol")),
            };
            let symbol = file.symbol_by_index(symbol).map_err(invalid)?;
            let name = symbol.name().map_err(invalid)?;
            let address = globals.get(name).copied().filter(|_| symbol.is_global()).or(own_address(*object, &symbol));
            let address =
                address.or(symbol.is_weak().then_some(0)).ok_or_else(|| invalid(format!("`{name}` is undefined")))?;
            let target = address.wrapping_add_signed(relocation.addend().try_into().map_err(invalid)?);
            let place = usize::try_from(offset).ok().filter(|&offset| offset < size.saturating_sub(3));
            let place = place.ok_or_else(|| invalid("a relocation is outside its section"))?;
            let applied = if processor.is_arm() {
                let is_label = !symbol.is_undefined() && symbol.kind() != SymbolKind::Text;
                arm::apply(contents, *start, place, kind, target, is_label)
            } else {
                hexagon::apply(contents, *start, place, kind, target)
            };
            applied.map_err(|problem| invalid(format!("cannot link to `{name}`: {problem}")))?;
        }
    }
    Ok(Linked { pieces, symbols })
}

/// `None` for a section that is not loaded. Nothing unwinds a core's stack.
fn wanted<'a>(section: &object::Section<'a, '_>) -> Result<Option<Wanted<'a>>, Failure> {
    let SectionFlags::Elf { sh_flags } = section.flags() else { return Ok(None) };
    let (has, name) = (|flag| sh_flags & u64::from(flag) != 0, section.name().map_err(invalid)?);
    if !has(SHF_ALLOC) || name == ".eh_frame" || name.starts_with(".ARM.ex") {
        return Ok(None);
    }
    let size = section.size().saturating_add(SPACE_PER_RELOCATION * section.relocations().count() as u64);
    // In ELF, an alignment of 0 means none.
    let alignment = u32::try_from(section.align().max(1)).ok().filter(|alignment| alignment.is_power_of_two());
    let alignment = alignment.ok_or_else(|| invalid(format!("`{name:.100}` has an impossible alignment")))?;
    Ok(Some(Wanted { name, is_code: has(SHF_EXECINSTR), size, alignment }))
}
