//! The compiler's warm process, which forks a child for each job, and is restarted if it dies.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Context;
use ferricl_proto::agent::v1::{FromCompiler, ToCompiler, from_compiler, to_compiler};
use ferricl_proto::descriptors;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::access::limits::DEFAULT_BUILD_TIME;
use crate::child::{self, Program};

/// How long to wait for an account of a job that has died.
const ACCOUNT_LIMIT: Duration = Duration::from_secs(5);

pub struct Zygote {
    program: Program,
    process: Mutex<Process>,
}

struct Process {
    child: Child,
    _group: child::Group,
    control: std::os::unix::net::UnixStream,
    /// Set when it has ended.
    last_words: watch::Receiver<String>,
    /// Forked ahead of need, because a process with LLVM in it takes milliseconds to fork.
    spare: Option<Job>,
}

/// One of the zygote's children. It is killed when this is dropped.
pub struct Job {
    socket: UnixStream,
    last_words: JoinHandle<String>,
    zygote_words: watch::Receiver<String>,
    time_limit: Duration,
    spent: Duration,
    /// Zero for all that the sandbox allows.
    memory_bytes: u64,
}

impl Zygote {
    pub fn start(program: Program) -> anyhow::Result<Self> {
        let process = Process::start(&program).with_context(|| format!("cannot start {}", program.path.display()))?;
        Ok(Self { program, process: Mutex::new(process) })
    }

    pub async fn job(&self) -> Result<Job, String> {
        let failed = |cause| format!("cannot start the compiler: {cause}");
        let mut process = self.process.lock().await;
        if !matches!(process.child.try_wait(), Ok(None)) {
            *process = Process::start(&self.program).map_err(failed)?;
        }
        let spare = process.spare.take().filter(|spare| !spare.last_words.is_finished());
        let job = spare.map_or_else(|| process.fork(), Ok).map_err(failed)?;
        process.spare = process.fork().ok();
        Ok(job)
    }
}

impl Process {
    fn start(program: &Program) -> io::Result<Self> {
        let child::Started { process, group, control, output } = child::start(program, None)?;
        control.set_nonblocking(true)?;
        let (ended, last_words) = watch::channel(String::new());
        tokio::spawn(async move {
            let words = child::last_words(output).await;
            tracing::warn!(last_words = words, "the compiler has ended, and will be restarted for the next build");
            ended.send_replace(words);
        });
        let mut process = Self { child: process, _group: group, control, last_words, spare: None };
        process.spare = process.fork().ok();
        Ok(process)
    }

    fn fork(&self) -> io::Result<Job> {
        let ((socket, their_socket), (errors, their_errors)) = (child::socket_pair()?, child::socket_pair()?);
        match descriptors::send(&self.control, [their_socket.as_fd(), their_errors.as_fd()]) {
            // The zygote has just died. The job will find that, and give its last words.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            other => other?,
        }
        let last_words = tokio::spawn(child::last_words(errors));
        Ok(Job {
            socket,
            last_words,
            zygote_words: self.last_words.clone(),
            time_limit: DEFAULT_BUILD_TIME,
            spent: Duration::ZERO,
            memory_bytes: 0,
        })
    }
}

impl Job {
    pub fn within(mut self, time: Duration, memory_bytes: u64) -> Self {
        (self.time_limit, self.memory_bytes) = (time, memory_bytes);
        self
    }

    /// Sends a message and waits for the next. An error is a reason for a person to read.
    pub async fn exchange(&mut self, message: to_compiler::Message) -> Result<from_compiler::Message, String> {
        let started = Instant::now();
        let exchange = async {
            child::send(&mut self.socket, &ToCompiler { message: Some(message), memory_bytes: self.memory_bytes })
                .await?;
            child::receive(&mut self.socket).await
        };
        let answer = timeout(self.time_limit.saturating_sub(self.spent), exchange).await;
        self.spent += started.elapsed();
        match answer {
            Ok(Ok(FromCompiler { message: Some(message) })) => Ok(message),
            Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => Err(error.to_string()),
            Ok(_) => {
                let account = timeout(ACCOUNT_LIMIT, self.account()).await.unwrap_or_default();
                if ["out of memory", "memory allocation", "bad_alloc"].iter().any(|words| account.contains(words)) {
                    return Err(format!("the compiler reached its limit of memory: {account}"));
                }
                Err(format!("the compiler crashed, or cannot start: {account}"))
            }
            Err(_) => Err(format!("the compiler ran for its limit of {}", humantime::format_duration(self.time_limit))),
        }
    }

    /// The zygote reports how each child ended, so silence means that the zygote has gone too.
    async fn account(&mut self) -> String {
        match (&mut self.last_words).await {
            Ok(words) if !words.is_empty() => words,
            _ => {
                drop(self.zygote_words.changed().await);
                self.zygote_words.borrow().clone()
            }
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // That closes the socket which the zygote watches.
        self.last_words.abort();
    }
}
