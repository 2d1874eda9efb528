//! A process that does one job of a compiler, and the conversation with it.

use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, InvalidData};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use ferricl_proto::agent::v1::{FromCompiler, ToCompiler, from_compiler, to_compiler};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::meter::Meter;
use crate::child::{self, Program};

/// How long to wait for an account of a job that has died.
const ACCOUNT_LIMIT: Duration = Duration::from_secs(5);

/// The process is killed when this is dropped.
pub struct Job {
    socket: UnixStream,
    last_words: JoinHandle<String>,
    /// Set when the zygote that forked it, if one did, has ended.
    zygote_words: Option<watch::Receiver<String>>,
    /// A forked job sends it first.
    pid: Option<u32>,
    left_unread: bool,
}

impl Job {
    pub fn new(
        socket: UnixStream,
        last_words: JoinHandle<String>,
        zygote_words: Option<watch::Receiver<String>>,
    ) -> Self {
        Self { socket, last_words, zygote_words, pid: None, left_unread: false }
    }

    /// A vendor's driver has threads and a device, so its process cannot be forked from a warm one.
    pub fn start(program: &Program) -> io::Result<Self> {
        let child::Started { mut process, group, control, output } = child::start(program, None)?;
        let pid = process.id();
        let last_words = tokio::spawn(async move {
            let ending = async {
                let status = process.wait().await.ok().filter(|status| status.signal().is_some());
                drop(group);
                status.map(|status| format!("\nthe driver's compiler ended with {status}")).unwrap_or_default()
            };
            let (words, ending) = tokio::join!(child::last_words(output), ending);
            (words + &ending).trim().to_owned()
        });
        Ok(Self { socket: child::to_async(control)?, last_words, zygote_words: None, pid, left_unread: false })
    }

    /// Whether it ended before it had read what it was sent.
    pub fn left_unread(&self) -> bool {
        self.left_unread
    }

    /// Gives the process its job, and waits for the first answer. An error is a reason for a person to read.
    pub async fn begin(
        &mut self,
        task: to_compiler::Message,
        meter: &mut Meter<'_>,
    ) -> Result<from_compiler::Message, String> {
        let mut sent = [0; 4];
        if self.pid.is_none() && meter.limit(self.socket.read_exact(&mut sent)).await?.is_err() {
            self.left_unread = true;
            return Err(self.why_it_ended().await);
        }
        meter.follow(self.pid.unwrap_or(u32::from_ne_bytes(sent)));
        self.exchange(Some(task), meter).await
    }

    /// Sends a message, if there is one, and waits for the next.
    pub async fn exchange(
        &mut self,
        message: Option<to_compiler::Message>,
        meter: &mut Meter<'_>,
    ) -> Result<from_compiler::Message, String> {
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
        let account = timeout(ACCOUNT_LIMIT, self.account()).await.unwrap_or_default();
        if ["out of memory", "memory allocation", "bad_alloc"].iter().any(|words| account.contains(words)) {
            return format!("the compiler reached its limit of memory: {account}");
        }
        format!("the compiler crashed, or cannot start: {account}")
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
