//! The compiler's warm process, which forks a child for each job, and is restarted if it dies.

use std::io;
use std::os::fd::AsFd;

use anyhow::Context;
use ferricl_ipc::descriptors;
use tokio::process::Child;
use tokio::sync::{Mutex, watch};

use super::job::Job;
use crate::child::{self, Program};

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

impl Zygote {
    pub fn start(program: Program) -> anyhow::Result<Self> {
        let process = Process::start(&program).with_context(|| format!("cannot start {}", program.path.display()))?;
        Ok(Self { program, process: Mutex::new(process) })
    }

    pub async fn job(&self) -> Result<Job, String> {
        let failed = |cause| format!("cannot start the compiler: {cause}");
        let mut process = self.process.lock().await;
        if !child::is_running(&mut process.child) {
            *process = Process::start(&self.program).map_err(failed)?;
        }
        let job = process.spare.take().map_or_else(|| process.fork(), Ok).map_err(failed)?;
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
        Ok(Job::new(socket, last_words, Some(self.last_words.clone())))
    }
}
