//! Starts and stops cores for a worker, whose sandbox can neither open a file nor start a process.
//!
//! The launcher is a process with a thread and a socket for each core. It reads nothing but [`START`] and [`STOP`]. It
//! answers with the core's link once that is up, and with [`STOPPED`] and any reason once the core is down. When the
//! worker has gone, it stops every core.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use ferricl_ipc::descriptors;
use rustix::io::{read, retry_on_intr, write};
use rustix::net::SendFlags;

pub const START: u8 = b'S';
pub const STOP: u8 = b'K';
pub const STOPPED: u8 = b'D';

/// How long a worker waits for a core's link. It is more than the waits of [`Power::start`] add up to.
pub const POWER_LIMIT: Duration = Duration::from_secs(90);

/// The power switch of one core, emulated or on a board. Each error is a reason, with its remedy.
pub trait Power: Send {
    /// Returns the link to the core's monitor, on which each read or write is one message. The link fails or ends if
    /// the core is lost.
    fn start(&mut self) -> Result<OwnedFd, String>;

    fn stop(&mut self) -> Result<(), String>;
}

/// The launcher's `main`. `core` is given each core's number, and the file that the worker sent along for it.
pub fn serve<P: Power>(core: impl Fn(usize, OwnedFd) -> P) -> io::Result<()> {
    std::thread::scope(|threads| {
        for number in 0.. {
            let Some([requests, file]) = descriptors::receive(io::stdin())? else { break };
            let mut power = core(number, file);
            threads.spawn(move || {
                // All stop at once, because some chips stop a core only after its neighbour.
                drop(power.stop());
                drop(obey(&requests, &mut power));
                power.stop()
            });
        }
        Ok(())
    })
}

fn obey(requests: &OwnedFd, power: &mut impl Power) -> io::Result<()> {
    let (mut request, mut is_on) = ([0], false);
    while retry_on_intr(|| read(requests, &mut request))? > 0 {
        let reason = match (request, is_on) {
            ([START], false) => match power.start() {
                Ok(link) => {
                    descriptors::send_with(requests, &[link.as_fd()], SendFlags::empty())?;
                    is_on = true;
                    continue;
                }
                Err(reason) => {
                    drop(power.stop());
                    reason
                }
            },
            ([STOP], true) => power.stop().err().unwrap_or_default(),
            _ => continue,
        };
        is_on = false;
        write(requests, &[&[STOPPED], reason.as_bytes()].concat())?;
    }
    Ok(())
}
