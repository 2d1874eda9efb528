//! Starts the daemon's sandboxed processes, and talks to them. Nothing that they say is trusted.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::Stdio;
use std::{fs, io};

use bytes::BytesMut;
use ferricl_ipc::frame;
use ferricl_net::address::{DEVICE_VARIABLE, POOL_VARIABLE, SERVERS_VARIABLE};
use ferricl_net::connect::{DEADLINE_VARIABLE, QUEUE_VARIABLE};
use ferricl_proto::agent::{MEMORY_VARIABLE, is_inherited};
use prost::Message;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

/// How much of the end of a child's standard error is kept, to explain its death.
const LAST_WORDS_BYTES: usize = 2048;

/// Variables that are not for children: some hold tokens, and the rest would needlessly divide the cache.
const WITHHELD: &[&str] = &[
    DEADLINE_VARIABLE,
    SERVERS_VARIABLE,
    DEVICE_VARIABLE,
    POOL_VARIABLE,
    QUEUE_VARIABLE,
    MEMORY_VARIABLE,
    "FERRICL_ADMIN",
    "FERRICL_AGENTS",
    "FERRICL_CONFIG",
    "FERRICL_LISTEN",
    "FERRICL_LOG",
    "FERRICL_RUNTIME_DIR",
    "FERRICL_STATE_DIR",
    "FERRICL_TRACE",
];

#[derive(Clone, Debug)]
pub struct Program {
    pub path: PathBuf,
    pub argument: Option<&'static str>,
    /// Its whole environment.
    pub variables: BTreeMap<String, OsString>,
}

impl Program {
    pub fn new(path: PathBuf) -> Self {
        Self { path, argument: None, variables: environment().filter(|(name, _)| is_inherited(name)).collect() }
    }
}

/// A child's process group, which is killed when this is dropped: a vendor's driver may start programs.
pub struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

pub struct Started {
    /// It is killed when dropped.
    pub process: Child,
    pub group: Group,
    pub control: std::os::unix::net::UnixStream,
    /// Its standard output and standard error.
    pub output: UnixStream,
}

pub fn start(program: &Program, memory_limit: Option<u64>) -> io::Result<Started> {
    let (control, their_control) = std::os::unix::net::UnixStream::pair()?;
    let (output, their_output) = socket_pair()?;
    let process = Command::new(&program.path)
        .env_clear()
        .args(program.argument)
        .envs(&program.variables)
        .envs(memory_limit.map(|bytes| (MEMORY_VARIABLE, bytes.to_string())))
        .stdin(Stdio::from(OwnedFd::from(their_control)))
        .stdout(their_output.try_clone()?)
        .stderr(their_output)
        // Ctrl-C in a terminal is for the daemon, or for the command that it runs.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()?;
    let group = Group(process.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    Ok(Started { process, group, control, output })
}

/// False from the moment that it is killed. It cannot be waited for until all its threads have gone, which is later.
pub fn is_running(process: &mut Child) -> bool {
    let status = process.id().and_then(|id| fs::read_to_string(format!("/proc/{id}/status")).ok()).unwrap_or_default();
    let pending = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok());
    let is_killed = pending.is_some_and(|signals| signals >> (Signal::KILL.as_raw() - 1) & 1 == 1);
    !is_killed && matches!(process.try_wait(), Ok(None))
}

/// The daemon's variables, less those that no child may see.
pub fn environment() -> impl Iterator<Item = (String, OsString)> {
    let named = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    named.filter(|(name, _)| !WITHHELD.contains(&name.as_str()))
}

/// The daemon's end of a new socket, and a blocking end for a child.
pub fn socket_pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    Ok((to_async(ours)?, theirs.into()))
}

pub fn to_async(socket: std::os::unix::net::UnixStream) -> io::Result<UnixStream> {
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

pub async fn send(socket: &mut UnixStream, message: &impl Message) -> io::Result<()> {
    socket.write_all(&frame::encode(message)?).await
}

pub async fn receive<M: Message + Default>(socket: &mut UnixStream) -> io::Result<M> {
    let mut header = [0; frame::HEADER_BYTES];
    socket.read_exact(&mut header).await?;
    let mut bytes = BytesMut::zeroed(frame::length(header)?);
    socket.read_exact(&mut bytes).await?;
    Ok(M::decode(bytes.freeze())?)
}

/// Reads a child's output to its end, into the debug log, and gives the last of it.
pub async fn last_words(mut output: impl AsyncRead + Unpin) -> String {
    let (mut kept, mut piece) = (Vec::new(), vec![0; 16 << 10]);
    while let Ok(count @ 1..) = output.read(&mut piece).await {
        for line in String::from_utf8_lossy(&piece[..count]).lines() {
            tracing::debug!(line, "a child wrote");
        }
        kept.extend(&piece[..count]);
        kept.drain(..kept.len().saturating_sub(LAST_WORDS_BYTES));
    }
    String::from_utf8_lossy(&kept).trim().to_owned()
}
