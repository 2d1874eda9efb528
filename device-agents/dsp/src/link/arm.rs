//! Arm's relocations, as "ELF for the Arm Architecture" defines them. Each addend is in the place that is relocated.
//!
//! The address of a Thumb function is odd. A Thumb instruction of 32 bits is two halves, the more significant first.

use object::elf;

/// `ldr pc, [pc, #0]` in Thumb and `ldr pc, [pc, #-4]` in Arm, which jump to the address in the next word.
const THUMB_VENEER: u32 = 0xf000_f8df;
const ARM_VENEER: u32 = 0xe51f_f004;

/// `contents` is a section that will lie at `start`. A symbol that is only a label does not tell its instruction set,
/// which is then that of the branch.
pub fn apply(
    contents: &mut Vec<u8>,
    start: u32,
    place: usize,
    kind: u32,
    symbol: u32,
    is_label: bool,
) -> Result<(), String> {
    let word = u32::from_le_bytes(*contents[place..].first_chunk().expect("its size was checked"));
    let (here, thumb) = (start.wrapping_add(place.try_into().unwrap_or(0)), word.rotate_left(16));
    let mut reach = |is_thumb: bool, addend: u32, bits: u32| {
        // The processor adds this much to a branch's own address, and the addend makes up for it.
        let ahead = if is_thumb { 4 } else { 8 };
        let target = symbol.wrapping_add(addend).wrapping_add(ahead) | u32::from(is_label && is_thumb);
        let distance = |target: u32| (target & !1).wrapping_sub(here).wrapping_sub(ahead);
        let fits = |distance: &u32| sign_extend(*distance, bits) == *distance;
        let direct = Some(distance(target)).filter(|distance| fits(distance) && (target & 1 == 1) == is_thumb);
        let through_veneer = || Some(distance(add_veneer(contents, start, is_thumb, target))).filter(fits);
        direct.or_else(through_veneer).ok_or("it is too far away")
    };
    let relocated = match kind {
        elf::R_ARM_ABS32 | elf::R_ARM_TARGET1 => symbol.wrapping_add(word),
        elf::R_ARM_REL32 => symbol.wrapping_add(word).wrapping_sub(here),
        elf::R_ARM_CALL | elf::R_ARM_JUMP24 => {
            // `blx` becomes `bl`, since a veneer changes the instruction set where that is needed.
            let operation = if word >> 28 == 0xf { 0xeb00_0000 } else { word & 0xff00_0000 };
            operation | reach(false, sign_extend(word << 2, 26), 26)? >> 2 & 0x00ff_ffff
        }
        elf::R_ARM_THM_PC22 | elf::R_ARM_THM_JUMP24 => {
            // Bits 23 and 22 of the distance are kept as whether they equal its sign.
            let flip = |distance: u32| if distance >> 24 & 1 == 0 { distance ^ 3 << 22 } else { distance };
            let distance = reach(true, sign_extend(flip(gather(thumb, THUMB_BRANCH)), 25), 25)?;
            scatter(thumb | 1 << 12, THUMB_BRANCH, flip(distance)).rotate_left(16)
        }
        elf::R_ARM_THM_JUMP19 => {
            let distance = reach(true, sign_extend(gather(thumb, THUMB_CONDITIONAL), 21), 21)?;
            scatter(thumb, THUMB_CONDITIONAL, distance).rotate_left(16)
        }
        elf::R_ARM_MOVW_ABS_NC | elf::R_ARM_MOVT_ABS => move_half(word, ARM_MOVE, symbol, kind == elf::R_ARM_MOVT_ABS),
        elf::R_ARM_THM_MOVW_ABS_NC | elf::R_ARM_THM_MOVT_ABS => {
            move_half(thumb, THUMB_MOVE, symbol, kind == elf::R_ARM_THM_MOVT_ABS).rotate_left(16)
        }
        _ => return Err(format!("relocation type {kind} is not supported: compile with -fno-pic")),
    };
    contents[place..][..4].copy_from_slice(&relocated.to_le_bytes());
    Ok(())
}

/// Whether a relocation is only a note to the linker.
pub fn changes_nothing(kind: u32) -> bool {
    matches!(kind, elf::R_ARM_NONE | elf::R_ARM_V4BX)
}

/// The pieces of an immediate: each one's lowest bit in the instruction, its lowest bit in the value, and its width.
type Fields = &'static [[u32; 3]];

const THUMB_BRANCH: Fields = &[[0, 1, 11], [16, 12, 10], [11, 22, 1], [13, 23, 1], [26, 24, 1]];
const THUMB_CONDITIONAL: Fields = &[[0, 1, 11], [16, 12, 6], [13, 18, 1], [11, 19, 1], [26, 20, 1]];
const THUMB_MOVE: Fields = &[[0, 0, 8], [12, 8, 3], [26, 11, 1], [16, 12, 4]];
const ARM_MOVE: Fields = &[[0, 0, 12], [16, 12, 4]];

fn gather(instruction: u32, fields: Fields) -> u32 {
    fields.iter().map(|&[place, bit, width]| (instruction >> place & ((1 << width) - 1)) << bit).sum()
}

fn scatter(instruction: u32, fields: Fields, value: u32) -> u32 {
    fields.iter().fold(instruction, |instruction, &[place, bit, width]| {
        let mask = (1 << width) - 1;
        instruction & !(mask << place) | (value >> bit & mask) << place
    })
}

fn sign_extend(value: u32, bits: u32) -> u32 {
    ((value << (32 - bits)).cast_signed() >> (32 - bits)).cast_unsigned()
}

fn move_half(instruction: u32, fields: Fields, symbol: u32, is_upper: bool) -> u32 {
    let target = symbol.wrapping_add(sign_extend(gather(instruction, fields), 16));
    scatter(instruction, fields, if is_upper { target >> 16 } else { target })
}

/// Adds a long jump to the end of the section, and returns its address.
fn add_veneer(contents: &mut Vec<u8>, start: u32, is_thumb: bool, target: u32) -> u32 {
    contents.resize(contents.len().next_multiple_of(4), 0);
    let address = start.wrapping_add(contents.len().try_into().unwrap_or(0));
    contents.extend([if is_thumb { THUMB_VENEER } else { ARM_VENEER }, target].into_iter().flat_map(u32::to_le_bytes));
    address
}
