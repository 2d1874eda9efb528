//! The session's shared virtual memory, all of which any kernel may reach through stored pointers.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use ferricl_core::Failure;

use crate::driver::{Context, SvmAllocation};

/// Each launch holds this, so nothing that it may reach is freed under it.
pub type Reachable = Rc<[Rc<SvmAllocation>]>;

#[derive(Default)]
pub struct SharedMemory {
    /// By address.
    live: RefCell<BTreeMap<usize, Rc<SvmAllocation>>>,
    /// The list of those, until they change.
    listed: RefCell<Option<Reachable>>,
    /// It is in every list, because a driver refuses an empty one, and so would keep a kernel's stale list.
    permanent: OnceCell<Rc<SvmAllocation>>,
}

/// Keeps an allocation within the reach of new launches.
pub struct Listed {
    pub allocation: Rc<SvmAllocation>,
    list: Rc<SharedMemory>,
}

impl SharedMemory {
    pub fn allocate(self: &Rc<Self>, context: Context, size: usize) -> Result<Listed, Failure> {
        if self.permanent.get().is_none() {
            drop(self.permanent.set(Rc::new(SvmAllocation::new(context, 1)?)));
        }
        let allocation = Rc::new(SvmAllocation::new(context, size)?);
        self.live.borrow_mut().insert(allocation.address(), Rc::clone(&allocation));
        self.listed.take();
        Ok(Listed { allocation, list: Rc::clone(self) })
    }

    /// `None` if the session has never had any.
    pub fn reachable(&self) -> Option<Reachable> {
        let permanent = self.permanent.get()?;
        let list = || self.live.borrow().values().chain([permanent]).cloned().collect();
        Some(Rc::clone(self.listed.borrow_mut().get_or_insert_with(list)))
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.list.live.borrow_mut().remove(&self.allocation.address());
        self.list.listed.take();
    }
}
