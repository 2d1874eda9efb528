//! Builds and kernel code: from the cache if they are there, and otherwise from the compiler.
//!
//! A build is a conversation, in which the compiler asks for the client's files one at a time. Each
//! thing that it says is cached under a hash of the job and of every answer so far. So a cached
//! build asks the client the same questions, and is a hit only if all the answers are the same.

mod cores;
mod precompiled;
mod zygote;

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferricl_proto::agent::v1::{CodeRequest, CodeResult, code_result, from_compiler, to_compiler};
use ferricl_proto::v1::build_request::Request;
use ferricl_proto::v1::build_response::Response;
use ferricl_proto::v1::{BuildJob, BuildRequest, BuildResponse, BuildResult, SourceFile};
use opencl_sys::CL_BUILD_PROGRAM_FAILURE;
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::{Status, Streaming};

use self::cores::Cores;
use self::zygote::{Job, Zygote};
use crate::access::User;
use crate::cache::{Cache, Key};
use crate::child::{self, Program};
use crate::paths;

/// The most files that a build may ask for, absent ones included, and their total size.
const MOST_FILES: usize = 16_384;
const MOST_FILE_BYTES: usize = 256 << 20;
const MOST_PATH_BYTES: usize = 4096;

/// A job that has waited this long for its client lets another have its core.
const CORE_PATIENCE: Duration = Duration::from_millis(500);
const CLIENT_LIMIT: Duration = Duration::from_secs(120);

const OUT_OF_TURN: &str = "the compiler answered another question";

pub struct Compiler {
    /// Or why there is none.
    zygote: Result<Zygote, String>,
    cache: Arc<Cache>,
    /// Everything but the job that a result depends on.
    identity: Key,
    cores: Cores,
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
    by_path: HashMap<String, SourceFile>,
    bytes: usize,
}

impl Compiler {
    /// ferricl's compiler. If that cannot start, each job fails with the reason.
    pub fn own(cache: Arc<Cache>) -> Self {
        let start = || {
            let path = paths::installed(paths::COMPILER)?;
            anyhow::Ok((identity(&path)?, Zygote::start(Program::new(path))?))
        };
        let (identity, zygote) = match start() {
            Ok((identity, zygote)) => (identity, Ok(zygote)),
            Err(error) => {
                tracing::warn!("serving without the compiler: {error:#}");
                (Key::new(b"no compiler"), Err(format!("the server has no compiler for this device: {error:#}")))
            }
        };
        let cores = Cores::new();
        Self { zygote, cache, identity, cores }
    }

    async fn job(&self, user: &User) -> Result<Job, String> {
        self.zygote
            .as_ref()
            .map_err(String::clone)?
            .job()
            .await
            .map(|job| job.within(user.build_time(), user.limits.build_memory_bytes))
    }

    pub async fn code(&self, request: CodeRequest, user: &User) -> CodeResult {
        if self.zygote.is_err() {
            let result = precompiled::code(&request).map_or_else(code_result::Result::Error, code_result::Result::Code);
            return CodeResult { result: Some(result) };
        }
        let variant = request.variant.unwrap_or_default().encode_to_vec();
        let key = self.identity.then(b"code").then(&request.binary).then(request.kernel.as_bytes()).then(&variant);
        if let Some(cached) = self.cache.get(key).await {
            return cached;
        }
        let (kernel, variant, started) = (format!("{:.100}", request.kernel), request.variant, Instant::now());
        let compile = async {
            let _core = self.cores.acquire(user).await;
            match self.job(user).await?.exchange(to_compiler::Message::Code(request)).await? {
                from_compiler::Message::Code(answer) => Ok(answer),
                from_compiler::Message::Build(_) => Err(OUT_OF_TURN.to_owned()),
            }
        };
        let answer =
            compile.await.unwrap_or_else(|reason| CodeResult { result: Some(code_result::Result::Error(reason)) });
        tracing::debug!(kernel, ?variant, took = ?started.elapsed(), "compiled");
        if let Some(code_result::Result::Code(_)) = answer.result {
            self.cache.put([(key, answer.clone())]).await;
        }
        answer
    }

    pub async fn build(&self, job: BuildJob, client: &mut BuildClient, user: &User) -> Result<BuildResult, Status> {
        if let Some(result) = self.zygote.is_err().then(|| precompiled::build(&job)).flatten() {
            return Ok(result);
        }
        let key = self.identity.then(b"build").then(&job.encode_to_vec());
        let mut files = Files::default();
        let built = match self.recall(key, client, &mut files).await {
            Ok(Some(result)) => Ok(result),
            Ok(None) => self.compile(key, job, client, &mut files, user).await,
            Err(stop) => Err(stop),
        };
        built.or_else(|stop| match stop {
            Stop::Client(status) => Err(status),
            Stop::Build(reason) => {
                tracing::info!(reason, "a build was cut short");
                Ok(BuildResult {
                    status: CL_BUILD_PROGRAM_FAILURE,
                    log: format!("error: {reason}\n"),
                    ..Default::default()
                })
            }
        })
    }

    async fn recall(
        &self,
        mut key: Key,
        client: &mut BuildClient,
        files: &mut Files,
    ) -> Result<Option<BuildResult>, Stop> {
        loop {
            match self.cache.get(key).await.and_then(|said: BuildResponse| said.response) {
                Some(Response::Wanted(path)) => key = key.then(&files.get(path, client).await?.encode_to_vec()),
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
        user: &User,
    ) -> Result<BuildResult, Stop> {
        let mut core = Some(self.cores.acquire(user).await);
        let mut process = self.job(user).await.map_err(Stop::Build)?;
        let (mut request, mut transcript) = (Request::Job(job), Vec::new());
        let result = loop {
            let message = to_compiler::Message::Build(BuildRequest { request: Some(request) });
            let from_compiler::Message::Build(said) = process.exchange(message).await.map_err(Stop::Build)? else {
                return Err(Stop::Build(OUT_OF_TURN.into()));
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
            let mut answer = pin!(files.get(path, client));
            let file = match timeout(CORE_PATIENCE, &mut answer).await {
                Ok(file) => file?,
                Err(_) => {
                    drop(core.take());
                    let file = answer.await?;
                    core = Some(self.cores.acquire(user).await);
                    file
                }
            };
            key = key.then(&file.encode_to_vec());
            request = Request::File(file);
        };
        drop((process, core));
        if result.status == 0 {
            self.cache.put(transcript).await;
        }
        Ok(result)
    }
}

impl Files {
    async fn get(&mut self, path: String, client: &mut BuildClient) -> Result<SourceFile, Stop> {
        if path.len() > MOST_PATH_BYTES {
            return Err(Stop::Build(format!("an included file's path may have {MOST_PATH_BYTES} bytes")));
        }
        if !self.by_path.contains_key(&path) {
            let file = client.ask_for(path.clone()).await.map_err(Stop::Client)?;
            self.bytes += file.encoded_len();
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

    async fn ask_for(&mut self, path: String) -> Result<SourceFile, Status> {
        let wanted = BuildResponse { response: Some(Response::Wanted(path.clone())) };
        self.responses.send(Ok(wanted)).await.map_err(|_| Status::cancelled("the client left"))?;
        match self.next().await? {
            Request::File(file) => Ok(SourceFile { path, contents: file.contents }),
            Request::Job(_) => Err(Status::invalid_argument("a build has only one job")),
        }
    }
}

/// The compiler's executable, its settings, and the processor that it makes code for.
fn identity(program: &Path) -> std::io::Result<Key> {
    const CPU_FIELDS: [&str; 7] =
        ["vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features"];
    let file = fs::metadata(program)?;
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let first_cpu = cpus.lines().take_while(|line| !line.is_empty());
    let cpu: Vec<_> = first_cpu.filter(|line| CPU_FIELDS.iter().any(|field| line.starts_with(field))).collect();
    let build = (env!("CARGO_PKG_VERSION"), file.len(), file.mtime(), file.mtime_nsec());
    Ok(Key::new(format!("{build:?} {:?} {cpu:?}", child::settings()).as_bytes()))
}
