//! The compiler's process: it warms up once, and forks the confined children that do the jobs.
//!
//! For each child the daemon sends two sockets. The child exchanges `ToCompiler` and `FromCompiler`
//! messages on the first. The second is its standard error, to which the parent adds how it ended;
//! when the daemon closes that one, the child is killed.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::{ExitCode, ExitStatus};

use bytes::Bytes;
use ferricl_ipc::{descriptors, frame};
use ferricl_proto::agent::Compiled;
use ferricl_proto::agent::v1::{
    CodeRequest, CodeResult, FromCompiler, KernelCode, ToCompiler, code_result, from_compiler, to_compiler,
};
use ferricl_proto::v1::{BuildJob, BuildRequest, BuildResponse, BuildResult, build_request, build_response};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, Pid, Resource, Signal, WaitOptions};

use crate::confine::{self, Error};
use crate::seccomp::{self, Policy};

/// The most memory that a job may write to. The daemon may lower it, and limits its time.
const JOB_MEMORY_BYTES: u64 = 4 << 30;
/// Linux leaves at least twice this much room below the main stack.
const JOB_STACK_BYTES: u64 = 64 << 20;

/// A child that has had no job for this long was forked as a spare, and has time to warm up.
const SPARE_DELAY: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// Does jobs, in a process that exits without running destructors. A panic or a crash fails the job, and what it wrote
/// to standard error goes into the reason.
///
/// The daemon caches results: they must depend on nothing but the job, the files asked for, the compiler's own files
/// and the processor that it makes code for.
pub trait Compiler {
    fn build(&mut self, job: BuildJob, files: &mut ClientFiles<'_>) -> BuildResult;

    fn code(&mut self, request: CodeRequest) -> Result<Compiled, String>;

    /// Does a typical small job. A forked process has to fault in the pages of its libraries and its heap, which takes
    /// about as long as such a job does.
    fn warm_up(&mut self) -> Result<(), String> {
        Ok(())
    }

    /// Forgets the last job, so that the next one's result does not depend on it.
    fn reset(&mut self) {}
}

/// The files of the client that asked for a build.
pub struct ClientFiles<'a> {
    daemon: &'a UnixStream,
    /// The daemon may take the code that is offered only if the binary contains these bytes.
    pub nonce: Bytes,
}

impl ClientFiles<'_> {
    /// Asks the client for a file, and waits. `None` if it has no such file, or has gone.
    pub fn read(&mut self, path: &Path) -> Option<Bytes> {
        let path = Bytes::copy_from_slice(path.as_os_str().as_encoded_bytes());
        send(self.daemon, build_message(build_response::Response::Wanted(path))).ok()?;
        match frame::read::<ToCompiler>(&mut self.daemon).ok()??.message? {
            to_compiler::Message::Build(BuildRequest { request: Some(build_request::Request::File(file)) }) => {
                file.contents
            }
            _ => None,
        }
    }

    /// Hands the daemon the answer to a `CodeRequest` that names only the binary which this build will give.
    pub fn offer_code(&mut self, code: KernelCode) {
        let result = Some(code_result::Result::Code(code));
        // If the daemon has gone, sending the result will fail too.
        drop(send(self.daemon, from_compiler::Message::Code(CodeResult { result })));
    }
}

/// The whole of a compiler's `main`. `start` runs before the sandbox closes: it may read files,
/// but must leave no thread running. No job can open a file.
pub fn serve_compiler<C: Compiler>(start: impl FnOnce() -> Result<C, String>) -> ExitCode {
    let serve = || -> Result<(), Box<dyn std::error::Error>> {
        let control = confine::control_socket()?;
        confine::die_with(process::getppid())?;
        let mut compiler = start()?;
        confine::isolate()?;
        seccomp::restrict(Policy::Zygote).map_err(Error::from)?;
        Ok(fork_jobs(control, &mut compiler)?)
    };
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ferricl-compiler: {error}");
            ExitCode::FAILURE
        }
    }
}

struct Child {
    pid: Pid,
    /// Hangs up when the daemon cancels the job.
    errors: UnixStream,
    /// Hangs up when the child exits.
    alive: OwnedFd,
}

fn fork_jobs(control: UnixStream, compiler: &mut impl Compiler) -> io::Result<()> {
    let (mut children, mut is_warm): (Vec<Child>, _) = (Vec::new(), false);
    loop {
        let mut watched = vec![PollFd::new(&control, PollFlags::IN)];
        for child in &children {
            watched.push(PollFd::new(&child.errors, PollFlags::empty()));
            watched.push(PollFd::new(&child.alive, PollFlags::empty()));
        }
        retry_on_intr(|| poll(&mut watched, None))?;
        match watched.iter().rposition(|watch| !watch.revents().is_empty()) {
            None => continue,
            Some(0) => {}
            Some(index) => {
                children.swap_remove((index - 1) / 2).end()?;
                continue;
            }
        }

        let Some([job, errors]) = descriptors::receive(&control)? else { return Ok(()) };
        let (alive, held) = pipe_with(PipeFlags::CLOEXEC)?;
        let parent = process::getpid();
        // SAFETY: `isolate` found this to be the only thread, and none has been started since.
        match unsafe { libc::fork() } {
            0 => {
                drop((control, children, alive));
                run_child(parent, &job.into(), &errors, compiler)
            }
            pid => match Pid::from_raw(pid.max(0)) {
                Some(pid) => children.push(Child { pid, errors: errors.into(), alive }),
                None => {
                    let cause = io::Error::last_os_error();
                    drop(writeln!(UnixStream::from(errors), "cannot start a job: {cause}"));
                }
            },
        }
        drop(held);
        // The first child does not wait for this, because a program may need it as soon as the daemon has started.
        if !std::mem::replace(&mut is_warm, true) {
            drop(job);
            compiler.warm_up().map_err(io::Error::other)?;
        }
    }
}

impl Child {
    fn end(self) -> io::Result<()> {
        // A child that is already exiting keeps its own status.
        process::kill_process(self.pid, Signal::KILL)?;
        let ended = retry_on_intr(|| process::waitpid(Some(self.pid), WaitOptions::empty()))?;
        if let Some((_, status)) = ended {
            let line = format!("the compiler ended with {}\n", ExitStatus::from_raw(status.as_raw()));
            // The daemon may have stopped listening.
            let _ = rustix::net::send(&self.errors, line.as_bytes(), rustix::net::SendFlags::DONTWAIT);
        }
        Ok(())
    }
}

fn run_child(parent: Pid, daemon: &UnixStream, errors: &OwnedFd, compiler: &mut impl Compiler) -> ! {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        confine_child(parent, errors)?;
        // Before any client's byte is read, so the daemon can trust it.
        (&mut &*daemon).write_all(&std::process::id().to_ne_bytes())?;
        if retry_on_intr(|| poll(&mut [PollFd::new(daemon, PollFlags::IN)], Some(&SPARE_DELAY)))? == 0 {
            compiler.warm_up()?;
        }
        while run_job(daemon, compiler)? {
            compiler.reset();
        }
        Ok::<_, Box<dyn std::error::Error>>(())
    }));
    if let Ok(Err(error)) = &outcome {
        eprintln!("{error}");
    }
    // SAFETY: `_exit` has no preconditions. It skips the parent's exit handlers.
    unsafe { libc::_exit(i32::from(!matches!(outcome, Ok(Ok(()))))) }
}

fn confine_child(parent: Pid, errors: &OwnedFd) -> Result<(), Error> {
    // Standard input is the control socket, which carries other clients' jobs.
    rustix::stdio::dup2_stdin(errors).map_err(io::Error::from)?;
    rustix::stdio::dup2_stdout(errors).map_err(io::Error::from)?;
    rustix::stdio::dup2_stderr(errors).map_err(io::Error::from)?;
    confine::die_with(Some(parent))?;
    confine::limit(Resource::Data, JOB_MEMORY_BYTES)?;
    confine::limit(Resource::Stack, JOB_STACK_BYTES)?;
    Ok(seccomp::restrict(Policy::Computation)?)
}

/// Does the next job that the daemon sends on this socket. False if it closes the socket instead.
pub fn run_job(mut daemon: &UnixStream, compiler: &mut impl Compiler) -> io::Result<bool> {
    let Some(request) = frame::read::<ToCompiler>(&mut daemon)? else { return Ok(false) };
    if request.memory_bytes != 0 {
        confine::limit(Resource::Data, request.memory_bytes)?;
    }
    let reply = match request.message {
        Some(to_compiler::Message::Build(BuildRequest { request: Some(build_request::Request::Job(job)) })) => {
            let result = compiler.build(job, &mut ClientFiles { daemon, nonce: request.nonce });
            build_message(build_response::Response::Result(result))
        }
        Some(to_compiler::Message::Code(request)) => from_compiler::Message::Code(compiler.code(request).into()),
        _ => return Err(io::Error::other("the first message is not a job")),
    };
    send(daemon, reply).map(|()| true)
}

fn build_message(response: build_response::Response) -> from_compiler::Message {
    from_compiler::Message::Build(BuildResponse { response: Some(response) })
}

fn send(mut daemon: &UnixStream, message: from_compiler::Message) -> io::Result<()> {
    frame::write(&mut daemon, &FromCompiler { message: Some(message) })
}
