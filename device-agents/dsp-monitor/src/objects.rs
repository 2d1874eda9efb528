//! Tells whether an object file can be linked for a processor.

use ferricl_abi::dsp::Processor;
use object::read::elf::AttributesSection;
use object::{Architecture, Endianness, Object, ObjectKind, ObjectSection, elf};

pub fn read_object(bytes: &[u8], processor: Processor) -> Result<object::File<'_>, String> {
    let (architecture, kind) =
        if processor.is_arm() { (Architecture::Arm, "an Arm") } else { (Architecture::Hexagon, "a Hexagon") };
    let suits = |file: &object::File| {
        (file.architecture(), file.kind(), file.is_little_endian()) == (architecture, ObjectKind::Relocatable, true)
    };
    let file = object::File::parse(bytes).ok().filter(suits);
    let file = file.ok_or(format!("it is not {kind} object, such as `ferricl compile --device dsp -c` makes"))?;
    let attributes = file.section_by_name(".ARM.attributes").map(|section| has_soft_float_calls(section.data()?));
    if attributes.transpose().map_err(|error| error.to_string())? == Some(true) {
        return Err("it passes floating-point values in integer registers: compile with -mfloat-abi=hard".into());
    }
    Ok(file)
}

/// The tags are those of Arm's "Addenda to the ABI".
fn has_soft_float_calls(attributes: &[u8]) -> object::Result<bool> {
    const NUMBER_MODEL: u64 = 23;
    const VFP_ARGUMENTS: u64 = 28;
    const COMPATIBILITY: u64 = 32;
    let (mut uses_floats, mut is_hard) = (false, false);
    let mut vendors =
        AttributesSection::<elf::FileHeader32<Endianness>>::new(Endianness::Little, attributes)?.subsections()?;
    while let Some(vendor) = vendors.next()? {
        let Some(of_file) = vendor.subsubsections().next()?.filter(|_| vendor.vendor() == b"aeabi") else { continue };
        let mut reader = of_file.attributes();
        while let Some(tag) = reader.read_tag()? {
            match tag {
                NUMBER_MODEL => uses_floats = reader.read_integer()? != 0,
                VFP_ARGUMENTS => is_hard = matches!(reader.read_integer()?, 1 | 3),
                COMPATIBILITY => drop((reader.read_integer()?, reader.read_string()?)),
                _ if matches!(tag, 4 | 5) || tag > COMPATIBILITY && tag % 2 == 1 => drop(reader.read_string()?),
                _ => drop(reader.read_integer()?),
            }
        }
    }
    Ok(uses_floats && !is_hard)
}
