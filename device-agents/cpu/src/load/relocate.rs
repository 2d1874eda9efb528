//! The relocations that LLVM emits for position-independent code in the small code model.

use object::elf;

pub use processor::{ARCHITECTURE, flush_instructions, stub};

pub const STUB_BYTES: usize = 16;

/// The addresses that a relocation may be made from. All but `place` include the addend.
pub struct Fixup {
    pub place: i64,
    pub target: i64,
    /// Of a nearby jump to the target.
    pub stub: i64,
    /// Of a nearby word that holds the target's address.
    pub slot: i64,
}

impl Fixup {
    /// Patches the start of `field`. `None` if the type is unknown, or the value does not fit.
    pub fn apply(&self, kind: u32, field: &mut [u8]) -> Option<()> {
        if cfg!(target_arch = "aarch64") { self.apply_aarch64(kind, field) } else { self.apply_x86_64(kind, field) }
    }

    fn apply_x86_64(&self, kind: u32, field: &mut [u8]) -> Option<()> {
        match kind {
            elf::R_X86_64_64 => write(field, self.target.to_le_bytes()),
            elf::R_X86_64_32 => write(field, u32::try_from(self.target).ok()?.to_le_bytes()),
            elf::R_X86_64_PC64 => write(field, (self.target - self.place).to_le_bytes()),
            elf::R_X86_64_PC32 => self.write_distance(field, self.target),
            elf::R_X86_64_PLT32 => {
                self.write_distance(field, self.target).or_else(|| self.write_distance(field, self.stub))
            }
            elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => {
                self.write_distance(field, self.slot)
            }
            _ => None,
        }
    }

    fn apply_aarch64(&self, kind: u32, field: &mut [u8]) -> Option<()> {
        let low_bits = |field, address: i64, scale: u32| set_bits(field, (address & 0xfff) >> scale, 10, 12);
        let page_distance = |field: &mut [u8], address: i64| {
            let pages = fits((address >> 12) - (self.place >> 12), 21)?;
            set_bits(field, pages, 29, 2)?;
            set_bits(field, pages >> 2, 5, 19)
        };
        match kind {
            elf::R_AARCH64_ABS64 => write(field, self.target.to_le_bytes()),
            elf::R_AARCH64_ABS32 => write(field, u32::try_from(self.target).ok()?.to_le_bytes()),
            elf::R_AARCH64_PREL64 => write(field, (self.target - self.place).to_le_bytes()),
            elf::R_AARCH64_PREL32 => self.write_distance(field, self.target),
            elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26 => {
                let distance = fits(self.target - self.place, 28).or_else(|| fits(self.stub - self.place, 28))?;
                set_bits(field, distance >> 2, 0, 26)
            }
            elf::R_AARCH64_ADR_PREL_PG_HI21 => page_distance(field, self.target),
            elf::R_AARCH64_ADR_GOT_PAGE => page_distance(field, self.slot),
            elf::R_AARCH64_LD64_GOT_LO12_NC => low_bits(field, self.slot, 3),
            elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC => low_bits(field, self.target, 0),
            elf::R_AARCH64_LDST16_ABS_LO12_NC => low_bits(field, self.target, 1),
            elf::R_AARCH64_LDST32_ABS_LO12_NC => low_bits(field, self.target, 2),
            elf::R_AARCH64_LDST64_ABS_LO12_NC => low_bits(field, self.target, 3),
            elf::R_AARCH64_LDST128_ABS_LO12_NC => low_bits(field, self.target, 4),
            _ => None,
        }
    }

    fn write_distance(&self, field: &mut [u8], address: i64) -> Option<()> {
        write(field, i32::try_from(address - self.place).ok()?.to_le_bytes())
    }
}

fn write<const N: usize>(field: &mut [u8], bytes: [u8; N]) -> Option<()> {
    field.first_chunk_mut().map(|start| *start = bytes)
}

fn fits(value: i64, bits: u32) -> Option<i64> {
    (-1..=0).contains(&(value >> (bits - 1))).then_some(value)
}

/// Puts the low `count` bits of `value` into an instruction, from its bit `first` up.
fn set_bits(field: &mut [u8], value: i64, first: u32, count: u32) -> Option<()> {
    let mask = (1 << count) - 1;
    let bits = u32::try_from(value & i64::from(mask)).ok()?;
    let instruction = u32::from_le_bytes(*field.first_chunk()?);
    write(field, (instruction & !(mask << first) | bits << first).to_le_bytes())
}

#[cfg(target_arch = "x86_64")]
mod processor {
    pub const ARCHITECTURE: object::Architecture = object::Architecture::X86_64;

    /// `jmp [rip + 2]`, `ud2`, and the address.
    pub fn stub(target: usize) -> [u8; super::STUB_BYTES] {
        ((target as u128) << 64 | 0x0b0f_0000_0002_25ff).to_le_bytes()
    }

    pub fn flush_instructions(_: std::ops::Range<usize>) {}
}

#[cfg(target_arch = "aarch64")]
mod processor {
    pub const ARCHITECTURE: object::Architecture = object::Architecture::Aarch64;

    /// `ldr x16, .+8`, `br x16`, and the address.
    pub fn stub(target: usize) -> [u8; super::STUB_BYTES] {
        ((target as u128) << 64 | 0xd61f_0200_5800_0050).to_le_bytes()
    }

    pub fn flush_instructions(addresses: std::ops::Range<usize>) {
        unsafe extern "C" {
            fn __clear_cache(start: usize, end: usize);
        }
        // SAFETY: it only cleans and invalidates cache lines of mapped memory.
        unsafe { __clear_cache(addresses.start, addresses.end) };
    }
}

#[cfg(test)]
mod tests {
    use super::{Fixup, elf};

    const FAR: Fixup = Fixup { place: 0x1_0ff0, target: 0x7f00_0000_1230, stub: 0x1_1000, slot: 0x2_3458 };

    fn patched(apply: fn(&Fixup, u32, &mut [u8]) -> Option<()>, kind: u32, word: u32) -> Option<u32> {
        let mut field = word.to_le_bytes();
        apply(&FAR, kind, &mut field).map(|()| u32::from_le_bytes(field))
    }

    #[test]
    fn a_far_call_goes_through_its_stub() {
        assert_eq!(patched(Fixup::apply_x86_64, elf::R_X86_64_PLT32, 0), Some(0x10));
        assert_eq!(patched(Fixup::apply_aarch64, elf::R_AARCH64_CALL26, 0x9400_0000), Some(0x9400_0004));
    }

    #[test]
    fn far_data_is_reached_through_its_slot_or_refused() {
        assert_eq!(patched(Fixup::apply_x86_64, elf::R_X86_64_PC32, 0), None);
        assert_eq!(patched(Fixup::apply_aarch64, elf::R_AARCH64_ADR_PREL_PG_HI21, 0x9000_0000), None);
        assert_eq!(patched(Fixup::apply_aarch64, elf::R_AARCH64_ADR_GOT_PAGE, 0x9000_0000), Some(0xf000_0080));
        assert_eq!(patched(Fixup::apply_aarch64, elf::R_AARCH64_LD64_GOT_LO12_NC, 0xf940_0000), Some(0xf942_2c00));
    }
}
