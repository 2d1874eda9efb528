//! No page fault is served, since there is no unified memory.

use std::ops::Range;

use crate::error::Result;

pub struct Fault {
    pub address: usize,
}

impl Fault {
    pub fn resume(self) {}
}

pub fn watch(_addresses: &Range<usize>, _serve: fn(Fault)) -> Result {
    Err(error!(CL_INVALID_OPERATION, "unified memory needs Linux"))
}
