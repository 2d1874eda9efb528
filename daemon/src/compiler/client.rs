//! The client's end of a `Build` call, which supplies the files that the source includes.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use ferricl_proto::v1::build_request::Request;
use ferricl_proto::v1::build_response::Response;
use ferricl_proto::v1::{BuildJob, BuildRequest, BuildResponse, SourceFile};
use prost::Message;
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use super::meter::Meter;

const MOST_FILE_BYTES: usize = 256 << 20;
const MOST_FILES_AHEAD: usize = 4096;
const MOST_PATH_BYTES: usize = 4096;
const CLIENT_LIMIT: Duration = Duration::from_secs(120);

/// Why a build was cut short.
pub enum Stop {
    Client(Status),
    /// The build failed, with this for its log.
    Build(String),
}

pub struct BuildClient {
    requests: Streaming<BuildRequest>,
    responses: mpsc::Sender<Result<BuildResponse, Status>>,
    /// The files that it has sent, so that it is asked for each only once, and their total size.
    files: HashMap<Bytes, SourceFile>,
    bytes: usize,
    /// The answers that it sent with its job.
    ahead: HashMap<PathBuf, Option<Bytes>>,
}

impl BuildClient {
    pub fn new(requests: Streaming<BuildRequest>, responses: mpsc::Sender<Result<BuildResponse, Status>>) -> Self {
        Self { requests, responses, files: HashMap::new(), bytes: 0, ahead: HashMap::new() }
    }

    /// The compiler and its cache see only those of these files that it asks for.
    pub fn take_files_ahead(&mut self, job: &mut BuildJob) {
        let files = std::mem::take(&mut job.files_ahead).into_iter().take(MOST_FILES_AHEAD);
        self.ahead = files.map(|file| (without_dots(&file.path), file.contents)).collect();
    }

    pub async fn next(&mut self) -> Result<Request, Status> {
        let next = tokio::time::timeout(CLIENT_LIMIT, self.requests.message()).await;
        let next =
            next.map_err(|_| Status::deadline_exceeded("the client's next request of the build never came"))??;
        next.and_then(|next| next.request).ok_or_else(|| Status::invalid_argument("the build's requests ended early"))
    }

    pub(super) async fn file(&mut self, path: Bytes, meter: &Meter<'_>) -> Result<SourceFile, Stop> {
        if path.len() > MOST_PATH_BYTES {
            return Err(Stop::Build(format!("an included file's path may have {MOST_PATH_BYTES} bytes")));
        }
        if !self.files.contains_key(&path) {
            let contents = match self.ahead.get(&without_dots(&path)) {
                Some(contents) => contents.clone(),
                None => self.ask_for(path.clone()).await.map_err(Stop::Client)?,
            };
            let file = SourceFile { path: path.clone(), contents };
            self.bytes += file.encoded_len();
            meter.keep(file.encoded_len()).await.map_err(Stop::Build)?;
            self.files.insert(path.clone(), file);
        }
        if self.bytes > MOST_FILE_BYTES {
            return Err(Stop::Build(format!("a build may include {} MiB of files", MOST_FILE_BYTES >> 20)));
        }
        Ok(self.files[&path].clone())
    }

    async fn ask_for(&mut self, path: Bytes) -> Result<Option<Bytes>, Status> {
        let wanted = BuildResponse { response: Some(Response::Wanted(path)) };
        self.responses.send(Ok(wanted)).await.map_err(|_| Status::cancelled("the client left"))?;
        match self.next().await? {
            Request::File(file) => Ok(file.contents),
            Request::Job(_) => Err(Status::invalid_argument("a build has only one job")),
        }
    }
}

fn without_dots(path: &[u8]) -> PathBuf {
    Path::new(OsStr::from_bytes(path)).components().filter(|part| *part != Component::CurDir).collect()
}
