//! A process that does one job of a compiler, and the conversation with it.

use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, InvalidData};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use ferricl_proto::agent::v1::{FromCompiler, ToCompiler, from_compiler, to_compiler};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::access::limits::DEFAULT_BUILD_TIME;
use crate::child::{self, Program};

/// How long to wait for an account of a job that has died.
const ACCOUNT_LIMIT: Duration = Duration::from_secs(5);

/// The process is killed when this is dropped.
pub struct Job {
    socket: UnixStream,
    last_words: JoinHandle<String>,
    /// Set when the zygote that forked it, if one did, has ended.
    zygote_words: Option<watch::Receiver<String>>,
    time_limit: Duration,
    spent: Duration,
    /// Zero for all that the sandbox allows.
    memory_bytes: u64,
    left_unread: bool,
}

impl Job {
    pub fn new(
        socket: UnixStream,
        last_words: JoinHandle<String>,
        zygote_words: Option<watch::Receiver<String>>,
    ) -> Self {
        Self {
            socket,
            last_words,
            zygote_words,
            time_limit: DEFAULT_BUILD_TIME,
            spent: Duration::ZERO,
            memory_bytes: 0,
            left_unread: false,
        }
    }

    /// A vendor's driver has threads and a device, so its process cannot be forked from a warm one.
    pub fn start(program: &Program) -> io::Result<Self> {
        let child::Started { mut process, group, control, output } = child::start(program, None)?;
        let last_words = tokio::spawn(async move {
            let ending = async {
                let status = process.wait().await.ok().filter(|status| status.signal().is_some());
                drop(group);
                status.map(|status| format!("\nthe driver's compiler ended with {status}")).unwrap_or_default()
            };
            let (words, ending) = tokio::join!(child::last_words(output), ending);
            (words + &ending).trim().to_owned()
        });
        Ok(Self::new(child::to_async(control)?, last_words, None))
    }

    pub fn within(mut self, time: Duration, memory_bytes: u64) -> Self {
        (self.time_limit, self.memory_bytes) = (time, memory_bytes);
        self
    }

    /// Whether it ended before it had read what it was sent.
    pub fn left_unread(&self) -> bool {
        self.left_unread
    }

    /// Sends a message, if there is one, and waits for the next. An error is a reason for a person to read.
    pub async fn exchange(&mut self, message: Option<to_compiler::Message>) -> Result<from_compiler::Message, String> {
        let started = Instant::now();
        let exchange = async {
            if message.is_some() {
                child::send(&mut self.socket, &ToCompiler { message, memory_bytes: self.memory_bytes }).await?;
            }
            child::receive(&mut self.socket).await
        };
        let answer = timeout(self.time_limit.saturating_sub(self.spent), exchange).await;
        self.spent += started.elapsed();
        match answer {
            Ok(Ok(FromCompiler { message: Some(message) })) => Ok(message),
            Ok(Err(error)) if error.kind() == InvalidData => Err(error.to_string()),
            Ok(ended) => {
                self.left_unread = ended.is_err_and(|error| matches!(error.kind(), BrokenPipe | ConnectionReset));
                let account = timeout(ACCOUNT_LIMIT, self.account()).await.unwrap_or_default();
                if ["out of memory", "memory allocation", "bad_alloc"].iter().any(|words| account.contains(words)) {
                    return Err(format!("the compiler reached its limit of memory: {account}"));
                }
                Err(format!("the compiler crashed, or cannot start: {account}"))
            }
            Err(_) => Err(format!("the compiler ran for its limit of {}", humantime::format_duration(self.time_limit))),
        }
    }

    /// A zygote reports how each child ended, so silence means that the zygote has gone too.
    async fn account(&mut self) -> String {
        match ((&mut self.last_words).await.unwrap_or_default(), &mut self.zygote_words) {
            (words, Some(zygote_words)) if words.is_empty() => {
                drop(zygote_words.changed().await);
                zygote_words.borrow().clone()
            }
            (words, _) => words,
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // That drops the process, or closes the socket which its zygote watches.
        self.last_words.abort();
    }
}
