//! Passes on to a command the signals that are sent to `ferricl run`.

use std::{fs, io, thread};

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
        let ignored = ignored_signals().unwrap_or(0);
        SignalsInfo::new(FORWARDED.map(Signal::as_raw).iter().filter(|&signal| ignored & 1 << (signal - 1) == 0))
            .map(Self)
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

fn ignored_signals() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?.trim(), 16).ok()
}
