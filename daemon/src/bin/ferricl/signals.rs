//! Passes on to a command the signals that are sent to `ferricl run`.

use std::{io, thread};

use ferricl_daemon::host::process::has_signal;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::iterator::{Handle, SignalsInfo};
use tokio::process::Child;

const FORWARDED: [Signal; 7] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2, Signal::ALARM];

/// Holds signals until there is a command to give them to.
pub struct Forwarder(SignalsInfo<WithOrigin>);

/// Signals are forwarded until this is dropped.
pub struct Forwarding(Handle);

impl Forwarder {
    pub fn catch() -> io::Result<Self> {
        // A signal that is ignored, as under `nohup`, is left so that the command inherits that.
        let caught = FORWARDED.into_iter().filter(|&signal| !has_signal(std::process::id(), "SigIgn:", signal));
        SignalsInfo::new(caught.map(Signal::as_raw)).map(Self)
    }

    pub fn forward_to(mut self, child: &Child) -> Forwarding {
        let handle = self.0.handle();
        let child = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        thread::spawn(move || {
            for origin in &mut self.0 {
                let Some((child, signal)) = child.zip(Signal::from_named_raw(origin.signal)) else { continue };
                // The terminal sends these to the command too, which must not get them twice.
                let from_keyboard = origin.process.is_none() && [Signal::INT, Signal::QUIT].contains(&signal);
                if !from_keyboard {
                    let _ = kill_process(child, signal);
                }
            }
        });
        Forwarding(handle)
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        self.0.close();
    }
}
