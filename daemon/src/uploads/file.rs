//! The file that holds kept uploads. It has no name, and its key is only in memory, so nothing outlives the daemon.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use range_alloc::RangeAllocator;
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use rustix::io::{ReadWriteFlags, preadv2};

use crate::host::files::make_private_dir;

/// A content takes whole blocks. That bounds the number of contents, and so the memory of their index.
const BLOCK_BYTES: u64 = 128 << 10;

/// Nothing is written to a disk that has less than this free.
const SPARE_DISK_BYTES: u64 = 512 << 20;

pub struct SealedFile {
    file: File,
    key: LessSafeKey,
    free: Mutex<RangeAllocator<u64>>,
    nonces: AtomicU64,
}

/// The place of one content. It is free again when this is dropped.
pub struct Extent {
    file: Arc<SealedFile>,
    range: Range<u64>,
    nonce: u64,
    pub size: usize,
}

/// The bytes of the file that a content of this size takes.
pub fn space_for(size: usize) -> u64 {
    ((size + MAX_TAG_LEN) as u64).next_multiple_of(BLOCK_BYTES)
}

impl SealedFile {
    pub fn create(dir: &Path, limit: u64) -> io::Result<Arc<Self>> {
        make_private_dir(dir)?;
        let secret = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
        let key = secret.and_then(|secret| UnboundKey::new(&AES_128_GCM, &secret.expose()));
        let key = LessSafeKey::new(key.map_err(|_| io::Error::other("the system gave no random numbers"))?);
        let free = Mutex::new(RangeAllocator::new(0..limit));
        Ok(Arc::new(Self { file: tempfile::tempfile_in(dir)?, key, free, nonces: AtomicU64::new(0) }))
    }

    pub fn allocate(self: &Arc<Self>, size: usize) -> Option<Extent> {
        let range = self.free.lock().allocate_range(space_for(size)).ok()?;
        Some(Extent { file: Arc::clone(self), range, nonce: self.nonces.fetch_add(1, Ordering::Relaxed), size })
    }

    pub fn free_bytes(&self) -> u64 {
        self.free.lock().total_available()
    }
}

impl Extent {
    /// Call this once, with a content of the extent's size.
    pub fn write(&self, mut content: Vec<u8>) -> io::Result<()> {
        let (SealedFile { file, key, .. }, disk) = (&*self.file, rustix::fs::fstatvfs(&self.file.file)?);
        if disk.f_bavail.saturating_mul(disk.f_frsize) < SPARE_DISK_BYTES {
            return Err(io::Error::other(format!("the disk has under {} MiB free", SPARE_DISK_BYTES >> 20)));
        }
        let tag = key.seal_in_place_separate_tag(self.nonce(), Aad::empty(), &mut content);
        let tag = tag.map_err(|_| io::Error::other("the content is too long to encrypt"))?;
        file.write_all_at(&content, self.range.start)?;
        file.write_all_at(tag.as_ref(), self.range.start + self.size as u64)
    }

    pub fn read(&self) -> io::Result<Bytes> {
        let mut sealed = vec![0; self.size + MAX_TAG_LEN];
        self.file.file.read_exact_at(&mut sealed, self.range.start)?;
        self.open(sealed)
    }

    /// `None` if it would have to wait for the disk.
    pub fn read_if_cached(&self) -> Option<Bytes> {
        let mut sealed = vec![0; self.size + MAX_TAG_LEN];
        let read =
            preadv2(&self.file.file, &mut [IoSliceMut::new(&mut sealed)], self.range.start, ReadWriteFlags::NOWAIT);
        (read == Ok(sealed.len())).then(|| self.open(sealed).ok())?
    }

    fn open(&self, mut sealed: Vec<u8>) -> io::Result<Bytes> {
        let opened = self.file.key.open_in_place(self.nonce(), Aad::empty(), &mut sealed);
        opened.map_err(|_| io::Error::other("its bytes have changed on the disk"))?;
        sealed.truncate(self.size);
        Ok(sealed.into())
    }

    fn nonce(&self) -> Nonce {
        let mut nonce = [0; NONCE_LEN];
        nonce[..size_of::<u64>()].copy_from_slice(&self.nonce.to_le_bytes());
        Nonce::assume_unique_for_key(nonce)
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        self.file.free.lock().free_range(self.range.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_disk_never_sees_a_content_and_cannot_change_one() {
        let dir = tempfile::tempdir().unwrap();
        let file = SealedFile::create(dir.path(), BLOCK_BYTES).unwrap();
        let (extent, mut stored) = (file.allocate(64).unwrap(), [0; 64]);
        extent.write(vec![7; 64]).unwrap();
        assert!(extent.read().unwrap() == [7; 64][..] && file.allocate(1).is_none());
        file.file.read_exact_at(&mut stored, 0).unwrap();
        assert!(stored != [7; 64] && std::fs::read_dir(dir.path()).unwrap().count() == 0);
        file.file.write_all_at(&[!stored[9]], 9).unwrap();
        assert!(extent.read().is_err() && extent.read_if_cached().is_none());
    }
}
