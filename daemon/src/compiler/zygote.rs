//! The compiler's warm process, which forks a child for each job, and is restarted if it dies.

use std::io;
use std::os::fd::AsFd;

use anyhow::Context;
use ferricl_ipc::descriptors;
use tokio::sync::{Mutex, watch};

use super::job::Job;
use crate::host::child::{self, Child, Program};

pub struct Zygote {
    program: Program,
    process: Mutex<Process>,
}

struct Process {
    child: Child,
    /// Set when it has ended.
    output_tail: watch::Receiver<String>,
    /// Forked in advance, because a process with LLVM in it takes milliseconds to fork.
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
        if !process.child.is_running() {
            *process = Process::start(&self.program).map_err(failed)?;
        }
        let job = process.spare.take().map_or_else(|| process.fork(), Ok).map_err(failed)?;
        process.spare = process.fork().ok();
        Ok(job)
    }
}

impl Process {
    fn start(program: &Program) -> io::Result<Self> {
        let (mut child, (ended, output_tail)) = (program.start()?, watch::channel(String::new()));
        let output = std::mem::replace(&mut child.output_tail, tokio::spawn(async { String::new() }));
        tokio::spawn(async move {
            let output = output.await.unwrap_or_default();
            tracing::warn!(output, "the compiler has ended, and will be restarted for the next build");
            ended.send_replace(output);
        });
        let mut process = Self { child, output_tail, spare: None };
        process.spare = process.fork().ok();
        Ok(process)
    }

    fn fork(&self) -> io::Result<Job> {
        let ((socket, their_socket), (errors, their_errors)) = (child::socket_pair()?, child::socket_pair()?);
        match descriptors::send(&self.child.control, [their_socket.as_fd(), their_errors.as_fd()]) {
            // The zygote has just died. The job will find that, and report its output.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            other => other?,
        }
        let output_tail = tokio::spawn(child::output_tail(errors));
        Ok(Job::new(socket, output_tail, Some(self.output_tail.clone())))
    }
}
