//! Loads a relocatable ELF object into this process. No page is ever both writable and executable.

mod debugger;
mod imports;
mod lines;
mod relocate;

use std::collections::HashMap;

use ferricl_core::daemon::budget::Charge;
use ferricl_core::{Mmap, page_size, saturate};
use object::elf::{SHF_ALLOC, SHF_EXECINSTR, SHF_WRITE};
use object::read::elf::{ElfFile64, ElfSection64, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SymbolIndex};
use rustix::mm::{MapFlags, MprotectFlags};

use debugger::Registration;
use lines::LineTable;
use relocate::{Fixup, STUB_BYTES};

type File<'a> = ElfFile64<'a, LittleEndian>;
type Section<'a> = ElfSection64<'a, 'a, LittleEndian>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its object file is malformed: {0}")]
    Malformed(#[from] object::Error),
    #[error("its object file is for another processor")]
    Foreign,
    #[error("it uses `{0}`, which the worker does not have")]
    Undefined(String),
    #[error("a relocation of type {0} is unsupported or out of range")]
    Relocation(u32),
    #[error(transparent)]
    Memory(#[from] std::io::Error),
}

pub struct Loaded {
    _registration: Registration,
    _memory: Mmap,
    _charge: Charge,
    exports: HashMap<String, usize>,
    lines: LineTable,
}

impl Loaded {
    /// Its undefined symbols are found among the exports of `variables`, and the worker's functions.
    pub fn new(object: &[u8], variables: Option<&Self>) -> Result<Self, Error> {
        let file = File::parse(object)?;
        if file.architecture() != relocate::ARCHITECTURE {
            return Err(Error::Foreign);
        }
        let layout = Layout::of(&file);
        let _charge = Charge::new(layout.size).map_err(std::io::Error::other)?;
        let mut memory = Mmap::anonymous(layout.size, MapFlags::NORESERVE)?;
        let base = memory.start().expose_provenance();
        let linker = Linker { file: &file, layout: &layout, base, variables };
        // SAFETY: the mapping is new, and that large.
        linker.fill(unsafe { std::slice::from_raw_parts_mut(memory.start(), layout.size) })?;
        memory.protect(0..layout.constants, MprotectFlags::READ | MprotectFlags::EXEC)?;
        memory.protect(layout.constants..layout.variables, MprotectFlags::READ)?;
        relocate::flush_instructions(base..base + layout.constants);

        let mut exports = HashMap::new();
        for symbol in file.symbols().filter(|symbol| symbol.is_global() && !symbol.is_undefined()) {
            exports.insert(symbol.name()?.to_owned(), linker.address_of(symbol.index())?);
        }
        let mut lines = Vec::new();
        if let Some(section) = file.section_by_name(".debug_line") {
            lines.extend(section.data()?);
            linker.relocate(&section, &mut lines)?;
        }
        let addresses = layout.sections.iter().map(|offset| offset.map_or(0, |offset| base + offset));
        Ok(Self {
            _registration: Registration::new(&file, addresses),
            _memory: memory,
            _charge,
            exports,
            lines: LineTable::parse(&lines),
        })
    }

    pub fn symbol(&self, name: &str) -> Option<usize> {
        self.exports.get(name).copied()
    }

    /// The file and line that the instruction at this address was made from.
    pub fn source_line(&self, address: usize) -> Option<(&str, u64)> {
        self.lines.find(address as u64)
    }
}

/// Offsets in memory. Code comes first, then constants, then variables, each on pages of their own.
struct Layout {
    /// By section index; `None` for a section that is not loaded.
    sections: Vec<Option<usize>>,
    /// For each symbol, a jump to it.
    stubs: usize,
    /// It starts with each symbol's address.
    constants: usize,
    variables: usize,
    size: usize,
}

impl Layout {
    fn of(file: &File<'_>) -> Self {
        let page = page_size();
        let symbols = file.elf_symbol_table().len();
        let mut sections = vec![None; file.elf_section_table().len()];
        let mut place = |mut end: usize, kind: u32| {
            for section in file.sections() {
                let flags = section.elf_section_header().sh_flags(LittleEndian);
                if flags & u64::from(SHF_ALLOC | SHF_EXECINSTR | SHF_WRITE) == u64::from(SHF_ALLOC | kind) {
                    let start = end.next_multiple_of(saturate(section.align().max(1)));
                    sections[section.index().0] = Some(start);
                    end = start + saturate(section.size());
                }
            }
            end
        };
        let stubs = place(0, SHF_EXECINSTR).next_multiple_of(STUB_BYTES);
        let constants = (stubs + symbols * STUB_BYTES).next_multiple_of(page);
        let variables = place(constants + symbols * size_of::<usize>(), 0).next_multiple_of(page);
        let size = place(variables, SHF_WRITE);
        Self { sections, stubs, constants, variables, size }
    }

    fn stub(&self, symbol: SymbolIndex) -> usize {
        self.stubs + symbol.0 * STUB_BYTES
    }

    fn slot(&self, symbol: SymbolIndex) -> usize {
        self.constants + symbol.0 * size_of::<usize>()
    }
}

struct Linker<'a> {
    file: &'a File<'a>,
    layout: &'a Layout,
    base: usize,
    variables: Option<&'a Loaded>,
}

impl Linker<'_> {
    fn fill(&self, memory: &mut [u8]) -> Result<(), Error> {
        for symbol in self.file.symbols() {
            let address = self.address_of(symbol.index())?;
            memory[self.layout.slot(symbol.index())..][..size_of::<usize>()].copy_from_slice(&address.to_le_bytes());
            memory[self.layout.stub(symbol.index())..][..STUB_BYTES].copy_from_slice(&relocate::stub(address));
        }
        for section in self.file.sections() {
            if let Some(offset) = self.layout.sections[section.index().0] {
                let data = section.data()?;
                let bytes = &mut memory[offset..][..data.len()];
                bytes.copy_from_slice(data);
                self.relocate(&section, bytes)?;
            }
        }
        Ok(())
    }

    fn section_address(&self, index: object::SectionIndex) -> usize {
        self.layout.sections.get(index.0).copied().flatten().map_or(0, |offset| self.base + offset)
    }

    fn address_of(&self, index: SymbolIndex) -> Result<usize, Error> {
        let symbol = self.file.symbol_by_index(index)?;
        let name = symbol.name()?;
        if !symbol.is_undefined() {
            return Ok(symbol.section_index().map_or(0, |s| self.section_address(s)) + saturate(symbol.address()));
        }
        let variable = self.variables.and_then(|variables| variables.symbol(name));
        variable.or_else(|| imports::function(name)).ok_or_else(|| Error::Undefined(name.into()))
    }

    fn relocate(&self, section: &Section<'_>, bytes: &mut [u8]) -> Result<(), Error> {
        for (offset, relocation) in section.relocations() {
            let RelocationFlags::Elf { r_type } = relocation.flags() else { return Err(Error::Foreign) };
            let RelocationTarget::Symbol(symbol) = relocation.target() else { return Err(Error::Relocation(r_type)) };
            let signed = |address: usize| (address as u64).cast_signed();
            let fixup = Fixup {
                place: signed(self.section_address(section.index()) + saturate(offset)),
                target: signed(self.address_of(symbol)?) + relocation.addend(),
                stub: signed(self.base + self.layout.stub(symbol)) + relocation.addend(),
                slot: signed(self.base + self.layout.slot(symbol)) + relocation.addend(),
            };
            let field = bytes.get_mut(saturate(offset)..);
            field.and_then(|field| fixup.apply(r_type, field)).ok_or(Error::Relocation(r_type))?;
        }
        Ok(())
    }
}
