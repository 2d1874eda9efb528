//! The objects of one kind that a client has named.

use foldhash::HashMap;
use opencl_sys::CL_OUT_OF_RESOURCES;

use crate::daemon::{self, budget};
use crate::failure::{Failure, Fatal};

pub struct Objects<T> {
    kind: &'static str,
    /// The error for an id that names nothing.
    invalid: i32,
    /// A creation that failed leaves its reason here, and any command that uses the id fails with it.
    entries: HashMap<u64, Result<T, Failure>>,
}

impl<T> Objects<T> {
    pub fn new(kind: &'static str, invalid: i32) -> Self {
        Self { kind, invalid, entries: HashMap::default() }
    }

    pub fn insert(&mut self, id: u64, object: Result<T, Failure>) -> Result<(), Fatal> {
        if id == 0 || self.entries.contains_key(&id) {
            return Err(Fatal::Malformed(format!("{} id {id} is zero or in use", self.kind)));
        }
        let (kind, count, limit) = (self.kind, self.entries.len(), daemon::most_objects());
        // Past the limit a creation only fails, but its reason takes room too.
        if count / 2 >= limit {
            return Err(Fatal::Exhausted { what: "objects of one kind", limit });
        }
        let refusal = || Failure::new(CL_OUT_OF_RESOURCES, format!("the session is at its limit of {limit} {kind}s"));
        let entry = self.entries.entry(id).or_insert(if count < limit { object } else { Err(refusal()) });
        if let Err(refusal) = budget::charge_heap() {
            *entry = Err(refusal.clone());
            budget::check_overdraft(&refusal)?;
        }
        Ok(())
    }

    pub fn count(&self) -> u64 {
        self.entries.len() as u64
    }

    pub fn get(&self, id: u64) -> Result<&T, Failure> {
        match self.entries.get(&id) {
            Some(entry) => entry.as_ref().map_err(Failure::clone),
            None => Err(Failure::new(self.invalid, format!("there is no {} {id}", self.kind))),
        }
    }

    pub fn find_mut(&mut self, id: u64) -> Option<&mut T> {
        self.entries.get_mut(&id)?.as_mut().ok()
    }

    /// Changes an object. If that fails, the object is dropped, and its id is poisoned with the reason.
    pub fn change(&mut self, id: u64, change: impl FnOnce(&mut T) -> Result<(), Failure>) -> Result<(), Fatal> {
        let missing = || Fatal::Malformed(format!("there is no {} {id}", self.kind));
        let entry = self.entries.get_mut(&id).ok_or_else(missing)?;
        if let Ok(Err(failure)) = entry.as_mut().map(change) {
            *entry = Err(failure);
        }
        Ok(())
    }

    pub fn release(&mut self, id: u64) -> Result<(), Fatal> {
        match self.entries.remove(&id) {
            Some(_) => Ok(()),
            None => Err(Fatal::Malformed(format!("there is no {} {id} to release", self.kind))),
        }
    }
}
