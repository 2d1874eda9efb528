//! The processes that do a compiler's jobs. ferricl's own compiler is a zygote: a warm process that forks them.

use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, InvalidData};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use bytes::Bytes;
use ferricl_ipc::descriptors;
use ferricl_proto::agent::v1::{FromCompiler, ToCompiler, from_compiler, to_compiler};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use uuid::Uuid;

use super::meter::Meter;
use super::strangers::History;
use crate::host::child::{self, Child, Program};
use crate::host::process::Resident;

pub type Task = to_compiler::Message;
pub type Reply = from_compiler::Message;

/// How long to wait for the output of a process that has died.
const OUTPUT_LIMIT: Duration = Duration::from_secs(5);

/// The process is killed when this is dropped.
pub struct Process {
    socket: UnixStream,
    output_tail: JoinHandle<String>,
    /// Set when the zygote that forked it, if one did, has ended.
    zygote_output: Option<watch::Receiver<String>>,
    /// `None` until a forked process has sent its id.
    pid: Option<u32>,
    /// Its private memory before its first job.
    first_bytes: Option<u64>,
    /// It ended before it had read what it was sent.
    pub left_unread: bool,
    pub history: History,
    /// See `ToCompiler.nonce`. Each of a stranger's jobs has a new one.
    nonce: Bytes,
}

impl Process {
    /// Asks the zygote on `control` to fork a process.
    pub fn fork(control: &UnixStream, zygote_output: watch::Receiver<String>) -> io::Result<Self> {
        let ((socket, their_socket), (errors, their_errors)) = (child::socket_pair()?, child::socket_pair()?);
        match descriptors::send(control, [their_socket.as_fd(), their_errors.as_fd()]) {
            // The zygote has just died. Its first job will find that, and report its output.
            Err(error) if error.kind() == BrokenPipe => {}
            other => other?,
        }
        let output_tail = tokio::spawn(child::output_tail(errors));
        Ok(Self::new(socket, output_tail, Some(zygote_output), None))
    }

    pub fn start(program: &Program) -> io::Result<Self> {
        let Child { mut process, group, control, output_tail } = program.start()?;
        let pid = process.id();
        let output_tail = tokio::spawn(async move {
            let status = process.wait().await.ok().filter(|status| status.signal().is_some());
            drop(group);
            let ending =
                status.map(|status| format!("\nthe driver's compiler ended with {status}")).unwrap_or_default();
            (output_tail.await.unwrap_or_default() + &ending).trim().to_owned()
        });
        Ok(Self::new(control, output_tail, None, pid))
    }

    fn new(
        socket: UnixStream,
        output_tail: JoinHandle<String>,
        zygote_output: Option<watch::Receiver<String>>,
        pid: Option<u32>,
    ) -> Self {
        let (first_bytes, left_unread, history, nonce) = Default::default();
        Self { socket, output_tail, zygote_output, pid, first_bytes, left_unread, history, nonce }
    }

    /// Gives the process a job, and waits for the first answer. An error is a reason for a person to read.
    pub async fn begin(&mut self, task: Task, meter: &mut Meter<'_>) -> Result<Reply, String> {
        let mut sent = [0; 4];
        if self.pid.is_none() && meter.limit(self.socket.read_exact(&mut sent)).await?.is_err() {
            self.left_unread = true;
            return Err(self.why_it_ended().await);
        }
        let pid = *self.pid.get_or_insert(u32::from_ne_bytes(sent));
        meter.follow(pid, *self.first_bytes.get_or_insert_with(|| Resident::of(pid).private));
        if meter.owner.stranger.is_some() {
            self.nonce = Uuid::new_v4().as_bytes().to_vec().into();
        }
        self.exchange(Some(task), meter).await
    }

    /// Whether the code that came with `binary` may be cached for it. Nobody else's binary has this job's nonce.
    pub fn may_supply_code_of(&self, binary: &[u8]) -> bool {
        self.nonce.is_empty() || binary.windows(self.nonce.len()).rev().any(|part| part == self.nonce)
    }

    pub fn is_forked(&self) -> bool {
        self.zygote_output.is_some()
    }

    /// The memory that its jobs have left it with.
    pub fn retained_bytes(&self) -> Option<u64> {
        Some(Resident::of(self.pid?).private.saturating_sub(self.first_bytes?))
    }

    /// Sends a message, if there is one, and waits for the next.
    pub async fn exchange(&mut self, message: Option<Task>, meter: &mut Meter<'_>) -> Result<Reply, String> {
        let memory_bytes = meter.owner.memory_bytes;
        let exchange = async {
            if message.is_some() {
                child::send(&mut self.socket, &ToCompiler { message, memory_bytes, nonce: self.nonce.clone() }).await?;
            }
            child::receive(&mut self.socket).await
        };
        match meter.limit(exchange).await? {
            Ok(FromCompiler { message: Some(message) }) => Ok(message),
            Err(error) if error.kind() == InvalidData => Err(error.to_string()),
            ended => {
                self.left_unread = ended.is_err_and(|error| matches!(error.kind(), BrokenPipe | ConnectionReset));
                Err(self.why_it_ended().await)
            }
        }
    }

    async fn why_it_ended(&mut self) -> String {
        let output = timeout(OUTPUT_LIMIT, self.output()).await.unwrap_or_default();
        if ["out of memory", "memory allocation", "bad_alloc"].iter().any(|text| output.contains(text)) {
            return format!("the compiler reached its limit of memory: {output}");
        }
        format!("the compiler crashed, or cannot start: {output}")
    }

    /// A zygote reports how each child ended, so silence means that the zygote has gone too.
    async fn output(&mut self) -> String {
        let text = (&mut self.output_tail).await.unwrap_or_default();
        let Some(zygote_output) = self.zygote_output.as_mut().filter(|_| text.is_empty()) else { return text };
        drop(zygote_output.changed().await);
        zygote_output.borrow().clone()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // That drops the process, or closes the socket which its zygote watches.
        self.output_tail.abort();
    }
}

pub struct Zygote {
    child: Child,
    /// Set when it has ended.
    output: watch::Receiver<String>,
}

impl Zygote {
    pub fn start(program: &Program) -> io::Result<Self> {
        let (mut child, (ended, output)) = (program.start()?, watch::channel(String::new()));
        let tail = child.output_tail;
        child.output_tail = tokio::spawn(async move {
            let output = tail.await.unwrap_or_default();
            tracing::warn!(output, "the compiler has ended, and will be restarted for the next build");
            ended.send_replace(output)
        });
        Ok(Self { child, output })
    }
}

/// Starts the processes that do a compiler's jobs. It keeps one spare, because even a fork takes milliseconds.
pub struct ProcessSource {
    program: Program,
    /// With none, each process starts afresh. A vendor's driver has threads and a device, so it cannot be forked.
    zygote: Option<Zygote>,
    spare: Option<Process>,
}

impl ProcessSource {
    pub fn new(program: Program, zygote: Option<Zygote>) -> Self {
        let mut source = Self { program, zygote, spare: None };
        source.spare = source.start().ok();
        source
    }

    /// It restarts a zygote that has died.
    pub fn take(&mut self) -> io::Result<Process> {
        if self.zygote.as_mut().is_some_and(|zygote| !zygote.child.is_running()) {
            (self.zygote, self.spare) = (Some(Zygote::start(&self.program)?), None);
        }
        let process = self.spare.take().map_or_else(|| self.start(), Ok);
        self.spare = self.start().ok();
        process
    }

    fn start(&self) -> io::Result<Process> {
        match &self.zygote {
            Some(Zygote { child, output }) => Process::fork(&child.control, output.clone()),
            None => Process::start(&self.program),
        }
    }
}
