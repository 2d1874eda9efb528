//! Where a job's process comes from. ferricl's own compiler is a zygote: a warm process that forks for each job.

use std::io;

use tokio::sync::watch;

use super::job::Job;
use crate::host::child::{Child, Program};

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
