//! The thread that runs the program's callbacks. It holds no lock while it does, so they may call OpenCL.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};

use crate::error::Result;
use crate::host::fork::PerProcess;
use crate::host::thread;
use crate::link::event_loop;
use crate::lock::Lock;
use crate::log;

pub type Callback = Box<dyn FnOnce() + Send>;

const THREAD_NAME: &str = "ferricl-notify";

pub fn is_current_thread() -> bool {
    std::thread::current().name() == Some(THREAD_NAME)
}

/// Has `callback` run on the callback thread, after those posted before it.
pub fn post(callback: impl FnOnce() + Send + 'static) {
    static THREAD: PerProcess<Result<Sender<Callback>>> = PerProcess::new();
    let start = || {
        let (sender, callbacks) = channel::<Callback>();
        let run = move || callbacks.into_iter().for_each(|callback| drop(catch_unwind(AssertUnwindSafe(callback))));
        thread::spawn(THREAD_NAME, run).map(|()| sender)
    };
    match THREAD.get_or_init(start) {
        Ok(thread) => drop(thread.send(Box::new(callback))),
        Err(error) => log::error(format_args!("cannot run a callback: {}", error.reason)),
    }
}

/// The callbacks that run when their object is dropped, last first.
#[derive(Default)]
pub struct Destructors(Lock<Vec<Callback>>);

impl Destructors {
    pub fn push(&self, callback: impl FnOnce() + Send + 'static) {
        self.0.lock().push(Box::new(callback));
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

impl Drop for Destructors {
    fn drop(&mut self) {
        for callback in self.0.get_mut().drain(..).rev() {
            if event_loop::is_current_thread() { post(callback) } else { callback() }
        }
    }
}
