//! The worker's ends of its cores: a link to each one's monitor, and a socket to the launcher for its power.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use ferricl_ipc::descriptors;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, read, retry_on_intr, write};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, socketpair};

use crate::launcher::{START, STOP};
use crate::message::REPLY_BYTES;

const REASON_BYTES: usize = 2048;

pub enum Event {
    /// The core's link is up, and its monitor waits to be spoken to.
    Started,
    Message(Vec<u8>),
    /// With the reason, if the core could not be started or stopped.
    Stopped(Option<String>),
}

#[derive(Default)]
pub struct Links(Vec<Core>);

struct Core {
    power: OwnedFd,
    state: State,
}

enum State {
    Off,
    Starting,
    Up(OwnedFd),
    Stopping,
}

impl Links {
    /// Runs a launcher, with a core for each of `files`.
    pub fn launch(mut launcher: Command, files: &[BorrowedFd<'_>]) -> io::Result<Self> {
        let (to_launcher, from_worker) = UnixStream::pair()?;
        launcher.stdin(OwnedFd::from(from_worker)).spawn()?;
        let core = |&file: &BorrowedFd<'_>| {
            let (power, far_end) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
            descriptors::send(&to_launcher, [far_end.as_fd(), file])?;
            Ok(Core { power, state: State::Off })
        };
        files.iter().map(core).collect::<io::Result<_>>().map(Self)
    }

    pub fn is_up(&self, core: usize) -> bool {
        matches!(self.0[core].state, State::Up(_))
    }

    pub fn is_stopping(&self, core: usize) -> bool {
        matches!(self.0[core].state, State::Stopping)
    }

    /// For a core that is off. [`Event::Started`] or [`Event::Stopped`] follows.
    pub fn start(&mut self, core: usize) -> io::Result<()> {
        self.0[core].state = State::Starting;
        Ok(write(&self.0[core].power, &[START]).map(drop)?)
    }

    /// For a core that is not off. [`Event::Stopped`] follows, and nothing before it.
    pub fn stop(&mut self, core: usize) -> io::Result<()> {
        // The link is closed first, because Linux is about to remove its device.
        match std::mem::replace(&mut self.0[core].state, State::Stopping) {
            State::Stopping => return Ok(()),
            old => drop(old),
        }
        Ok(write(&self.0[core].power, &[STOP]).map(drop)?)
    }

    /// A core that takes no more messages is stopped.
    pub fn send(&mut self, core: usize, message: &[u8]) -> io::Result<()> {
        match &self.0[core].state {
            State::Up(link) if retry_on_intr(|| write(link, message)).is_err() => self.stop(core),
            _ => Ok(()),
        }
    }

    /// Waits until there are events, `also` is readable, or the timeout passes. A core that is lost is stopped.
    pub fn receive(
        &mut self,
        also: Option<BorrowedFd<'_>>,
        timeout: Option<Duration>,
    ) -> io::Result<Vec<(usize, Event)>> {
        let channels = self.0.iter().enumerate().filter_map(|(number, core)| match &core.state {
            State::Off => None,
            State::Up(link) => Some((number, link.as_fd())),
            State::Starting | State::Stopping => Some((number, core.power.as_fd())),
        });
        let (numbers, channels): (Vec<_>, Vec<_>) = channels.unzip();
        let mut watched: Vec<_> =
            channels.into_iter().chain(also).map(|channel| PollFd::from_borrowed_fd(channel, PollFlags::IN)).collect();
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        retry_on_intr(|| poll(&mut watched, timeout.as_ref()))?;
        let ready = numbers.into_iter().zip(watched).filter(|(_, channel)| !channel.revents().is_empty());
        let ready: Vec<_> = ready.map(|(number, _)| number).collect();
        let events = ready.into_iter().map(|core| Ok(self.read(core)?.map(|event| (core, event))));
        events.filter_map(Result::transpose).collect()
    }

    fn read(&mut self, number: usize) -> io::Result<Option<Event>> {
        let core = &mut self.0[number];
        if let State::Up(link) = &core.state {
            let mut bytes = [0; REPLY_BYTES];
            return match read(link, &mut bytes) {
                Ok(count @ 1..) => Ok(Some(Event::Message(bytes[..count].to_vec()))),
                Err(Errno::AGAIN | Errno::INTR) => Ok(None),
                _ => self.stop(number).map(|()| None),
            };
        }
        let mut bytes = [0; REASON_BYTES];
        let (count, mut files) = descriptors::receive_with(&core.power, &mut bytes, RecvFlags::DONTWAIT)?;
        match (files.pop(), &core.state) {
            _ if count == 0 => Err(io::Error::other("the launcher of the cores has gone")),
            (Some(link), State::Starting) => {
                core.state = State::Up(link);
                Ok(Some(Event::Started))
            }
            (Some(_), _) => Ok(None),
            (None, _) => {
                core.state = State::Off;
                Ok(Some(Event::Stopped((count > 1).then(|| String::from_utf8_lossy(&bytes[1..count]).into_owned()))))
            }
        }
    }
}
