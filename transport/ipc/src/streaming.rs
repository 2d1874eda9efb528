//! A copy with non-temporal stores, which bypass the cache, for bytes that the processor will not soon read.

use std::ptr;

/// A transfer this large would only push everything else out of the cache.
pub const WORTHWHILE_BYTES: usize = 16 << 20;

#[cfg(target_arch = "x86_64")]
const LINE: usize = 64;

/// # Safety
///
/// As for [`ptr::copy_nonoverlapping`].
#[cfg(target_arch = "x86_64")]
pub unsafe fn copy(source: *const u8, target: *mut u8, count: usize) {
    let head = target.align_offset(LINE).min(count);
    let end = count - (count - head) % LINE;
    // SAFETY: the caller's promise. Each pass moves a line that remains, to an aligned target. A prefetch never faults.
    unsafe {
        ptr::copy_nonoverlapping(source, target, head);
        if head < end {
            // The processor's own prefetcher stops at the end of each page. Copying several pages side by side would
            // hide that too, but is four times slower on AMD's when source and target lie alike in their pages.
            std::arch::asm!(
                "2:",
                "prefetcht1 2048({source},{at})",
                ".irp part, 0, 1, 2, 3",
                "movdqu 16*\\part({source},{at}), %xmm\\part",
                ".endr",
                ".irp part, 0, 1, 2, 3",
                "movntdq %xmm\\part, 16*\\part({target},{at})",
                ".endr",
                "add $64, {at}",
                "cmp {end}, {at}",
                "jb 2b",
                "sfence",
                source = in(reg) source,
                target = in(reg) target,
                end = in(reg) end,
                at = inout(reg) head => _,
                out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
                options(att_syntax, nostack),
            );
        }
        ptr::copy_nonoverlapping(source.add(end), target.add(end), count - end);
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub use ptr::copy_nonoverlapping as copy;

/// The slices must have one length.
pub fn copy_slice(source: &[u8], target: &mut [u8]) {
    assert_eq!(source.len(), target.len());
    // SAFETY: both have that many bytes, and `target` is borrowed alone.
    unsafe { copy(source.as_ptr(), target.as_mut_ptr(), source.len()) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_copies_exactly_its_bytes_at_any_alignment() {
        let source: Vec<u8> = (0..60_000_u32).map(|at| (at % 251) as u8 + 1).collect();
        for (from, to, count) in [(0, 0, 0), (1, 0, 63), (0, 3, 16_384), (5, 9, 16_448), (7, 62, 50_001)] {
            let mut target = vec![0; source.len()];
            super::copy_slice(&source[from..][..count], &mut target[to..][..count]);
            assert_eq!(target[to..to + count], source[from..from + count]);
            assert_eq!(target.iter().filter(|&&byte| byte != 0).count(), count);
        }
    }
}
