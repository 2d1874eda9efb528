//! Treats subnormal numbers as zero, which some processors handle many times faster.

use std::arch::asm;

/// While this lives, the thread must do no floating-point arithmetic in Rust, which assumes the default mode.
pub struct Flushing {
    before: u64,
}

impl Flushing {
    pub fn start() -> Self {
        let before = read_control();
        // On x86-64, one bit for results and one for operands.
        write_control(before | if cfg!(target_arch = "x86_64") { 1 << 15 | 1 << 6 } else { 1 << 24 });
        Self { before }
    }
}

impl Drop for Flushing {
    fn drop(&mut self) {
        write_control(self.before);
    }
}

fn read_control() -> u64 {
    let mut bits = 0;
    // SAFETY: it only copies the floating-point control register into `bits`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, fpcr", inout(reg) bits, options(nostack));
    }
    bits
}

fn write_control(bits: u64) {
    // SAFETY: the bits are the register's own, but for those that flush.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("msr fpcr, {}", in(reg) bits, options(nostack));
    }
}
