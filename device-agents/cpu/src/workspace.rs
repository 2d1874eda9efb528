//! What each thread needs to run work-groups: a stack, and local and private memory.

use std::cell::{Cell, RefCell};
use std::{io, ptr};

use ferricl_core::daemon::budget::Charge;

use crate::guarded::Guarded;

const STACK_BYTES: usize = 16 << 20;
const SIGNAL_STACK_BYTES: usize = 256 << 10;

/// A group's local or private memory past this size is given back after the launch.
const KEPT_BYTES: usize = 16 << 20;

pub struct Workspace {
    pub stack: Guarded,
    pub local: Guarded,
    pub private: Guarded,
    signal_stack: Guarded,
    /// For local and private memory. The stacks are mostly never touched, so only what Linux reports of them counts.
    charges: [Charge; 2],
}

thread_local! {
    static WORKSPACE: RefCell<Option<Workspace>> = const { RefCell::new(None) };
    /// Set while `enter` runs its task. Unlike `WORKSPACE`, a signal handler may read it.
    static ENTERED: Cell<*const Workspace> = const { Cell::new(ptr::null()) };
}

impl Workspace {
    /// Runs `task`, which must not panic, on this thread's big stack, with at least this much local and private memory.
    pub fn enter(local_bytes: usize, private_bytes: usize, task: impl FnOnce(&Self)) -> io::Result<()> {
        WORKSPACE.with_borrow_mut(|slot| {
            let workspace = match slot {
                Some(workspace) => workspace,
                None => slot.insert(Self::new()?),
            };
            let wanted = [(&mut workspace.local, local_bytes), (&mut workspace.private, private_bytes)];
            for ((memory, bytes), charge) in wanted.into_iter().zip(&mut workspace.charges) {
                if memory.size() < bytes {
                    let granted = Charge::new(bytes).map_err(io::Error::other)?;
                    (*memory, *charge) = (Guarded::new(bytes)?, granted);
                }
            }
            ENTERED.set(workspace);
            // SAFETY: the stack is page-aligned and otherwise unused, and `task` does not unwind.
            unsafe { psm::on_stack(workspace.stack.start(), workspace.stack.size(), || task(workspace)) };
            ENTERED.set(ptr::null());
            if workspace.private.size() > KEPT_BYTES {
                (workspace.private, workspace.charges[1]) = (Guarded::new(0)?, Charge::default());
            }
            Ok(())
        })
    }

    /// Looks at the workspace that this thread is running in, if there is one.
    pub fn inspect<T>(look: impl FnOnce(&Self) -> T) -> Option<T> {
        // SAFETY: the pointer is set only while `enter` holds the workspace, which it does not change meanwhile.
        unsafe { ENTERED.get().as_ref() }.map(look)
    }

    fn new() -> io::Result<Self> {
        let workspace = Self {
            stack: Guarded::new(STACK_BYTES)?,
            local: Guarded::new(0)?,
            private: Guarded::new(0)?,
            signal_stack: Guarded::new(SIGNAL_STACK_BYTES)?,
            charges: Default::default(),
        };
        workspace.set_signal_stack(0)?;
        Ok(workspace)
    }

    fn set_signal_stack(&self, flags: i32) -> io::Result<()> {
        let (start, size) = (self.signal_stack.start(), self.signal_stack.size());
        let stack = libc::stack_t { ss_sp: start.cast(), ss_size: size, ss_flags: flags };
        // SAFETY: the memory stays mapped until `drop` has withdrawn it.
        let failed = unsafe { libc::sigaltstack(&raw const stack, ptr::null_mut()) } != 0;
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        drop(self.set_signal_stack(libc::SS_DISABLE));
    }
}
