//! Hexagon's relocations, as its ABI defines them.
//!
//! An instruction's immediate is scattered over the bits of a mask. A 32-bit constant is split: an *extender* word
//! holds its upper 26 bits, and the next instruction the other six, in a field that depends on that instruction.

const R_32: u32 = 6;
const R_32_PCREL: u32 = 31;
const R_B22_PCREL: u32 = 1;
const R_PLT_B22_PCREL: u32 = 36;

const EXTENDER: u32 = 0x0fff_3fff;
const HALF: u32 = 0x00c0_3fff;
const B22: u32 = 0x01ff_3ffe;
const B15: u32 = 0x00df_20fe;
const B13: u32 = 0x0020_2ffe;
const B9: u32 = 0x0030_00fe;
const B7: u32 = 0x0000_1f18;

/// `contents` is a section that will lie at `start`.
pub fn apply(contents: &mut Vec<u8>, start: u32, place: usize, kind: u32, mut target: u32) -> Result<(), String> {
    let address = |offset: usize| start.wrapping_add(offset.try_into().unwrap_or(0));
    if matches!(kind, R_B22_PCREL | R_PLT_B22_PCREL) && branch(B22, target.wrapping_sub(address(place))).is_err() {
        target = add_long_jump(contents, start, place, target);
    }
    let word: &mut [u8; 4] = contents[place..].first_chunk_mut().expect("its size was checked");
    let (instruction, distance) = (u32::from_le_bytes(*word), target.wrapping_sub(address(place)));
    let low_bits = |mask: Option<u32>, value: u32| {
        mask.map(|mask| deposit(mask, value & 0x3f)).ok_or(format!("instruction {instruction:#010x} takes no constant"))
    };
    let bits = match kind {
        R_32 => target,
        R_32_PCREL => distance,
        R_B22_PCREL | R_PLT_B22_PCREL => branch(B22, distance)?,
        2 => branch(B15, distance)?,
        3 => branch(B7, distance)?,
        4 => deposit(HALF, target),
        5 => deposit(HALF, target >> 16),
        14 => branch(B13, distance)?,
        15 => branch(B9, distance)?,
        16 => deposit(EXTENDER, distance >> 6),
        17 => deposit(EXTENDER, target >> 6),
        18..=22 => low_bits(Some([B22, B15, B13, B9, B7][kind as usize - 18]), distance)?,
        23..=30 => low_bits(extended_field(instruction, 30 - kind), target)?,
        65 => low_bits(extended_field(instruction, 0), distance)?,
        _ => return Err(format!("relocation type {kind} is not supported: compile with -G0 -fno-pic")),
    };
    *word = if matches!(kind, R_32 | R_32_PCREL) { bits } else { instruction | bits }.to_le_bytes();
    Ok(())
}

/// Returns the target that the call at `place` must have instead.
fn add_long_jump(contents: &mut Vec<u8>, start: u32, place: usize, target: u32) -> u32 {
    const FIRST_OF_PACKET: u32 = 0x0000_4000;
    const JUMP: u32 = 0x5800_c000;
    // A branch is relative to the start of its packet, so the addend includes the call's offset in the packet.
    let ends_packet = |word: &[u8; 4]| matches!(u32::from_le_bytes(*word) >> 14 & 3, 0 | 3);
    let earlier = contents[..place].as_rchunks().1.iter().rev().take(3).take_while(|word| !ends_packet(word));
    let into_packet: u32 = earlier.map(|_| 4).sum();
    contents.resize(contents.len().next_multiple_of(4), 0);
    let here = start.wrapping_add(contents.len().try_into().unwrap_or(0));
    let distance = target.wrapping_sub(into_packet).wrapping_sub(here);
    let packet = [FIRST_OF_PACKET | deposit(EXTENDER, distance >> 6), JUMP | deposit(B22, distance & 0x3f)];
    contents.extend(packet.into_iter().flat_map(u32::to_le_bytes));
    here.wrapping_add(into_packet)
}

fn branch(mask: u32, distance: u32) -> Result<u32, String> {
    let (words, unused) = (distance.cast_signed() >> 2, 32 - mask.count_ones());
    if words << unused >> unused == words {
        Ok(deposit(mask, words.cast_unsigned()))
    } else {
        Err("it is too far away".into())
    }
}

/// Spreads the low bits of `value` over the set bits of `mask`.
fn deposit(mask: u32, value: u32) -> u32 {
    let places = (0..32).filter(|place| mask >> place & 1 == 1);
    places.enumerate().map(|(bit, place)| (value >> bit & 1) << place).sum()
}

/// The field of an extended instruction. `form` counts the relocations for fields of 6, 7, 8, 9, 10, 11, 12 and 16
/// bits.
fn extended_field(instruction: u32, form: u32) -> Option<u32> {
    let is_duplex = instruction & 0xc000 == 0;
    Some(match (form, instruction >> 24) {
        _ if is_duplex => 0x03f0_0000,
        (2, 0xde) => 0x00e0_20e8,
        (2, 0x3c) => 0x0000_207f,
        (2, _) | (7, 0x74) => 0x0000_1fe0,
        (3, _) => 0x0000_3fe0,
        (4, _) => 0x0020_3fe0,
        (5, 0xa1) => 0x0600_20ff,
        (5, _) => 0x0600_3fe0,
        (6, _) | (_, 0x41 | 0x43 | 0x45 | 0x47) => 0x0000_07e0,
        (7, 0x48) => 0x061f_20ff,
        (7, 0x49) => 0x061f_3fe0,
        (7, 0x78) => 0x00df_3fe0,
        (7, 0xb0) => 0x0fe0_3fe0,
        (_, 0x38 | 0x39) => 0x0000_201f,
        (_, 0x3e | 0x3f | 0x6a) => 0x0000_1f80,
        (_, 0x40 | 0x42 | 0x44 | 0x46) => 0x0000_20f8,
        (_, 0x7c) => 0x001f_2000,
        (_, 0x9a..=0x9d) => 0x0000_0f60,
        (_, 0x9f) => 0x001f_0100,
        (_, 0xab | 0xad) => 0x0000_003f,
        (_, 0xaf) => 0x0003_0078,
        (_, 0xd7 | 0xd8 | 0xdb | 0xdf) => 0x0060_20e0,
        _ => return None,
    })
}
