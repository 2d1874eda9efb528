//! The `Build` call, which also sends the daemon the files that the source includes.

use std::io::Read;
use std::path::Path;
use std::time::Instant;

use bytes::Bytes;
use ferricl_includes::{Allowlist, as_path};
use ferricl_net::connect::{self, QUEUE_HEADER};
use ferricl_proto::MAX_MESSAGE_BYTES;
use ferricl_proto::stats::Tally;
use ferricl_proto::v1::build_request::Request;
use ferricl_proto::v1::build_response::Response;
use ferricl_proto::v1::{BuildJob, BuildRequest, BuildResult, SourceFile};
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use super::protocol::{Retry, STEADY};
use super::server::{RemoteDevice, Server, explain, is_dropped, queue_ms};
use crate::error::Result;
use crate::{log, stats};

const MAX_FILE_BYTES: u64 = MAX_MESSAGE_BYTES as u64 / 2;

/// Runs one build, and runs it again if the connection drops. Call this only from a task.
pub async fn build(device: &RemoteDevice, mut job: BuildJob) -> Result<BuildResult> {
    let failed = |cause: String| error!(CL_OUT_OF_RESOURCES, "cannot build for {device}: {cause}");
    job.device_id.clone_from(&device.description.id);
    if job.encoded_len() >= MAX_MESSAGE_BYTES {
        return Err(failed(format!("the sources are larger than {} MiB", MAX_MESSAGE_BYTES >> 20)));
    }
    let (mut retry, began) = (Retry::default(), Instant::now());
    loop {
        let start = Instant::now();
        let failure = match try_build(&device.server, job.clone()).await {
            Ok(result) => {
                let tally = Tally::new(1, began.elapsed());
                stats::count(|stats| tally.add_to(&mut stats.builds, &job.device_id));
                return Ok(result);
            }
            Err(failure) => failure,
        };
        // An attempt that never connected does not show that the network works, however long it took.
        if !connect::never_connected(&failure) && start.elapsed() > STEADY {
            retry = Retry::default();
        }
        // A daemon never fails a build with `Unavailable`, but a proxy that cannot reach the daemon does.
        let may_pass = is_dropped(&failure) || failure.code() == Code::Unavailable;
        if !may_pass || !device.server.await_retry(&mut retry, &failure).await {
            return Err(failed(explain(&failure)));
        }
    }
}

async fn try_build(server: &Server, mut job: BuildJob) -> Result<BuildResult, Status> {
    let mut allowlist = Allowlist::new(&job);
    if server.hello.packs && server.ring_socket().is_none() && job.encoded_len() < MAX_MESSAGE_BYTES / 2 {
        job.files_ahead = allowlist.answer_ahead(&job, |path, most| read(path, most as u64).ok());
    }
    let (requests, stream) = mpsc::unbounded_channel();
    // Sending fails only if the call has ended, and then the responses say why.
    let send = |request| drop(requests.send(BuildRequest { request: Some(request) }));
    send(Request::Job(job));
    let mut client = connect::compute_client(server.channel());
    let mut request = tonic::Request::new(UnboundedReceiverStream::new(stream));
    request.metadata_mut().insert(QUEUE_HEADER, queue_ms(Instant::now()).into());
    let mut responses = client.build(request).await?.into_inner();
    loop {
        match responses.message().await?.and_then(|it| it.response) {
            Some(Response::Wanted(path)) => {
                stats::extra_trip("an included file");
                send(Request::File(serve(&mut allowlist, path)));
            }
            Some(Response::Result(result)) => return Ok(result),
            None => return Err(Status::internal("the daemon sent no result")),
        }
    }
}

fn serve(allowlist: &mut Allowlist, path: Bytes) -> SourceFile {
    let file = as_path(&path);
    if !allowlist.allows(&path) {
        log::warn(format_args!("the compiler asked for {}, which the source does not include", file.display()));
        return SourceFile { path, contents: None };
    }
    let contents = read(file, MAX_FILE_BYTES).unwrap_or_else(|TooLong| {
        log::error(format_args!("cannot include {}: it is larger than {} MiB", file.display(), MAX_FILE_BYTES >> 20));
        None
    });
    SourceFile { contents: contents.inspect(|text| allowlist.add(&path, text.clone())), path }
}

struct TooLong;

/// `None` if there is no file to read.
fn read(path: &Path, most_bytes: u64) -> Result<Option<Bytes>, TooLong> {
    let Ok(file) = crate::host::os::open_source(path) else { return Ok(None) };
    let Some(metadata) = file.metadata().ok().filter(std::fs::Metadata::is_file) else { return Ok(None) };
    if metadata.len() > most_bytes {
        return Err(TooLong);
    }
    let mut contents = Vec::new();
    Ok(file.take(most_bytes).read_to_end(&mut contents).ok().map(|_| contents.into()))
}
