//! The handles that a program holds, and its references through them.
//!
//! A handle is the address of a cell that holds the dispatch table, which is all that a loader reads. The library
//! never follows one: it looks the address up. So a null, stale or mistyped handle is an error and not a crash.

use std::any::Any;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::error::{Error, Result};
use crate::host::fork;
use crate::lock::Lock;

/// A freed cell is not used again until this many others have been freed after it.
const QUARANTINE: usize = 1024;

static DISPATCH: AtomicUsize = AtomicUsize::new(0);
static REGISTRY: Lock<Registry> =
    Lock::new(Registry { entries: FxHashMap::with_hasher(FxBuildHasher), freed: VecDeque::new() });

/// No object is dropped while this is locked, since dropping one locks it.
struct Registry {
    entries: FxHashMap<usize, Entry>,
    freed: VecDeque<usize>,
}

struct Entry {
    object: Weak<dyn Any + Send + Sync>,
    /// The program's references. While there are any, `held` keeps the object alive.
    references: u32,
    held: Option<Arc<dyn Any + Send + Sync>>,
    generation: u32,
}

pub trait Object: Any + Send + Sync {
    /// What messages call it.
    const NOUN: &'static str;
    /// The error for a handle that is not one of these.
    const INVALID: i32;
    /// Whether a forked child may go on using its parent's.
    const INHERITED: bool = false;

    fn identity(&self) -> &Identity;
}

/// Implements [`Object`] for a type with an `identity` field.
macro_rules! object {
    ($type:ty, $noun:literal, $invalid:ident $(, $inherited:literal)?) => {
        impl $crate::object::handle::Object for $type {
            const NOUN: &'static str = $noun;
            const INVALID: i32 = opencl_sys::$invalid;
            $(const INHERITED: bool = $inherited;)?

            fn identity(&self) -> &$crate::object::handle::Identity {
                &self.identity
            }
        }
    };
}
pub(super) use object;

/// An object's cell. It gets one when the program first learns of it.
#[derive(Default)]
pub struct Identity(OnceLock<usize>);

impl Drop for Identity {
    fn drop(&mut self) {
        if let Some(&cell) = self.0.get() {
            let mut registry = REGISTRY.lock();
            registry.entries.remove(&cell);
            registry.freed.push_back(cell);
        }
    }
}

/// What C knows as a `cl_context`, a `cl_mem` and so on. It may be anything at all.
#[repr(transparent)]
pub struct Handle<T>(usize, PhantomData<fn() -> T>);

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> Handle<T> {
    pub const NULL: Self = Self::at(0);

    pub const fn at(address: usize) -> Self {
        Self(address, PhantomData)
    }

    pub fn address(self) -> usize {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == 0
    }
}

impl<T: Object> Handle<T> {
    /// The handle of `object`. This gives the program no reference.
    pub fn of(object: &Arc<T>) -> Self {
        Self::at(*object.identity().0.get_or_init(|| {
            let mut registry = REGISTRY.lock();
            let reused = if registry.freed.len() > QUARANTINE { registry.freed.pop_front() } else { None };
            let cell =
                reused.unwrap_or_else(|| Box::into_raw(Box::new(DISPATCH.load(Ordering::Relaxed))).expose_provenance());
            let object = Arc::downgrade(object);
            registry.entries.insert(cell, Entry { object, references: 0, held: None, generation: fork::generation() });
            cell
        }))
    }

    pub fn get(self) -> Result<Arc<T>> {
        ensure_current(self)?;
        self.find()
    }

    pub fn references(self) -> u32 {
        REGISTRY.lock().entries.get(&self.0).map_or(0, |entry| entry.references)
    }

    pub fn retain(self) -> Result {
        publish(self.find()?);
        Ok(())
    }

    pub fn release(self) -> Result {
        let object = self.find()?;
        let mut registry = REGISTRY.lock();
        let entry = registry.entries.get_mut(&self.0).filter(|entry| entry.references > 0);
        let entry = entry.ok_or_else(|| self.invalid("has been released more often than retained"))?;
        entry.references -= 1;
        // A forked child never destroys an inherited object, because its parent still uses that object on the device.
        if entry.references == 0 && entry.generation == fork::generation() {
            entry.held = None;
        }
        drop(registry);
        drop(object);
        Ok(())
    }

    fn find(self) -> Result<Arc<T>> {
        let object = REGISTRY.lock().entries.get(&self.0).and_then(|entry| entry.object.upgrade());
        match object.map(Arc::downcast) {
            Some(Ok(object)) => Ok(object),
            Some(Err(_)) => Err(self.invalid("is an object of another kind")),
            None if self.is_null() => Err(self.invalid("is NULL")),
            None => Err(self.invalid("has been released, or is not ferricl's")),
        }
    }

    fn invalid(self, problem: &str) -> Error {
        Error::new(T::INVALID, format!("the {} {:#x} {problem}", T::NOUN, self.0))
    }
}

fn ensure_current<T: Object>(handle: Handle<T>) -> Result {
    let now = fork::generation();
    let inherited = || REGISTRY.lock().entries.get(&handle.0).is_some_and(|entry| entry.generation != now);
    if now > 0 && !T::INHERITED && inherited() {
        return Err(handle.invalid("was made before this process forked; a child must create its own context"));
    }
    Ok(())
}

/// Gives the program a reference to `object`.
pub fn publish<T: Object>(object: Arc<T>) -> Handle<T> {
    let handle = Handle::of(&object);
    if let Some(entry) = REGISTRY.lock().entries.get_mut(&handle.0) {
        entry.references = entry.references.saturating_add(1);
        entry.held.get_or_insert_with(|| object.clone());
    }
    handle
}

/// Sets what each handle points to. It comes before any handle is made.
pub fn set_dispatch(table: usize) {
    DISPATCH.store(table, Ordering::Relaxed);
    fork::watch(|| Box::new(REGISTRY.lock()));
}
