//! Serves the program's page faults at addresses that the library has reserved.
//!
//! It takes `SIGSEGV`, because containers often forbid userfaultfd. The handler only passes the address to a thread of
//! the library's, and waits. Any other fault goes to the handler that the program had before.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, OnceLock, PoisonError};

use crate::error::Result;
use crate::host::fork::PerProcess;
use crate::host::thread;
use crate::lock::Lock;

/// The start and the end of a range that holds every watched address. Some runtimes fault often, and on purpose.
static WATCHED: [AtomicUsize; 2] = [AtomicUsize::new(usize::MAX), AtomicUsize::new(0)];
static CHANNEL: PerProcess<Channel> = PerProcess::new();

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// If the program replaces one, the next takes over. The program's handler may pass faults on to the one that it replaced,
/// so each has its own [`PREVIOUS`] action.
static HANDLERS: [Handler; 4] = [handle::<0>, handle::<1>, handle::<2>, handle::<3>];
static PREVIOUS: [OnceLock<libc::sigaction>; 4] = [const { OnceLock::new() }; 4];

#[derive(Default)]
struct Channel {
    /// Held by the one thread whose fault is being served.
    turn: Lock<()>,
    message: Lock<Option<Message>>,
    changed: Condvar,
    server: OnceLock<Result>,
    installing: Lock<()>,
}

#[derive(Clone, Copy)]
enum Message {
    Faulted(usize),
    Resume,
    Refuse,
}

impl Channel {
    fn send(&self, message: Message) {
        *self.message.lock() = Some(message);
        self.changed.notify_all();
    }

    fn receive(&self, is_wanted: fn(&Message) -> bool) -> Option<Message> {
        let message = self.changed.wait_while(self.message.lock(), |message| !message.as_ref().is_some_and(is_wanted));
        message.unwrap_or_else(PoisonError::into_inner).take()
    }
}

/// An access that a thread of the program is waiting to make. If this is just dropped, the program gets the signal.
pub struct Fault {
    pub address: usize,
    channel: &'static Channel,
    answer: Message,
}

impl Fault {
    /// Has the thread try again.
    pub fn resume(mut self) {
        self.answer = Message::Resume;
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        self.channel.send(self.answer);
    }
}

/// Gives `serve` the faults at these addresses, and perhaps others. It must be the same function each time.
pub fn watch(addresses: &Range<usize>, serve: fn(Fault)) -> Result {
    let channel = CHANNEL.get_or_init(Channel::default);
    let run = move || {
        while let Some(Message::Faulted(address)) = channel.receive(|it| matches!(it, Message::Faulted(_))) {
            drop(std::panic::catch_unwind(|| serve(Fault { address, channel, answer: Message::Refuse })));
        }
    };
    channel.server.get_or_init(|| thread::spawn("ferricl-faults", run)).clone()?;
    WATCHED[0].fetch_min(addresses.start, Ordering::Relaxed);
    WATCHED[1].fetch_max(addresses.end, Ordering::Relaxed);
    let _installing = channel.installing.lock();
    install();
    Ok(())
}

/// The handler gets the stack and the mask that the previous one asked for, since it may have to call that.
fn install() {
    // SAFETY: zeros are a valid action, and the handler is never unloaded.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGSEGV, null(), &raw mut action);
        let is_installed = HANDLERS.iter().any(|&handler| handler as usize == action.sa_sigaction);
        if !is_installed && let Some(index) = PREVIOUS.iter().position(|previous| previous.set(action).is_ok()) {
            action.sa_sigaction = HANDLERS[index] as usize;
            action.sa_flags = action.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO;
            libc::sigaction(libc::SIGSEGV, &raw const action, null_mut());
        }
    }
}

extern "C" fn handle<const INDEX: usize>(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: Linux passes a valid `info`, and every thread has an `errno`.
    let (is_fault, address, errno) =
        unsafe { ((*info).si_code > 0, (*info).si_addr().addr(), *libc::__errno_location()) };
    let is_served = is_fault && ask(address);
    // SAFETY: as above. The previous handler has the signature that its flags give.
    unsafe {
        *libc::__errno_location() = errno;
        let Some(&libc::sigaction { sa_sigaction: previous, sa_flags, .. }) =
            PREVIOUS[INDEX].get().filter(|_| !is_served)
        else {
            return;
        };
        if previous == libc::SIG_DFL || previous == libc::SIG_IGN && is_fault || sa_flags & libc::SA_RESETHAND != 0 {
            libc::signal(signal, libc::SIG_DFL);
        }
        match previous {
            // A fault comes again by itself.
            libc::SIG_DFL if !is_fault => _ = libc::raise(signal),
            libc::SIG_DFL | libc::SIG_IGN => {}
            _ if sa_flags & libc::SA_SIGINFO == 0 => {
                std::mem::transmute::<usize, extern "C" fn(c_int)>(previous)(signal)
            }
            _ => std::mem::transmute::<usize, Handler>(previous)(signal, info, context),
        }
    }
}

/// Whether the access can now be made. It allocates nothing, and no code that could fault holds its locks.
fn ask(address: usize) -> bool {
    let [start, end] = WATCHED.each_ref().map(|bound| bound.load(Ordering::Relaxed));
    let has_server = |channel: &&Channel| channel.server.get().is_some_and(Result::is_ok);
    let Some(channel) = CHANNEL.get().filter(has_server).filter(|_| (start..end).contains(&address)) else {
        return false;
    };
    let _turn = channel.turn.lock();
    channel.send(Message::Faulted(address));
    matches!(channel.receive(|it| !matches!(it, Message::Faulted(_))), Some(Message::Resume))
}
