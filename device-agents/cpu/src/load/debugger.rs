//! Tells a debugger about loaded code, through gdb's JIT interface.

use std::mem::offset_of;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, PoisonError};

use ferricl_core::saturate;
use object::LittleEndian;
use object::elf::SectionHeader64;
use object::read::elf::{ElfFile64, FileHeader};

const REGISTER: u32 = 1;
const UNREGISTER: u32 = 2;

#[repr(C)]
struct Entry {
    next: *mut Entry,
    previous: *mut Entry,
    object: *const u8,
    size: u64,
}

#[repr(C)]
struct Descriptor {
    version: u32,
    action: u32,
    relevant: *mut Entry,
    first: *mut Entry,
}

/// Guards the descriptor and its list.
static LOCK: Mutex<()> = Mutex::new(());

#[unsafe(no_mangle)]
static mut __jit_debug_descriptor: Descriptor =
    Descriptor { version: 1, action: 0, relevant: ptr::null_mut(), first: ptr::null_mut() };

/// The debugger keeps a breakpoint here, and reads the descriptor when it is hit.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn __jit_debug_register_code() {
    std::hint::black_box(&raw const __jit_debug_descriptor);
}

/// An object is known to the debugger for as long as this lives.
pub struct Registration {
    entry: NonNull<Entry>,
    _object: Vec<u8>,
}

// SAFETY: the entry is touched only under `LOCK`.
unsafe impl Send for Registration {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl Sync for Registration {}

impl Registration {
    /// `addresses` tells where each section was loaded. The debugger applies the relocations itself.
    pub fn new(file: &ElfFile64<'_, LittleEndian>, addresses: impl Iterator<Item = usize>) -> Self {
        type Header = SectionHeader64<LittleEndian>;
        let mut object = file.data().to_vec();
        let headers = object[saturate(file.elf_header().e_shoff(LittleEndian))..].chunks_exact_mut(size_of::<Header>());
        for (header, address) in headers.zip(addresses) {
            header[offset_of!(Header, sh_addr)..][..size_of::<usize>()].copy_from_slice(&address.to_le_bytes());
        }
        let (start, size) = (object.as_ptr(), object.len() as u64);
        let entry = Entry { next: ptr::null_mut(), previous: ptr::null_mut(), object: start, size };
        let entry = NonNull::from(Box::leak(Box::new(entry)));
        // SAFETY: the lock is held, and every entry in the list is alive.
        announce(REGISTER, entry, |first| unsafe {
            (*entry.as_ptr()).next = *first;
            if let Some(next) = first.as_mut() {
                next.previous = entry.as_ptr();
            }
            *first = entry.as_ptr();
        });
        Self { entry, _object: object }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: the lock is held, and every entry in the list is alive.
        announce(UNREGISTER, self.entry, |first| unsafe {
            let Entry { next, previous, .. } = *self.entry.as_ptr();
            *previous.as_mut().map_or(first, |previous| &mut previous.next) = next;
            if let Some(next) = next.as_mut() {
                next.previous = previous;
            }
        });
        // SAFETY: `new` leaked it, and it has left the list.
        drop(unsafe { Box::from_raw(self.entry.as_ptr()) });
    }
}

fn announce(action: u32, entry: NonNull<Entry>, change_list: impl FnOnce(&mut *mut Entry)) {
    let _held = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let descriptor = &raw mut __jit_debug_descriptor;
    // SAFETY: the lock is held.
    let descriptor = unsafe { &mut *descriptor };
    change_list(&mut descriptor.first);
    (descriptor.action, descriptor.relevant) = (action, entry.as_ptr());
    __jit_debug_register_code();
}
