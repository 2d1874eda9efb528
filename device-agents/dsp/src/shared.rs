//! Copies bytes to and from the memory that the cores share, by the cores' addresses.
//!
//! A core may write to any of it at any time, so the host only ever copies in and out.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ferricl_core::{Mmap, saturate};

use crate::map::Map;

/// How the host's processor sees the memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A file that emulators map too. It starts as zeros.
    Coherent,
    /// Device memory. On ARM an unaligned access faults there, and so can `memcpy` and `memset`.
    Uncached,
    /// Ordinary memory, in a cache that the cores do not see.
    Cached,
}

pub struct Shared {
    pub kind: Kind,
    file: OwnedFd,
    /// Each section's addresses on the cores, and its start in one of the mappings.
    sections: Vec<(Range<u64>, *mut u8)>,
    _mappings: Vec<Mmap>,
}

impl Shared {
    /// Each place is a section's addresses, the index of its mapping, and its offset in that.
    pub fn new(kind: Kind, file: OwnedFd, mappings: Vec<Mmap>, places: Vec<(Range<u64>, usize, usize)>) -> Self {
        let locate = |(addresses, index, offset): (Range<u64>, usize, usize)| {
            let (mapping, end) = (&mappings[index], offset + saturate(addresses.end - addresses.start));
            assert!(end <= mapping.addresses().len(), "a section lies within its mapping");
            (addresses, mapping.start().wrapping_add(offset))
        };
        Self { kind, file, sections: places.into_iter().map(locate).collect(), _mappings: mappings }
    }

    /// A new file, which holds the cores' addresses from the lowest section's on.
    pub fn in_file(map: &Map) -> io::Result<Self> {
        let sections = || map.sections.values().map(|section| section.addresses());
        let lowest = sections().map(|addresses| addresses.start).min().unwrap_or(0);
        let length = sections().map(|addresses| addresses.end).max().unwrap_or(0) - lowest;
        let file = ferricl_ipc::file::sealed("ferricl-dsp", length)?;
        let mapping = Mmap::shared(file.as_fd(), saturate(length))?;
        let places = sections().map(|addresses| (addresses.clone(), 0, saturate(addresses.start - lowest)));
        Ok(Self::new(Kind::Coherent, file, vec![mapping], places.collect()))
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// `None` unless the bytes all lie in one section.
    pub fn pointer(&self, address: u32, size: usize) -> Option<*mut u8> {
        let (start, end) = (u64::from(address), u64::from(address).checked_add(size as u64)?);
        let (addresses, first) = self.sections.iter().find(|(it, _)| it.start <= start && end <= it.end)?;
        Some(first.wrapping_add(saturate(start - addresses.start)))
    }

    /// The cores' address for one of the worker's.
    pub fn address_of(&self, host: usize) -> Option<u32> {
        self.sections.iter().find_map(|(addresses, first)| {
            let address = addresses.start.checked_add(host.checked_sub(first.addr())? as u64)?;
            address.try_into().ok().filter(|_| address < addresses.end)
        })
    }

    pub fn read(&self, address: u32, bytes: &mut [u8]) -> Option<()> {
        let source = self.pointer(address, bytes.len())?;
        self.flush(source, bytes.len());
        if self.kind != Kind::Uncached {
            // SAFETY: both spans have that size, and only the source is in a mapping.
            unsafe { source.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
            return Some(());
        }
        let [head, words, tail] = aligned_parts(source, bytes.len());
        // SAFETY: each offset is within both spans, and each word of the source is aligned.
        unsafe {
            head.chain(tail).for_each(|at| bytes[at] = source.add(at).read_volatile());
            for (index, word) in bytes[words.clone()].as_chunks_mut().0.iter_mut().enumerate() {
                *word = source.add(words.start).cast::<u64>().add(index).read_volatile().to_ne_bytes();
            }
        }
        Some(())
    }

    /// The bytes must lie in one section.
    pub fn write(&self, address: u32, bytes: &[u8]) {
        let target = self.pointer(address, bytes.len()).expect("a write stays within a section");
        // The rest of a line that is only partly written must not be stale.
        self.flush(target, bytes.len());
        if self.kind == Kind::Uncached {
            let [head, words, tail] = aligned_parts(target, bytes.len());
            // SAFETY: each offset is within both spans, and each word of the target is aligned.
            unsafe {
                head.chain(tail).for_each(|at| target.add(at).write_volatile(bytes[at]));
                for (index, &word) in bytes[words.clone()].as_chunks().0.iter().enumerate() {
                    target.add(words.start).cast::<u64>().add(index).write_volatile(u64::from_ne_bytes(word));
                }
            }
        } else {
            // SAFETY: both spans have that size, and only the target is in a mapping.
            unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        self.flush(target, bytes.len());
    }

    /// Writes zeros. The address and the size are multiples of a cache line, and the bytes lie in one section.
    pub fn clear(&self, address: u32, size: usize) {
        let target = self.pointer(address, size).expect("a write stays within a section");
        assert!((target.addr() | size).is_multiple_of(size_of::<u64>()), "whole words are cleared");
        // SAFETY: the span is in a mapping, and its words are aligned.
        unsafe {
            match self.kind {
                Kind::Uncached => (0..size / 8).for_each(|index| target.cast::<u64>().add(index).write_volatile(0)),
                Kind::Coherent | Kind::Cached => target.write_bytes(0, size),
            }
        }
        self.flush(target, size);
    }

    /// Puts the host's writes to these bytes in memory, and makes its next reads of them come from there.
    fn flush(&self, start: *mut u8, size: usize) {
        if self.kind != Kind::Coherent {
            clean_and_invalidate(start, if self.kind == Kind::Cached { size } else { 0 });
        }
    }
}

/// The offsets of the bytes before a span's aligned words, of those words, and of the bytes after them.
fn aligned_parts(start: *mut u8, size: usize) -> [Range<usize>; 3] {
    let head = (start.addr().wrapping_neg() % size_of::<u64>()).min(size);
    let tail = size - (size - head) % size_of::<u64>();
    [0..head, head..tail, tail..size]
}

/// It ends with a barrier, so that a message which is sent next cannot overtake the bytes.
#[cfg(target_arch = "aarch64")]
fn clean_and_invalidate(start: *mut u8, size: usize) {
    use std::arch::asm;
    let cache_type: usize;
    // SAFETY: Linux lets a process read this register and maintain the lines that it has mapped. No value changes.
    unsafe {
        asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nomem, nostack, preserves_flags));
        let line = 4 << (cache_type >> 16 & 0xf);
        for address in (start.addr() & !(line - 1)..start.addr() + size).step_by(line).filter(|_| size > 0) {
            asm!("dc civac, {}", in(reg) address, options(nostack, preserves_flags));
        }
        asm!("dsb sy", options(nostack, preserves_flags));
    }
}

/// On x86-64, devices see the processor's caches.
#[cfg(not(target_arch = "aarch64"))]
fn clean_and_invalidate(_: *mut u8, _: usize) {
    std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
}

#[cfg(test)]
mod tests {
    use super::{Kind, Shared};
    use crate::map::Map;

    #[test]
    fn aligned_copies_move_exactly_their_bytes_at_every_alignment() {
        let mut shared = Shared::in_file(&Map::parse(include_str!("../default-map.toml")).unwrap()).unwrap();
        shared.kind = Kind::Uncached;
        for (offset, size) in (0..9).flat_map(|offset| (0..27).map(move |size| (offset, size))) {
            let (bytes, mut all, mut back) = (Vec::from_iter((1..).take(size)), [9; 128], vec![0; size]);
            shared.clear(0x9000_0000, 128);
            shared.write(0x9000_0000 + offset, &bytes);
            shared.read(0x9000_0000, &mut all).and(shared.read(0x9000_0000 + offset, &mut back)).unwrap();
            let mut wanted = [0; 128];
            wanted[offset as usize..][..size].copy_from_slice(&bytes);
            assert_eq!((all, back), (wanted, bytes));
        }
        assert_eq!(shared.read(0x8E0F_FFFF, &mut [0; 2]), None);
    }
}
