//! The socket on which one side of a ring sleeps until the other wakes it. It also carries files, and it closes when the
//! peer exits.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::descriptors;

pub(super) struct Doorbell {
    pub socket: UnixStream,
    /// The files that have arrived. `None` if this side accepts none.
    pub files: Option<RefCell<VecDeque<OwnedFd>>>,
}

impl Doorbell {
    pub fn ring(&self) {
        // Errors do not matter: a full socket wakes the peer anyway, and `receive` notices a peer that has exited.
        let _ = send(&self.socket, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    /// Consumes pending wake-ups. Returns false if the peer has exited.
    pub fn receive(&self, blocking: bool) -> io::Result<bool> {
        let (mut bytes, flags) = ([0; 64], if blocking { RecvFlags::empty() } else { RecvFlags::DONTWAIT });
        let count = match &self.files {
            None => retry_on_intr(|| recv(&self.socket, &mut bytes, flags)).map(|(count, _)| count),
            Some(files) => descriptors::receive_with(&self.socket, &mut bytes, flags).map(|(count, sent)| {
                files.borrow_mut().extend(sent);
                count
            }),
        };
        if count == Err(Errno::CONNRESET) { Ok(false) } else { Ok(count? > 0) }
    }
}
