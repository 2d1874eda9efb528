//! Builds and kernel code: from the cache if they are there, and otherwise from the compiler.
//!
//! A build is a conversation, in which the compiler asks for the client's files one at a time. Each
//! thing that it says is cached under a hash of the job and of every answer so far. So a cached
//! build asks the client the same questions, and is a hit only if all the answers are the same.

pub mod cache;
mod client;
mod cores;
mod identity;
mod idle;
mod meter;
mod precompiled;
mod process;
mod strangers;

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use ferricl_proto::agent::v1::{CodeRequest, CodeResult, code_result};
use ferricl_proto::v1::build_request::Request;
use ferricl_proto::v1::build_response::Response;
use ferricl_proto::v1::{BuildJob, BuildRequest, BuildResponse, BuildResult};
use opencl_sys::CL_BUILD_PROGRAM_FAILURE;
use parking_lot::Mutex;
use prost::Message;
use tokio::time::timeout;
use tonic::Status;

use self::cache::{Cache, Key};
pub use self::client::BuildClient;
use self::client::Stop;
use self::cores::Cores;
use self::idle::IdleProcesses;
use self::meter::Meter;
pub use self::meter::Requester;
pub use self::precompiled::failed_build;
use self::process::{Process, ProcessSource, Reply, Task, Zygote};
use self::strangers::{Connection, History, Strangers};
use crate::auth::User;
use crate::host::child::Program;
use crate::host::paths;

/// The most files that a build may ask for, absent ones included.
const MOST_FILES: usize = 16_384;

/// A job that has waited this long for its client lets another have its core.
const CORE_PATIENCE: Duration = Duration::from_millis(500);

/// LLVM makes and frees very many small objects. With these, the C library reuses them at once, and keeps the pages.
const MALLOC_SETTINGS: &str = "glibc.malloc.tcache_count=1000:glibc.malloc.mxfast=0:\
    glibc.malloc.mmap_threshold=4194304:glibc.malloc.trim_threshold=33554432";

const OUT_OF_TURN: &str = "the compiler answered another question";

pub struct Compiler {
    /// Or the reason why there is no compiler.
    processes: Result<Mutex<ProcessSource>, String>,
    idle: IdleProcesses,
    /// Only for a compiler that is slow to start. With none, each of a stranger's jobs gets a new process.
    strangers: Option<Strangers>,
    cache: Arc<Cache>,
    /// Everything but the job that a result depends on.
    identity: Key,
    cores: Cores,
}

impl Compiler {
    /// ferricl's compiler. If that cannot start, each job fails with the reason.
    pub fn own(cache: Arc<Cache>) -> Self {
        let start = || {
            let mut program = Program::new(paths::installed(paths::COMPILER)?);
            program.variables.insert("GLIBC_TUNABLES".into(), MALLOC_SETTINGS.into());
            let zygote = Zygote::start(&program).with_context(|| format!("cannot start {}", program.path.display()))?;
            anyhow::Ok((identity::of_own(&program)?, Ok(ProcessSource::new(program, Some(zygote)).into())))
        };
        let (identity, processes) = start().unwrap_or_else(|error| {
            tracing::warn!("serving without the compiler: {error:#}");
            (Key::new(b"no compiler"), Err(format!("the server has no compiler for this device: {error:#}")))
        });
        Self { processes, idle: IdleProcesses::default(), strangers: None, cache, identity, cores: Cores::new() }
    }

    /// An agent's own compiler, such as a vendor's. `version` tells it from every other driver, release and device.
    pub fn of_agent(program: Program, version: &str, cache: Arc<Cache>) -> std::io::Result<Self> {
        let identity = identity::of_agent(&program, version)?;
        let processes = Ok(ProcessSource::new(program, None).into());
        let strangers = Some(Strangers::default());
        Ok(Self { processes, idle: IdleProcesses::default(), strangers, cache, identity, cores: Cores::new() })
    }

    fn new_process(&self) -> Result<Process, String> {
        self.processes.as_ref()?.lock().take().map_err(|cause| format!("cannot start the compiler: {cause}"))
    }

    /// Gives a job to a process, and waits for the first answer. An idle or spare process may have been killed, and the
    /// job then goes to the next.
    async fn begin(&self, task: Task, may_reuse: bool, meter: &mut Meter<'_>) -> Result<(Process, Reply), String> {
        meter.admit().await?;
        let (mut idle, mut retries) = (may_reuse.then(|| self.idle.take(&meter.owner)).flatten(), 1);
        retries += usize::from(idle.is_some());
        loop {
            let mut process = idle.take().map_or_else(|| self.new_process(), Ok)?;
            let answer = process.begin(task.clone(), meter).await;
            if !process.left_unread || retries == 0 {
                return Ok((process, answer?));
            }
            retries -= 1;
        }
    }

    /// Each user has entries of its own, or a quick build would tell it what another has built.
    fn key_of(&self, user: &User) -> Key {
        self.identity.then(user.name.as_bytes())
    }

    fn code_key(&self, request: &CodeRequest, user: &User) -> Key {
        let rest = CodeRequest { binary: Bytes::new(), ..request.clone() }.encode_to_vec();
        self.key_of(user).then(b"code").then(&request.binary).then(&rest)
    }

    pub async fn code(&self, request: CodeRequest, requester: Requester<'_>) -> CodeResult {
        if self.processes.is_err() {
            let result = precompiled::code(&request).map_or_else(code_result::Result::Error, code_result::Result::Code);
            return CodeResult { result: Some(result) };
        }
        let key = self.code_key(&request, &requester.caller.user);
        if let Some(cached) = self.cache.get(key).await {
            return cached;
        }
        let (kernel, variant, started) = (format!("{:.100}", request.kernel), request.variant, Instant::now());
        let (mut meter, ended) = Meter::new(requester, &kernel);
        let compile = async {
            meter.keep(request.binary.len()).await?;
            loop {
                let abandoned = meter.abandoned();
                let generate = async {
                    let _core = self.cores.acquire(&meter.user.name).await;
                    let (process, reply) = self.begin(Task::Code(request.clone()), true, &mut meter).await?;
                    let Reply::Code(answer) = reply else { return Err(OUT_OF_TURN.to_owned()) };
                    self.idle.keep(process, &mut meter);
                    Ok(answer)
                };
                tokio::select! {
                    answer = generate => return answer,
                    () = abandoned => {}
                }
                meter.await_return().await;
            }
        };
        let answer = tokio::select! {
            answer = compile => answer,
            Ok(reason) = ended => Err(reason),
        };
        drop(meter);
        let answer = answer.unwrap_or_else(|reason| CodeResult { result: Some(code_result::Result::Error(reason)) });
        tracing::debug!(kernel, ?variant, took = ?started.elapsed(), "compiled");
        if let Some(code_result::Result::Code(_) | code_result::Result::Advice(_)) = answer.result {
            self.cache.put([(key, answer.clone())]).await;
        }
        answer
    }

    pub async fn build(
        &self,
        job: BuildJob,
        client: &mut BuildClient,
        requester: Requester<'_>,
    ) -> Result<BuildResult, Status> {
        if let Some(result) = self.processes.is_err().then(|| precompiled::build(&job)).flatten() {
            return Ok(result);
        }
        let key = self.key_of(&requester.caller.user).then(b"build").then(&job.encode_to_vec());
        let (mut meter, ended) = Meter::new(requester, "");
        let is_stranger = self.strangers.is_some() && meter.user.is_shared();
        meter.owner.stranger = is_stranger.then(|| Connection::of(requester.caller));
        let build = async {
            meter.keep(job.encoded_len()).await.map_err(Stop::Build)?;
            if let Some(result) = self.recall(key, &History::default(), client, &meter).await? {
                return Ok(result);
            }
            let mut may_reuse = true;
            if let Some((strangers, stranger)) = self.strangers.as_ref().zip(meter.owner.stranger.as_ref())
                && let Some(history) = self.cache.get(History::key_for(key)).await.map(History)
            {
                // If the cached result is of no use to this client, a new process makes one that is of use to all.
                may_reuse = strangers.trusts(stranger, &history);
                if may_reuse && let Some(result) = self.recall(key, &history, client, &meter).await? {
                    return Ok(result);
                }
            }
            self.compile(key, job, may_reuse, client, &mut meter).await
        };
        let built = tokio::select! {
            built = build => built,
            Ok(reason) = ended => Err(Stop::Build(reason)),
        };
        built.or_else(|stop| match stop {
            Stop::Client(status) => Err(status),
            Stop::Build(reason) => {
                tracing::info!(reason, "a build was cut short");
                Ok(failed_build(CL_BUILD_PROGRAM_FAILURE, &reason))
            }
        })
    }

    /// Puts a cached build's questions to the client again, for as long as its answers are the same.
    async fn recall(
        &self,
        mut key: Key,
        history: &History,
        client: &mut BuildClient,
        meter: &Meter<'_>,
    ) -> Result<Option<BuildResult>, Stop> {
        loop {
            match self.cache.get(history.place(key)).await.and_then(|said: BuildResponse| said.response) {
                Some(Response::Wanted(path)) => key = key.then(&client.file(path, meter).await?.encode_to_vec()),
                Some(Response::Result(result)) => {
                    self.note_build(key, meter);
                    return Ok(Some(result));
                }
                None => return Ok(None),
            }
        }
    }

    /// Remembers a build, by the key of its result, if it is a stranger's. Returns whether it is.
    fn note_build(&self, key: Key, meter: &Meter<'_>) -> bool {
        let stranger = self.strangers.as_ref().zip(meter.owner.stranger.as_ref());
        stranger.inspect(|(strangers, stranger)| strangers.note(stranger, key)).is_some()
    }

    async fn compile(
        &self,
        mut key: Key,
        job: BuildJob,
        may_reuse: bool,
        client: &mut BuildClient,
        meter: &mut Meter<'_>,
    ) -> Result<BuildResult, Stop> {
        let user = meter.user;
        let mut core = self.cores.acquire(&user.name).await;
        let message = |request| Task::Build(BuildRequest { request: Some(request) });
        let begun = self.begin(message(Request::Job(job)), may_reuse, meter).await;
        let (mut process, mut answer) = begun.map_err(Stop::Build)?;
        let (history, history_key) = (process.history.clone(), History::key_for(key));
        let (mut transcript, mut code) = (Vec::new(), None);
        let result = loop {
            let said = match answer {
                Reply::Build(said) => said,
                Reply::Code(made) if code.is_none() => {
                    code = Some(made);
                    answer = process.exchange(None, meter).await.map_err(Stop::Build)?;
                    continue;
                }
                Reply::Code(_) => return Err(Stop::Build(OUT_OF_TURN.into())),
            };
            transcript.push((history.place(key), said.clone()));
            let path = match said.response {
                Some(Response::Wanted(_)) if transcript.len() > MOST_FILES => {
                    return Err(Stop::Build(format!("a build may look for {MOST_FILES} files")));
                }
                Some(Response::Wanted(path)) => path,
                Some(Response::Result(result)) => break result,
                None => return Err(Stop::Build(OUT_OF_TURN.into())),
            };
            let file = {
                let mut fetch = pin!(client.file(path, meter));
                if let Ok(file) = timeout(CORE_PATIENCE, &mut fetch).await {
                    file?
                } else {
                    drop(core);
                    let file = fetch.await?;
                    core = self.cores.acquire(&user.name).await;
                    file
                }
            };
            key = key.then(&file.encode_to_vec());
            answer = process.exchange(Some(message(Request::File(file))), meter).await.map_err(Stop::Build)?;
        };
        if self.note_build(key, meter) {
            process.history.add(key);
        }
        let code = code.filter(|_| process.may_supply_code_of(&result.binary));
        self.idle.keep(process, meter);
        drop(core);
        if result.status == 0 {
            let key = self.code_key(&CodeRequest { binary: result.binary.clone(), ..CodeRequest::default() }, user);
            self.cache.put(code.map(|code| (key, code))).await;
            self.cache.put(transcript).await;
            if !history.0.is_empty() {
                self.cache.put([(history_key, history.0)]).await;
            }
        }
        Ok(result)
    }
}
