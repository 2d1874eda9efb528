//! A copy that leaves its target out of the cache, for bytes that the processor will not soon read.

use std::ptr;

/// Four pages are copied side by side, because a prefetcher follows each page by itself and stops at its end.
#[cfg(target_arch = "x86_64")]
const STRIDE: usize = 4 * 4096;

/// # Safety
///
/// As for [`ptr::copy_nonoverlapping`].
#[cfg(target_arch = "x86_64")]
pub unsafe fn copy(source: *const u8, target: *mut u8, count: usize) {
    let mut done = target.align_offset(64).min(count);
    // SAFETY: the caller's promise. Each pass moves `STRIDE` bytes that remain, to a target aligned to a cache line.
    unsafe {
        ptr::copy_nonoverlapping(source, target, done);
        while count - done >= STRIDE {
            std::arch::asm!(
                "2:",
                ".irp page, 0, 4096, 8192, 12288",
                ".irp part, 0, 16, 32, 48",
                "movdqu \\page+\\part({source},{at}), {bytes}",
                "movntdq {bytes}, \\page+\\part({target},{at})",
                ".endr",
                ".endr",
                "add $64, {at}",
                "cmp $4096, {at}",
                "jb 2b",
                source = in(reg) source.add(done),
                target = in(reg) target.add(done),
                at = inout(reg) 0_usize => _,
                bytes = out(xmm_reg) _,
                options(att_syntax, nostack),
            );
            done += STRIDE;
        }
        std::arch::x86_64::_mm_sfence();
        ptr::copy_nonoverlapping(source.add(done), target.add(done), count - done);
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub use ptr::copy_nonoverlapping as copy;

#[cfg(test)]
mod tests {
    #[test]
    fn it_copies_exactly_its_bytes_at_any_alignment() {
        let source: Vec<u8> = (0..60_000_u32).map(|at| (at % 251) as u8 + 1).collect();
        for (from, to, count) in [(0, 0, 0), (1, 0, 63), (0, 3, 16_384), (5, 9, 16_448), (7, 62, 50_001)] {
            let mut target = vec![0; source.len()];
            // SAFETY: both ranges lie within their vectors.
            unsafe { super::copy(source[from..].as_ptr(), target[to..].as_mut_ptr(), count) };
            assert_eq!(target[to..to + count], source[from..from + count]);
            assert_eq!(target.iter().filter(|&&byte| byte != 0).count(), count);
        }
    }
}
