//! Surviving `fork`. A child has none of the library's threads, and may find any lock held for good. So it abandons
//! what it inherited, closes its copies of the sockets, and starts afresh if it goes on to use OpenCL.

use std::any::Any;
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, Ordering};
use std::sync::{Once, OnceLock};

use super::os;

static GENERATION: AtomicU32 = AtomicU32::new(0);

const NO_SOCKET: i32 = -1;
static SOCKETS: [AtomicI32; 256] = [const { AtomicI32::new(NO_SOCKET) }; 256];

/// How many forks lie between this process and the one that loaded the library.
pub fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}

/// Installs the fork handlers. `hold` takes the one lock that a child goes on using, for the length of each fork.
pub fn watch(hold: fn() -> Box<dyn Any>) {
    struct Held(UnsafeCell<Option<Box<dyn Any>>>);
    // SAFETY: only the thread that holds the lock touches the cell.
    unsafe impl Sync for Held {}
    static HELD: Held = Held(UnsafeCell::new(None));
    static HOLD: OnceLock<fn() -> Box<dyn Any>> = OnceLock::new();
    static INSTALLED: Once = Once::new();

    extern "C" fn before() {
        let guard = HOLD.get().map(|hold| hold());
        // SAFETY: this thread holds the lock.
        unsafe { *HELD.0.get() = guard };
    }
    extern "C" fn after() {
        // SAFETY: this thread holds the lock until the guard has left the cell.
        drop(unsafe { (*HELD.0.get()).take() });
    }
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
        // An open copy would keep the parent's sessions alive after its death.
        for socket in SOCKETS.iter().map(|slot| slot.swap(NO_SOCKET, Ordering::Relaxed)).filter(|&fd| fd >= 0) {
            // SAFETY: the socket's owner is abandoned in this process, so nothing uses or closes it again.
            unsafe { os::close(socket) };
        }
        after();
    }

    INSTALLED.call_once(|| {
        HOLD.get_or_init(|| hold);
        os::at_fork(before, after, in_child);
    });
}

/// Marks a socket as one that a child closes, until this is dropped.
pub struct ParentOnly(Option<&'static AtomicI32>);

impl ParentOnly {
    /// It takes what [`os::descriptor`] gives.
    pub fn new(socket: Option<i32>) -> Self {
        let Some(socket) = socket else { return Self(None) };
        let claim =
            |slot: &&AtomicI32| slot.compare_exchange(NO_SOCKET, socket, Ordering::Relaxed, Ordering::Relaxed).is_ok();
        Self(SOCKETS.iter().find(claim))
    }
}

impl Drop for ParentOnly {
    fn drop(&mut self) {
        if let Some(slot) = self.0 {
            slot.store(NO_SOCKET, Ordering::Relaxed);
        }
    }
}

/// A value that each process makes for itself when it first needs it. None is ever dropped.
pub struct PerProcess<T> {
    current: AtomicPtr<(u32, OnceLock<T>)>,
    shared: PhantomData<OnceLock<T>>,
}

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), shared: PhantomData }
    }

    /// It allocates nothing, so a signal handler may call it.
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null or from a box that is never freed.
        let (made_in, value) = unsafe { self.current.load(Ordering::Acquire).as_ref() }?;
        value.get().filter(|_| *made_in == generation())
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        loop {
            let current = self.current.load(Ordering::Acquire);
            // SAFETY: the pointer is null or from a box that is never freed.
            if let Some((made_in, value)) = unsafe { current.as_ref() }
                && *made_in == generation()
            {
                return value.get_or_init(make);
            }
            let fresh = Box::into_raw(Box::new((generation(), OnceLock::new())));
            if self.current.compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: no other thread has seen `fresh`.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
