//! Links a core's firmware, or writes the script with which another linker does.

use std::collections::HashSet;
use std::ops::Range;

use ferricl_abi::dsp::Processor;
use ferricl_core::Failure;
use object::{Object, ObjectSymbol, elf};

use crate::link::{self, Imports, Linked, PAGE, Piece, Wanted};
use crate::map::{Firmware, Map};
use crate::memory::ALIGNMENT;
use crate::message::encode;

const ENTRY: &str = "_start";
const TABLE: &str = "ferricl_kernels";
/// A port's exception vectors, which go first.
const VECTORS: &str = ".vectors";
/// Where `-fdata-sections` puts the monitor's resource table.
const RESOURCE_TABLE: &str = ".data.ferricl_resource_table";
/// The symbols that the linker defines for a port.
const PHYSICAL_OFFSET: &str = "ferricl_physical_offset";
const STACK_TOP: &str = "ferricl_stack_top";
/// The least that must be left for the stack, at the end of the firmware's memory.
const STACK_BYTES: u32 = 8 << 10;
/// Room for 256 vectors, each with what a relocation may add.
const VECTORS_BYTES: u32 = PAGE;

fn place_of(map: &Map, core: usize) -> Result<&Firmware, String> {
    map.cores.get(core).map(|core| &core.firmware).ok_or(match map.cores.len() {
        0 => "the memory map has no `[[cores]]`: set FERRICL_DSP_MEMORY_MAP to a board's".into(),
        count => format!("there is no core {core}: the memory map has {count}, counted from 0"),
    })
}

/// An ELF executable for remoteproc, of the monitor, one of its ports if there is one, and `objects`.
pub fn build(map: &Map, core: usize, port: Option<&str>, objects: &[Vec<u8>]) -> Result<Vec<u8>, String> {
    let (place, processor) = (place_of(map, core)?, map.processor);
    let monitor = ferricl_dsp_monitor::monitor(processor);
    let monitor =
        monitor.ok_or("ferricl builds firmware only for Arm's cores: build the monitor with your own compiler")?;
    let port = port.map(|name| ferricl_dsp_monitor::port(processor, name).ok_or(format!("there is no port `{name}`")));
    let port = port.transpose()?;
    check_definitions(port, objects, processor)?;
    let objects: Vec<&[u8]> = [monitor].into_iter().chain(port).chain(objects.iter().map(Vec::as_slice)).collect();

    let Range { start, end } = place.addresses();
    let (mut next, mut has_vectors) = (start + u64::from(VECTORS_BYTES), false);
    let allocate = |Wanted { name, is_code, size, alignment }: Wanted<'_>| {
        if name == VECTORS && size <= VECTORS_BYTES.into() && !std::mem::replace(&mut has_vectors, true) {
            return Ok(place.base);
        } else if name == VECTORS {
            return Err(link::invalid(format!("there may be one `{VECTORS}`, of at most 256 vectors")));
        }
        let unit = u64::from(if is_code { PAGE } else { ALIGNMENT });
        let address = next.next_multiple_of(unit.max(alignment.into()));
        next = address.saturating_add(size.min(end)).next_multiple_of(unit);
        let fits = u32::try_from(address).ok().filter(|_| next + u64::from(STACK_BYTES) <= end);
        fits.ok_or_else(|| {
            Failure::out_of_resources(format!("the firmware's {} bytes have no room for `{name}`", end - start))
        })
    };
    let imports = Imports::from([(PHYSICAL_OFFSET, place.physical_offset()), (STACK_TOP, place.stack_top())]);
    let linked = link::link(&objects, processor, &imports, allocate).map_err(|failure| failure.to_string())?;
    let entry = (0..objects.len()).rev().find_map(|object| linked.symbol_of(object, ENTRY));
    Ok(executable(&linked, place, entry.ok_or(format!("nothing defines `{ENTRY}`"))?))
}

/// The files may replace what the monitor defines, such as `memcpy` or the link. Any other second definition would
/// hide the first, and a misspelt table would leave the port's empty one in force.
fn check_definitions(port: Option<&[u8]>, objects: &[Vec<u8>], processor: Processor) -> Result<(), String> {
    let defined_by = |bytes| {
        let file = ferricl_dsp_monitor::read_object(bytes, processor)?;
        let strong = file.symbols().filter(|symbol| symbol.is_global() && !symbol.is_undefined() && !symbol.is_weak());
        strong.map(|symbol| symbol.name().map_err(|error| error.to_string())).collect::<Result<Vec<_>, _>>()
    };
    let (of_port, mut defined) = (port.map(defined_by).transpose()?.unwrap_or_default(), HashSet::new());
    for object in objects {
        for name in defined_by(object)? {
            if of_port.contains(&name) {
                return Err(format!("`{name}` is defined twice: leave out either `--port` or your own port"));
            } else if !defined.insert(name) {
                return Err(format!("`{name}` is defined twice"));
            }
        }
    }
    if port.is_none() && !defined.iter().any(|name| name.starts_with("ferricl_port_")) {
        return Err("none of the files is a port: define the functions of `ferricl_port.h`, or give `--port`".into());
    }
    if port.is_some() && !objects.is_empty() && !defined.contains(TABLE) {
        return Err(format!("none of the files defines the table `{TABLE}`"));
    }
    Ok(())
}

/// Linux loads the one segment and clears the rest of its memory. It finds the resource table by its section's name.
fn executable(linked: &Linked, place: &Firmware, entry: u32) -> Vec<u8> {
    const NAMES: &[u8; 28] = b"\0.resource_table\0.shstrtab\0\0";
    const SEGMENT_HEADER: u32 = 52;
    const SECTION_HEADERS: u32 = SEGMENT_HEADER + 32;
    const NAMES_OFFSET: u32 = SECTION_HEADERS + 3 * 40;
    let length = |bytes: &[u8]| u32::try_from(bytes.len()).expect("it fits the firmware's memory");
    let halves = |low: u16, high: u16| u32::from(low) | u32::from(high) << 16;

    let mut image = Vec::new();
    for Piece { address, contents, .. } in linked.pieces.iter().filter(|piece| !piece.contents.is_empty()) {
        let offset = (address - place.base) as usize;
        image.resize(image.len().max(offset + contents.len()), 0);
        image[offset..][..contents.len()].copy_from_slice(contents);
    }
    let table = linked.pieces.iter().find(|piece| piece.name == RESOURCE_TABLE).expect("the monitor has one");
    let (table_offset, table_size) = (PAGE + table.address - place.base, length(&table.contents));

    let identity =
        [u32::from_le_bytes(elf::ELFMAG), u32::from_le_bytes([elf::ELFCLASS32, elf::ELFDATA2LSB, 1, 0]), 0, 0];
    let flags = elf::EF_ARM_EABI_VER5 | elf::EF_ARM_VFP_FLOAT;
    let header = [halves(elf::ET_EXEC, elf::EM_ARM), 1, entry, SEGMENT_HEADER, SECTION_HEADERS, flags];
    let sizes_and_counts = [halves(52, 32), halves(1, 40), halves(3, 2)];
    let access = elf::PF_R | elf::PF_W | elf::PF_X;
    let segment = [elf::PT_LOAD, PAGE, place.base, place.base, length(&image), place.length.0, access, PAGE];
    let sections = [
        [0; 10],
        [1, elf::SHT_PROGBITS, elf::SHF_ALLOC | elf::SHF_WRITE, table.address, table_offset, table_size, 0, 0, 4, 0],
        [17, elf::SHT_STRTAB, 0, 0, NAMES_OFFSET, length(NAMES), 0, 0, 1, 0],
    ];
    let mut file = encode([&identity[..], &header, &sizes_and_counts, &segment, sections.as_flattened()].concat());
    file.extend(NAMES);
    file.resize(PAGE as usize, 0);
    [file, image].concat()
}

/// The same layout for GNU's linker or `ld.lld`. Linux clears the last two sections whenever it loads the firmware.
pub fn linker_script(map: &Map, core: usize) -> Result<String, String> {
    let place = place_of(map, core)?;
    let (base, length, offset, top) = (place.base, place.length.0, place.physical_offset(), place.stack_top());
    Ok(format!(
        "/* The firmware of core {core}. Compile the monitor with -fdata-sections. */
ENTRY({ENTRY})
MEMORY {{ firmware (rwx) : ORIGIN = {base:#x}, LENGTH = {length:#x} }}
{PHYSICAL_OFFSET} = {offset:#x};
{STACK_TOP} = {top:#x};
SECTIONS {{
    .text : {{ KEEP(*({VECTORS})) *(.text .text.* .rodata .rodata.*) }} > firmware
    .ARM.exidx : {{ *(.ARM.exidx*) }} > firmware
    .resource_table : ALIGN({PAGE}) {{ KEEP(*({RESOURCE_TABLE})) }} > firmware
    .data : ALIGN({ALIGNMENT}) {{ *(.data .data.*) }} > firmware
    .bss : ALIGN({ALIGNMENT}) {{ *(.bss .bss.* COMMON) }} > firmware
    .stack (NOLOAD) : {{ . = ABSOLUTE({STACK_TOP}); }} > firmware
    ASSERT(SIZEOF(.resource_table) > 0, \"there is no resource table: compile resource_table.c with -fdata-sections\")
    ASSERT(SIZEOF(.stack) >= {STACK_BYTES}, \"the firmware leaves too little for its stack\")
}}
"
    ))
}
