//! A plain gRPC client, which checks nothing that the ICD would.

use std::time::Duration;

use bytes::Bytes;
use ferricl_integration_tests::{Daemon, device_id};
use ferricl_net::connect::{Channel, connect};
use ferricl_proto::PROTOCOL_VERSION;
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::compute_client::ComputeClient;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{self, build_request, build_response};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

pub const PATIENCE: Duration = Duration::from_secs(120);

pub type Client = ComputeClient<Channel>;

pub async fn client(daemon: &Daemon) -> Client {
    connect(&daemon.address.parse().unwrap(), PATIENCE).await.unwrap().client
}

/// Builds a source whose `#include`s are answered from `files`.
pub async fn build(client: &mut Client, source: &str, files: &[(&str, &str)]) -> v1::BuildResult {
    finish_build(start_build(client, source).await, files).await
}

pub async fn build_for(client: &mut Client, device: &str, source: &str) -> v1::BuildResult {
    finish_build(start_build_for(client, device, source).await, &[]).await
}

type Build = (mpsc::Sender<v1::BuildRequest>, Streaming<v1::BuildResponse>);

async fn finish_build((requests, mut responses): Build, files: &[(&str, &str)]) -> v1::BuildResult {
    loop {
        match timeout(PATIENCE, responses.message()).await.unwrap().unwrap().unwrap().response.unwrap() {
            build_response::Response::Result(result) => return result,
            build_response::Response::Wanted(path) => {
                let found =
                    files.iter().find(|(name, _)| *name == str::from_utf8(&path).unwrap().trim_start_matches("./"));
                let file = v1::SourceFile { path, contents: found.map(|(_, text)| text.to_string().into()) };
                requests.send(v1::BuildRequest { request: Some(build_request::Request::File(file)) }).await.unwrap();
            }
        }
    }
}

pub async fn start_build(client: &mut Client, source: &str) -> Build {
    start_build_for(client, device_id(), source).await
}

async fn start_build_for(client: &mut Client, device: &str, source: &str) -> Build {
    let inputs = vec![v1::BuildInput { input: Some(v1::build_input::Input::Source(source.to_owned().into())) }];
    let job = v1::BuildJob {
        device_id: device.into(),
        output: v1::BinaryType::Executable.into(),
        inputs,
        ..Default::default()
    };
    let (requests, stream) = mpsc::channel(1);
    requests.send(v1::BuildRequest { request: Some(build_request::Request::Job(job)) }).await.unwrap();
    (requests, client.build(ReceiverStream::new(stream)).await.unwrap().into_inner())
}

pub struct Session {
    commands: mpsc::Sender<v1::CommandBatch>,
    reports: Streaming<v1::ReportBatch>,
    /// The bytes of reads so far.
    pub data: Vec<u8>,
}

impl Session {
    pub async fn open(client: &mut Client) -> Self {
        let open = v1::OpenSession {
            version: PROTOCOL_VERSION,
            device_id: device_id().into(),
            client_name: "test".into(),
            ..Default::default()
        };
        Self::try_open(client, Some(open)).await.unwrap()
    }

    pub async fn try_open(client: &mut Client, open: Option<v1::OpenSession>) -> Result<Self, Status> {
        let (commands, stream) = mpsc::channel(1);
        commands.send(v1::CommandBatch { open, commands: Vec::new(), ..Default::default() }).await.unwrap();
        let reports = client.execute(ReceiverStream::new(stream)).await?.into_inner();
        Ok(Self { commands, reports, data: Vec::new() })
    }

    pub async fn send(&self, commands: impl IntoIterator<Item = Command>) {
        assert!(self.offer(commands).await, "the session has ended");
    }

    /// Whether the session still took them.
    pub async fn offer(&self, commands: impl IntoIterator<Item = Command>) -> bool {
        let commands = commands.into_iter().map(|command| v1::Command { command: Some(command) }).collect();
        self.commands.send(v1::CommandBatch { open: None, commands, ..Default::default() }).await.is_ok()
    }

    /// Waits for `event` to end, or for the session to.
    pub async fn completion(&mut self, event: u64) -> Result<v1::Completion, Status> {
        loop {
            let batch = timeout(PATIENCE, self.reports.message()).await.unwrap()?.expect("the stream ended quietly");
            for report in batch.reports {
                match report.report.unwrap() {
                    Report::Data(data) => self.data.extend(data.bytes),
                    Report::Completion(completion) if completion.event == event => return Ok(completion),
                    _ => {}
                }
            }
        }
    }

    /// Starts kernel `k(global int *)` of `binary` on one item, as event 1, with buffer 1.
    pub async fn launch(&self, binary: Bytes) {
        self.send([buffer(1, 4)].into_iter().chain(launch(1, binary))).await;
    }
}

/// Starts kernel `k(global int *)` of `binary` on one item, with buffer 1.
pub fn launch(event: u64, binary: Bytes) -> [Command; 3] {
    let arguments = vec![v1::Argument { argument: Some(v1::argument::Argument::Memory(1)) }];
    let launch = v1::Launch { kernel: 1, arguments, dimensions: 1, global_size: row(1), ..Default::default() };
    [
        Command::CreateProgram(v1::CreateProgram { program: 1, binary }),
        Command::CreateKernel(v1::CreateKernel { kernel: 1, program: 1, name: "k".into() }),
        enqueue(event, Operation::Launch(launch)),
    ]
}

/// What kernel `k(global int *)` of a source stores.
pub async fn evaluate(daemon: &Daemon, source: &str, files: &[(&str, &str)]) -> i32 {
    let mut client = client(daemon).await;
    let built = build(&mut client, source, files).await;
    assert_eq!(built.status, 0, "{}", built.log);
    let mut session = Session::open(&mut client).await;
    session.launch(built.binary).await;
    assert_eq!(session.completion(1).await.unwrap().reason, "");
    session.send([read(2, 1, 0, 4)]).await;
    session.completion(2).await.unwrap();
    i32::from_ne_bytes(session.data.try_into().unwrap())
}

fn row(x: u64) -> Option<v1::Triple> {
    Some(v1::Triple { x, y: 1, z: 1 })
}

pub fn range(memory: u64, offset: u64, size: u64) -> Option<v1::Region> {
    let start = Some(v1::region::Start::Buffer(v1::BufferLayout { offset, ..Default::default() }));
    Some(v1::Region { memory, size: row(size), start })
}

pub fn buffer(memory: u64, size: u64) -> Command {
    Command::CreateBuffer(v1::CreateBuffer { memory, size, ..Default::default() })
}

pub fn enqueue(event: u64, operation: Operation) -> Command {
    Command::Enqueue(v1::Enqueue { event, report: true, operation: Some(operation), ..Default::default() })
}

pub fn read(event: u64, memory: u64, offset: u64, size: u64) -> Command {
    enqueue(event, Operation::Read(v1::Read { source: range(memory, offset, size), ..Default::default() }))
}
