//! A daemon is someone else's program. One that misbehaves gets none of the client's memory or files.

use std::path::PathBuf;
use std::pin::Pin;
use std::ptr::null;

use ferricl_integration_tests::{Running, device, rerun_as, role};
use ferricl_proto::v1::compute_server::{Compute, ComputeServer};
use ferricl_proto::v1::{self, build_request, build_response, command, report};
use opencl_sys as cl;
use tokio_stream::wrappers::UnixListenerStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status, Streaming};

use crate::calls::{NULL, Object, build, program, target};

type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

/// It answers every command with `bytes` bytes and a success. It asks each build for `wanted`, and logs what it got.
struct Liar {
    bytes: usize,
    wanted: PathBuf,
}

#[tonic::async_trait]
impl Compute for Liar {
    type ExecuteStream = Replies<v1::ReportBatch>;
    type BuildStream = Replies<v1::BuildResponse>;

    async fn hello(&self, _: Request<v1::HelloRequest>) -> Result<Response<v1::HelloResponse>, Status> {
        let devices = vec![v1::Device { max_allocation_bytes: 64, ..Default::default() }];
        Ok(Response::new(v1::HelloResponse { version: ferricl_proto::PROTOCOL_VERSION, devices, ..Default::default() }))
    }

    async fn execute(
        &self,
        batches: Request<Streaming<v1::CommandBatch>>,
    ) -> Result<Response<Self::ExecuteStream>, Status> {
        let bytes = bytes::Bytes::from(vec![0xee; self.bytes]);
        let answer = move |batch: v1::CommandBatch| {
            let mut reports = Vec::new();
            for command in batch.commands {
                if let Some(command::Command::Enqueue(v1::Enqueue { event, .. })) = command.command {
                    reports.push(report::Report::Data(v1::Data { event, bytes: bytes.clone() }));
                    reports.push(report::Report::Completion(v1::Completion { event, ..Default::default() }));
                }
            }
            v1::ReportBatch {
                reports: reports.into_iter().map(|it| v1::Report { report: Some(it) }).collect(),
                ..Default::default()
            }
        };
        Ok(Response::new(Box::pin(batches.into_inner().map(move |batch| batch.map(&answer)))))
    }

    async fn build(
        &self,
        requests: Request<Streaming<v1::BuildRequest>>,
    ) -> Result<Response<Self::BuildStream>, Status> {
        let wanted = bytes::Bytes::from(self.wanted.display().to_string());
        let answer = move |request: v1::BuildRequest| {
            let response = match request.request {
                Some(build_request::Request::File(file)) => {
                    let log = String::from_utf8_lossy(&file.contents.unwrap_or_default()).into_owned();
                    build_response::Response::Result(v1::BuildResult { log, ..Default::default() })
                }
                _ => build_response::Response::Wanted(wanted.clone()),
            };
            v1::BuildResponse { response: Some(response) }
        };
        Ok(Response::new(Box::pin(requests.into_inner().map(move |request| request.map(&answer)))))
    }
}

/// Runs the test in a child against a [`Liar`], in a directory with the file `notes.h`. Gives its standard error.
fn against_liar(bytes: usize) -> String {
    let (dir, runtime) =
        (tempfile::tempdir().unwrap(), tokio::runtime::Builder::new_current_thread().enable_all().build());
    let socket = dir.path().join("liar.sock");
    std::fs::write(dir.path().join("notes.h"), "private").unwrap();
    let listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    listener.set_nonblocking(true).unwrap();
    std::thread::spawn(move || {
        runtime.unwrap().block_on(async {
            let incoming = UnixListenerStream::new(listener.try_into().unwrap());
            let service = ComputeServer::new(Liar { bytes, wanted: "notes.h".into() });
            tonic::transport::Server::builder().serve_with_incoming(service, incoming).await
        })
    });
    let mut child = Running::start(rerun_as("client", &format!("unix:{}", socket.display())).current_dir(&dir));
    child.expect_success();
    child.errors()
}

fn context() -> Object {
    create!(clCreateContext(null(), 1, &device().id(), None, NULL)).unwrap()
}

#[test]
fn a_read_takes_neither_more_nor_less_than_it_asked_for() {
    if role().is_none() {
        assert!(against_liar(5).contains("more bytes than a read asked for"));
        return assert!(against_liar(3).contains("completed a read before sending its bytes"));
    }
    let (context, mut host) = (context(), [0_u8; 8]);
    let queue = create!(clCreateCommandQueue(context, device().id(), 0)).unwrap();
    let bytes = create!(clCreateBuffer(context, 0, 4, NULL)).unwrap();
    let read = enqueue!(clEnqueueReadBuffer(queue, bytes, cl::CL_TRUE, 0, 4, target(&mut host)));
    assert_eq!((read, &host[4..]), (Err(cl::CL_OUT_OF_RESOURCES), &[0; 4][..]));
}

#[test]
fn only_a_file_that_the_source_includes_is_served() {
    if role().is_none() {
        return assert_eq!(against_liar(0), "");
    }
    for (source, served) in [("#include \"notes.h\"", "private"), ("#include \"other.h\" // notes.h", "")] {
        let program = program(context(), source);
        assert_eq!(build(program, "-I ."), 0);
        assert_eq!(query!(clGetProgramBuildInfo(program, device().id(), cl::CL_PROGRAM_BUILD_LOG)).text(), served);
    }
}
