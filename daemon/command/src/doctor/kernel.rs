//! Builds and runs one small kernel, over plain gRPC.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use ferricl_net::connect::Channel;
use ferricl_proto::PROTOCOL_VERSION;
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::compute_client::ComputeClient;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{self, Triple, report};

use crate::table::explain;

const SOURCE: &str = "kernel void squares(global uint *out) { uint i = get_global_id(0); out[i] = i * i; }";
const ITEMS: u32 = 1000;
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub async fn run_test_kernel(mut client: ComputeClient<Channel>, device_id: &str) -> anyhow::Result<()> {
    let run = async {
        let binary = build(&mut client, device_id).await?;
        execute(&mut client, device_id, binary).await
    };
    let results = tokio::time::timeout(TIME_LIMIT, run).await.context("it did not finish within a minute")??;
    ensure!(results.into_iter().eq((0..ITEMS).flat_map(|i| (i * i).to_le_bytes())), "its results are wrong");
    Ok(())
}

async fn build(client: &mut ComputeClient<Channel>, device_id: &str) -> anyhow::Result<Bytes> {
    let job = v1::BuildJob {
        device_id: device_id.into(),
        output: v1::BinaryType::Executable.into(),
        inputs: vec![v1::BuildInput { input: Some(v1::build_input::Input::Source(SOURCE.into())) }],
        ..Default::default()
    };
    let result = crate::build::build(client, job, |_| None).await?;
    ensure!(result.status == 0, "it does not build: {}", result.log.trim());
    Ok(result.binary)
}

async fn execute(client: &mut ComputeClient<Channel>, device_id: &str, binary: Bytes) -> anyhow::Result<Vec<u8>> {
    let (queue, memory, program, kernel, size) = (1, 2, 3, 4, u64::from(ITEMS) * 4);
    let row = |x| Some(Triple { x, y: 1, z: 1 });
    let enqueue = |event, operation| {
        Command::Enqueue(v1::Enqueue { queue, event, operation: Some(operation), ..Default::default() })
    };
    let arguments = vec![v1::Argument { argument: Some(v1::argument::Argument::Memory(memory)) }];
    let launch = v1::Launch { kernel, arguments, dimensions: 1, global_size: row(ITEMS.into()), ..Default::default() };
    let all = v1::Region { memory, size: row(size), start: Some(v1::region::Start::Buffer(Default::default())) };
    let commands = [
        Command::CreateQueue(v1::CreateQueue { queue, ..Default::default() }),
        Command::CreateBuffer(v1::CreateBuffer { memory, size, ..Default::default() }),
        Command::CreateProgram(v1::CreateProgram { program, binary }),
        Command::CreateKernel(v1::CreateKernel { kernel, program, name: "squares".into() }),
        enqueue(5, Operation::Launch(launch)),
        enqueue(6, Operation::Read(v1::Read { source: Some(all), ..Default::default() })),
    ];
    let open = v1::OpenSession {
        version: PROTOCOL_VERSION,
        device_id: device_id.into(),
        client_name: "ferricl doctor".into(),
        ..Default::default()
    };
    let commands = commands.map(|command| v1::Command { command: Some(command) }).into();
    let reports =
        client.execute(tokio_stream::once(v1::CommandBatch { open: Some(open), commands, ..Default::default() })).await;
    let (mut reports, mut results) = (reports.map_err(explain)?.into_inner(), Vec::new());
    while let Some(batch) = reports.message().await.map_err(explain)? {
        for report in batch.reports {
            match report.report {
                Some(report::Report::Data(data)) => results.extend(data.bytes),
                Some(report::Report::Completion(completion)) if completion.status < 0 => bail!(completion.reason),
                _ => {}
            }
        }
    }
    Ok(results)
}
