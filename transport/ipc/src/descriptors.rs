//! Hands open files to the process at the other end of a Unix socket.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::cmsg_space;
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};

/// Sends a byte that carries a pair of files.
pub fn send(socket: impl AsFd, files: [BorrowedFd<'_>; 2]) -> io::Result<()> {
    send_with(socket, &files, SendFlags::empty())
}

/// `None` once the peer has closed the socket.
pub fn receive(socket: impl AsFd) -> io::Result<Option<[OwnedFd; 2]>> {
    match receive_with(socket, &mut [0], RecvFlags::empty())? {
        (0, _) => Ok(None),
        (_, files) => files.try_into().map(Some).map_err(|_| io::Error::other("expected two descriptors")),
    }
}

/// Sends a byte that carries one or two files.
pub fn send_with(socket: impl AsFd, files: &[BorrowedFd<'_>], flags: SendFlags) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(files));
    retry_on_intr(|| sendmsg(&socket, &[IoSlice::new(&[0])], &mut control, flags | SendFlags::NOSIGNAL))?;
    Ok(())
}

/// How many bytes came, and the files that they carried.
pub fn receive_with(
    socket: impl AsFd,
    bytes: &mut [u8],
    flags: RecvFlags,
) -> rustix::io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = flags | RecvFlags::CMSG_CLOEXEC;
    let received = retry_on_intr(|| recvmsg(&socket, &mut [IoSliceMut::new(bytes)], &mut control, flags))?;
    let files = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(files)) => files.collect(),
        _ => Vec::new(),
    };
    Ok((received.bytes, files))
}
