//! The processes that do a compiler's jobs, one each. ferricl's own compiler is a zygote: a warm process that forks for
//! each job.

use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, InvalidData};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use ferricl_ipc::descriptors;
use ferricl_proto::agent::v1::{FromCompiler, ToCompiler, from_compiler, to_compiler};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::meter::Meter;
use crate::host::child::{self, Child, Program};

pub type Task = to_compiler::Message;
pub type Reply = from_compiler::Message;

/// How long to wait for the output of a job that has died.
const OUTPUT_LIMIT: Duration = Duration::from_secs(5);

/// The process is killed when this is dropped.
pub struct Job {
    socket: UnixStream,
    output_tail: JoinHandle<String>,
    /// Set when the zygote that forked it, if one did, has ended.
    zygote_output: Option<watch::Receiver<String>>,
    /// `None` for a forked job, which sends its process id first.
    pid: Option<u32>,
    /// It ended before it had read what it was sent.
    pub left_unread: bool,
}

impl Job {
    /// Asks the zygote on `control` to fork a process.
    pub fn fork(control: &UnixStream, zygote_output: watch::Receiver<String>) -> io::Result<Self> {
        let ((socket, their_socket), (errors, their_errors)) = (child::socket_pair()?, child::socket_pair()?);
        match descriptors::send(control, [their_socket.as_fd(), their_errors.as_fd()]) {
            // The zygote has just died. The job will find that, and report its output.
            Err(error) if error.kind() == BrokenPipe => {}
            other => other?,
        }
        let output_tail = tokio::spawn(child::output_tail(errors));
        Ok(Self { socket, output_tail, zygote_output: Some(zygote_output), pid: None, left_unread: false })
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
        Ok(Self { socket: control, output_tail, zygote_output: None, pid, left_unread: false })
    }

    /// Gives the process its job, and waits for the first answer. An error is a reason for a person to read.
    pub async fn begin(&mut self, task: Task, meter: &mut Meter<'_>) -> Result<Reply, String> {
        let mut sent = [0; 4];
        if self.pid.is_none() && meter.limit(self.socket.read_exact(&mut sent)).await?.is_err() {
            self.left_unread = true;
            return Err(self.why_it_ended().await);
        }
        meter.follow(self.pid.unwrap_or(u32::from_ne_bytes(sent)));
        self.exchange(Some(task), meter).await
    }

    /// Sends a message, if there is one, and waits for the next.
    pub async fn exchange(&mut self, message: Option<Task>, meter: &mut Meter<'_>) -> Result<Reply, String> {
        let memory_bytes = meter.user.limits().build_memory_bytes;
        let exchange = async {
            if message.is_some() {
                child::send(&mut self.socket, &ToCompiler { message, memory_bytes }).await?;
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

impl Drop for Job {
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
pub struct JobSource {
    program: Program,
    /// With none, each job is a new process. A vendor's driver has threads and a device, so it cannot be forked.
    zygote: Option<Zygote>,
    spare: Option<Job>,
}

impl JobSource {
    pub fn new(program: Program, zygote: Option<Zygote>) -> Self {
        let mut source = Self { program, zygote, spare: None };
        source.spare = source.start().ok();
        source
    }

    /// It restarts a zygote that has died.
    pub fn take(&mut self) -> io::Result<Job> {
        if self.zygote.as_mut().is_some_and(|zygote| !zygote.child.is_running()) {
            (self.zygote, self.spare) = (Some(Zygote::start(&self.program)?), None);
        }
        let job = self.spare.take().map_or_else(|| self.start(), Ok);
        self.spare = self.start().ok();
        job
    }

    fn start(&self) -> io::Result<Job> {
        match &self.zygote {
            Some(Zygote { child, output }) => Job::fork(&child.control, output.clone()),
            None => Job::start(&self.program),
        }
    }
}
