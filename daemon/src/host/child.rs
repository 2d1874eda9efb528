//! Starts the daemon's sandboxed processes, and talks to them. Nothing that they say is trusted.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ferricl_ipc::frame;
use ferricl_net::address::{DEVICE_VARIABLE, POOL_VARIABLE, SERVERS_VARIABLE};
use ferricl_net::connect::{DEADLINE_VARIABLE, QUEUE_VARIABLE};
use ferricl_proto::agent::{MEMORY_VARIABLE, is_inherited};
use prost::Message;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::task::JoinHandle;

use super::process::has_signal;

/// How long a child that has stopped talking has to exit by itself.
const EXIT_LIMIT: Duration = Duration::from_secs(5);

/// How much of the end of a child's standard error is kept, to explain its death.
const TAIL_BYTES: usize = 2048;

/// The variables of clients and of the daemon itself are not for children. Some hold tokens, and the rest would change
/// the cache's keys for nothing.
const CLIENTS_VARIABLES: [&str; 6] =
    [DEADLINE_VARIABLE, SERVERS_VARIABLE, DEVICE_VARIABLE, POOL_VARIABLE, QUEUE_VARIABLE, MEMORY_VARIABLE];
const OWN_SUFFIXES: [&str; 8] = ["ADMIN", "AGENTS", "CONFIG", "LISTEN", "LOG", "RUNTIME_DIR", "STATE_DIR", "TRACE"];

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

    pub fn with_variables(mut self, variables: &BTreeMap<String, Bytes>) -> Self {
        self.variables.extend(variables.iter().map(|(name, value)| (name.clone(), OsStr::from_bytes(value).into())));
        self
    }

    pub fn start(&self) -> io::Result<Child> {
        let ((control, their_control), (output, their_output)) = (socket_pair()?, socket_pair()?);
        let process = tokio::process::Command::new(&self.path)
            .env_clear()
            .args(self.argument)
            .envs(&self.variables)
            .stdin(their_control)
            .stdout(their_output.try_clone()?)
            .stderr(their_output)
            // Ctrl-C in a terminal is for the daemon, or for the command that it runs.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let group = Group(process.id().and_then(|id| Pid::from_raw(id.cast_signed())));
        Ok(Child { process, group, control, output_tail: tokio::spawn(output_tail(output)) })
    }
}

/// It is killed when dropped.
pub struct Child {
    pub process: tokio::process::Child,
    pub group: Group,
    /// Its standard input.
    pub control: UnixStream,
    /// The end of its standard output and standard error, once those have closed.
    pub output_tail: JoinHandle<String>,
}

/// A child's process group, which is killed when this is dropped, because a vendor's driver may start programs.
pub struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

impl Child {
    /// False from the moment that it is killed. `try_wait` alone would say so only once all its threads have gone.
    pub fn is_running(&mut self) -> bool {
        let is_killed = self.process.id().is_some_and(|pid| has_signal(pid, "ShdPnd:", Signal::KILL));
        !is_killed && matches!(self.process.try_wait(), Ok(None))
    }

    /// Waits for a worker to exit. Returns whether it succeeded, and a sentence on how it ended.
    pub async fn end(mut self) -> (bool, String) {
        let Ok(Ok(status)) = tokio::time::timeout(EXIT_LIMIT, self.process.wait()).await else {
            drop(self.process.kill().await);
            return (false, "the worker stopped answering, and was killed".into());
        };
        // Any program that it has started would keep its output open.
        drop(self.group);
        let output = self.output_tail.await.unwrap_or_default();
        let separator = if output.is_empty() { "" } else { ": " };
        (status.success(), format!("the worker ended with {status}{separator}{output}"))
    }
}

/// The daemon's variables, less those that no child may see.
pub fn environment() -> impl Iterator<Item = (String, OsString)> {
    let named = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let is_own = |name: &str| name.strip_prefix("FERRICL_").is_some_and(|suffix| OWN_SUFFIXES.contains(&suffix));
    named.filter(move |(name, _)| !CLIENTS_VARIABLES.contains(&name.as_str()) && !is_own(name))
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

/// Reads a child's output to its end, into the debug log, and returns the last of it.
pub async fn output_tail(mut output: UnixStream) -> String {
    let (mut kept, mut piece) = (Vec::new(), vec![0; 16 << 10]);
    while let Ok(count @ 1..) = output.read(&mut piece).await {
        for line in String::from_utf8_lossy(&piece[..count]).lines() {
            tracing::debug!(line, "a child wrote");
        }
        kept.extend(&piece[..count]);
        kept.drain(..kept.len().saturating_sub(TAIL_BYTES));
    }
    String::from_utf8_lossy(&kept).trim().to_owned()
}
