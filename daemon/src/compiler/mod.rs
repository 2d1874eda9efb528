//! Builds and kernel code: from the cache if they are there, and otherwise from the compiler.
//!
//! A build is a conversation, in which the compiler asks for the client's files one at a time. Each
//! thing that it says is cached under a hash of the job and of every answer so far. So a cached
//! build asks the client the same questions, and is a hit only if all the answers are the same.

pub mod cache;
mod cores;
mod job;
mod meter;
mod precompiled;
mod zygote;

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ferricl_proto::agent::v1::{CodeRequest, CodeResult, code_result, from_compiler, to_compiler};
use ferricl_proto::v1::build_request::Request;
use ferricl_proto::v1::build_response::Response;
use ferricl_proto::v1::{BuildJob, BuildRequest, BuildResponse, BuildResult, SourceFile};
use opencl_sys::CL_BUILD_PROGRAM_FAILURE;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::{Status, Streaming};

use self::cache::{Cache, Key};
use self::cores::Cores;
use self::job::Job;
use self::meter::Meter;
pub use self::meter::Requester;
pub use self::precompiled::failed_build;
use self::zygote::Zygote;
use crate::auth::User;
use crate::host::child::Program;
use crate::host::paths;

/// The most files that a build may ask for, absent ones included, and their total size.
const MOST_FILES: usize = 16_384;
const MOST_FILE_BYTES: usize = 256 << 20;
const MOST_PATH_BYTES: usize = 4096;

/// A job that has waited this long for its client lets another have its core.
const CORE_PATIENCE: Duration = Duration::from_millis(500);
const CLIENT_LIMIT: Duration = Duration::from_secs(120);

const OUT_OF_TURN: &str = "the compiler answered another question";

pub struct Compiler {
    jobs: Jobs,
    cache: Arc<Cache>,
    /// Everything but the job that a result depends on.
    identity: Key,
    cores: Cores,
}

/// Where the process for a job comes from.
enum Jobs {
    Forked(Box<Zygote>),
    /// Each is a new process. One is kept spare.
    Started(Program, Mutex<Option<Job>>),
    /// There is no compiler, for this reason.
    Nowhere(String),
}

/// The client's end of a `Build` call.
pub struct BuildClient {
    pub requests: Streaming<BuildRequest>,
    pub responses: mpsc::Sender<Result<BuildResponse, Status>>,
}

enum Stop {
    Client(Status),
    /// The build failed, with this for its log.
    Build(String),
}

/// The files that a build has had, so that the client is asked for each only once.
#[derive(Default)]
struct Files {
    by_path: HashMap<Bytes, SourceFile>,
    bytes: usize,
}

impl Compiler {
    /// ferricl's compiler. If that cannot start, each job fails with the reason.
    pub fn own(cache: Arc<Cache>) -> Self {
        let start = || {
            let program = Program::new(paths::installed(paths::COMPILER)?);
            anyhow::Ok((identity(&program)?, Jobs::Forked(Box::new(Zygote::start(program)?))))
        };
        let (identity, jobs) = start().unwrap_or_else(|error| {
            tracing::warn!("serving without the compiler: {error:#}");
            (Key::new(b"no compiler"), Jobs::Nowhere(format!("the server has no compiler for this device: {error:#}")))
        });
        Self { jobs, cache, identity, cores: Cores::new() }
    }

    /// An agent's own compiler, such as a vendor's. `version` tells it from every other driver, release and device.
    pub fn of_agent(program: Program, version: &str, cache: Arc<Cache>) -> std::io::Result<Self> {
        let identity = identity(&program)?.then(version.as_bytes());
        let spare = Mutex::new(Job::start(&program).ok());
        Ok(Self { jobs: Jobs::Started(program, spare), cache, identity, cores: Cores::new() })
    }

    async fn job(&self) -> Result<Job, String> {
        match &self.jobs {
            Jobs::Forked(zygote) => zygote.job().await,
            Jobs::Started(program, spare) => {
                let mut spare = spare.lock();
                let job = spare.take().map_or_else(|| Job::start(program), Ok);
                *spare = Job::start(program).ok();
                job.map_err(|cause| format!("cannot start the compiler: {cause}"))
            }
            Jobs::Nowhere(reason) => Err(reason.clone()),
        }
    }

    /// Gives a process its job, and waits for the first answer. A spare process that has been killed is replaced.
    async fn begin(
        &self,
        task: to_compiler::Message,
        meter: &mut Meter<'_>,
    ) -> Result<(Job, from_compiler::Message), String> {
        meter.admit().await?;
        let mut job = self.job().await?;
        let mut answer = job.begin(task.clone(), meter).await;
        if job.left_unread {
            job = self.job().await?;
            answer = job.begin(task, meter).await;
        }
        Ok((job, answer?))
    }

    /// Each user has entries of its own, or a quick build would tell it what another has built.
    fn key_of(&self, user: &User) -> Key {
        self.identity.then(user.name.as_bytes())
    }

    fn code_key(&self, request: &CodeRequest, user: &User) -> Key {
        let variant = request.variant.unwrap_or_default().encode_to_vec();
        self.key_of(user).then(b"code").then(&request.binary).then(request.kernel.as_bytes()).then(&variant)
    }

    pub async fn code(&self, request: CodeRequest, requester: Requester<'_>) -> CodeResult {
        if matches!(self.jobs, Jobs::Nowhere(_)) {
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
                tokio::select! {
                    answer = self.generate(request.clone(), &mut meter) => return answer,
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

    async fn generate(&self, request: CodeRequest, meter: &mut Meter<'_>) -> Result<CodeResult, String> {
        let _core = self.cores.acquire(&meter.user.name).await;
        match self.begin(to_compiler::Message::Code(request), meter).await?.1 {
            from_compiler::Message::Code(answer) => Ok(answer),
            from_compiler::Message::Build(_) => Err(OUT_OF_TURN.to_owned()),
        }
    }

    pub async fn build(
        &self,
        job: BuildJob,
        client: &mut BuildClient,
        requester: Requester<'_>,
    ) -> Result<BuildResult, Status> {
        if let Some(result) = matches!(self.jobs, Jobs::Nowhere(_)).then(|| precompiled::build(&job)).flatten() {
            return Ok(result);
        }
        let key = self.key_of(&requester.caller.user).then(b"build").then(&job.encode_to_vec());
        let ((mut meter, ended), mut files) = (Meter::new(requester, ""), Files::default());
        let build = async {
            meter.keep(job.encoded_len()).await.map_err(Stop::Build)?;
            match self.replay_from_cache(key, client, &mut files, &meter).await? {
                Some(result) => Ok(result),
                None => self.compile(key, job, client, &mut files, &mut meter).await,
            }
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

    async fn replay_from_cache(
        &self,
        mut key: Key,
        client: &mut BuildClient,
        files: &mut Files,
        meter: &Meter<'_>,
    ) -> Result<Option<BuildResult>, Stop> {
        loop {
            match self.cache.get(key).await.and_then(|said: BuildResponse| said.response) {
                Some(Response::Wanted(path)) => key = key.then(&files.get(path, client, meter).await?.encode_to_vec()),
                Some(Response::Result(result)) => return Ok(Some(result)),
                None => return Ok(None),
            }
        }
    }

    async fn compile(
        &self,
        mut key: Key,
        job: BuildJob,
        client: &mut BuildClient,
        files: &mut Files,
        meter: &mut Meter<'_>,
    ) -> Result<BuildResult, Stop> {
        let user = meter.user;
        let mut core = Some(self.cores.acquire(&user.name).await);
        let message = |request| to_compiler::Message::Build(BuildRequest { request: Some(request) });
        let (mut process, mut answer) = self.begin(message(Request::Job(job)), meter).await.map_err(Stop::Build)?;
        let (mut transcript, mut code) = (Vec::new(), None);
        let result = loop {
            let said = match answer {
                from_compiler::Message::Build(said) => said,
                from_compiler::Message::Code(made) if code.is_none() => {
                    code = Some(made);
                    answer = process.exchange(None, meter).await.map_err(Stop::Build)?;
                    continue;
                }
                from_compiler::Message::Code(_) => return Err(Stop::Build(OUT_OF_TURN.into())),
            };
            transcript.push((key, said.clone()));
            let path = match said.response {
                Some(Response::Wanted(_)) if transcript.len() > MOST_FILES => {
                    return Err(Stop::Build(format!("a build may look for {MOST_FILES} files")));
                }
                Some(Response::Wanted(path)) => path,
                Some(Response::Result(result)) => break result,
                None => return Err(Stop::Build(OUT_OF_TURN.into())),
            };
            let file = {
                let mut fetch = pin!(files.get(path, client, meter));
                match timeout(CORE_PATIENCE, &mut fetch).await {
                    Ok(file) => file?,
                    Err(_) => {
                        drop(core.take());
                        let file = fetch.await?;
                        core = Some(self.cores.acquire(&user.name).await);
                        file
                    }
                }
            };
            key = key.then(&file.encode_to_vec());
            answer = process.exchange(Some(message(Request::File(file))), meter).await.map_err(Stop::Build)?;
        };
        drop((process, core));
        if result.status == 0 {
            let key = self.code_key(&CodeRequest { binary: result.binary.clone(), ..CodeRequest::default() }, user);
            self.cache.put(code.map(|code| (key, code))).await;
            self.cache.put(transcript).await;
        }
        Ok(result)
    }
}

impl Files {
    async fn get(&mut self, path: Bytes, client: &mut BuildClient, meter: &Meter<'_>) -> Result<SourceFile, Stop> {
        if path.len() > MOST_PATH_BYTES {
            return Err(Stop::Build(format!("an included file's path may have {MOST_PATH_BYTES} bytes")));
        }
        if !self.by_path.contains_key(&path) {
            let file = client.ask_for(path.clone()).await.map_err(Stop::Client)?;
            self.bytes += file.encoded_len();
            meter.keep(file.encoded_len()).await.map_err(Stop::Build)?;
            self.by_path.insert(path.clone(), file);
        }
        if self.bytes > MOST_FILE_BYTES {
            return Err(Stop::Build(format!("a build may include {} MiB of files", MOST_FILE_BYTES >> 20)));
        }
        Ok(self.by_path[&path].clone())
    }
}

impl BuildClient {
    pub async fn next(&mut self) -> Result<Request, Status> {
        let next = timeout(CLIENT_LIMIT, self.requests.message()).await;
        let next =
            next.map_err(|_| Status::deadline_exceeded("the client's next request of the build never came"))??;
        next.and_then(|next| next.request).ok_or_else(|| Status::invalid_argument("the build's requests ended early"))
    }

    async fn ask_for(&mut self, path: Bytes) -> Result<SourceFile, Status> {
        let wanted = BuildResponse { response: Some(Response::Wanted(path.clone())) };
        self.responses.send(Ok(wanted)).await.map_err(|_| Status::cancelled("the client left"))?;
        match self.next().await? {
            Request::File(file) => Ok(SourceFile { path, contents: file.contents }),
            Request::Job(_) => Err(Status::invalid_argument("a build has only one job")),
        }
    }
}

/// The compiler's executable, its settings, and the processor that it makes code for.
fn identity(program: &Program) -> std::io::Result<Key> {
    const CPU_FIELDS: [&str; 7] =
        ["vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features"];
    let file = fs::metadata(&program.path)?;
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let first_cpu = cpus.lines().take_while(|line| !line.is_empty());
    let cpu: Vec<_> = first_cpu.filter(|line| CPU_FIELDS.iter().any(|field| line.starts_with(field))).collect();
    let build = (env!("CARGO_PKG_VERSION"), file.len(), file.mtime(), file.mtime_nsec());
    Ok(Key::new(format!("{build:?} {:?} {cpu:?}", program.variables).as_bytes()))
}
