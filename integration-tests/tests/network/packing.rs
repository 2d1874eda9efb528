//! Compression, and uploads that the daemon has kept: how many bytes pass, and that they are the right ones.

use std::io::{Read, Write, stdin};
use std::net::TcpStream;
use std::process::Command;
use std::{fs, thread};

use ferricl_integration_tests::{
    Cl, Daemon, Running, Transport, device_id, eventually, ferricl, is_alive, output, rerun_as, role,
};
use ferricl_proto::PROTOCOL_VERSION;
use ferricl_proto::v1::packed::Content;
use ferricl_proto::v1::{CommandBatch, OpenSession, Packed, Packing};
use tonic::Code;

use crate::relay::Relay;
use crate::{go_on, serve};

const MIB: usize = 1 << 20;

fn random(length: usize, seed: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// LZ4 shrinks these about fivefold.
fn repetitive(length: usize, seed: usize) -> Vec<u8> {
    random(length / 8, seed).chunks(8).flat_map(|word| word.repeat(8)).collect()
}

fn packing(setting: &str, role: &str, address: &str) -> Command {
    let mut command = rerun_as(role, address);
    command.env("FERRICL_PACKING", setting);
    command
}

/// The bytes that pass the relay, both ways, while a command runs.
fn bytes_of(relay: &Relay, command: &mut Command) -> usize {
    let before = relay.state().bytes;
    Running::start(command).expect_success();
    relay.state().bytes - before
}

/// In a child: writes and reads back 8 MiB, half a MiB at a time.
fn write_and_read(kind: &str) {
    let cl = Cl::new();
    let mut buffer = cl.blank(MIB / 2);
    for turn in 0..16 {
        let seed = turn + 16 * std::process::id() as usize;
        let bytes = if kind == "random" { random(MIB / 2, seed) } else { repetitive(MIB / 2, seed) };
        cl.write(&mut buffer, &bytes);
        assert!(cl.read(&buffer) == bytes);
    }
}

#[test]
fn bytes_are_compressed_both_ways_and_random_ones_do_not_grow() {
    if let Some(kind) = role() {
        return write_and_read(&kind);
    }
    let (daemon, relay) = (serve(Transport::Tls, &[]), Relay::new());
    let address = relay.lead_to(&daemon.address);
    let [packed, random, plain] = [("always", "repetitive"), ("always", "random"), ("never", "repetitive")]
        .map(|(setting, kind)| bytes_of(&relay, &mut packing(setting, kind, &address)));
    assert!(packed < 4 * MIB && plain > 16 * MIB && random < plain + plain / 100, "{packed} {random} {plain}");
}

#[test]
fn a_slow_link_is_noticed_in_each_direction() {
    if let Some(kind) = role() {
        return write_and_read(&kind);
    }
    let (daemon, relay) = (serve(Transport::Tcp, &[]), Relay::new());
    relay.state().bytes_per_second = Some(4_000_000);
    let bytes = bytes_of(&relay, &mut packing("auto", "repetitive", &relay.lead_to(&daemon.address)));
    assert!(bytes < 8 * MIB, "{bytes}");
}

/// In a child: uploads 16 MiB as fifty tensors, of which some go inside their commands, and reads them back.
/// With the role `changed`, one byte of each is different.
fn upload_tensors(role: &str) {
    let cl = Cl::new();
    for (index, kib) in [8, 32, 100, 500, 1000].repeat(10).into_iter().enumerate() {
        let mut bytes = random(kib << 10, index);
        bytes[4000] ^= u8::from(role == "changed");
        let mut tensor = if index % 2 == 0 { cl.buffer(&bytes) } else { cl.blank(bytes.len()) };
        if index % 2 == 1 {
            cl.write(&mut tensor, &bytes);
        }
        assert!(cl.read(&tensor) == bytes);
    }
    if role == "first" {
        // Contents are stored in order. So once this one is no longer sent, all the tensors have been stored.
        let (stop, mut last) = (thread::spawn(|| stdin().read_line(&mut String::new())), cl.blank(8 << 10));
        while !stop.is_finished() {
            cl.write(&mut last, &[1_u8; 8 << 10]);
        }
    }
}

fn metric(port: &str, name: &str) -> usize {
    let (mut stream, mut page) = (TcpStream::connect(port.trim_end_matches("/metrics")).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.1\r\nhost: daemon\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    page.lines().find_map(|line| line.strip_prefix(&format!("ferricl_{name} "))).unwrap().parse().unwrap()
}

#[test]
fn a_second_run_does_not_send_its_tensors_again_but_another_user_does() {
    if let Some(role) = role() {
        return upload_tensors(&role);
    }
    let (daemon, relay) = (serve(Transport::Tls, &["--metrics", "127.0.0.1:0"]), Relay::new());
    let (metrics, own) = (daemon.process.line("metrics at http://"), relay.lead_to(&daemon.address));
    let uploaded = |role, address: &str| {
        let before = relay.state().bytes_to_daemon;
        Running::start(&mut packing("always", role, address)).expect_success();
        relay.state().bytes_to_daemon - before
    };
    let mut first = Running::start(&mut packing("always", "first", &own));
    let is_stored = || metric(&metrics, "uploads_saved_bytes_total") > 0 || !is_alive(first.pid());
    eventually("its tensors are stored", || is_stored().then_some(()));
    go_on(&mut first);
    first.expect_success();

    // The first pieces go before the daemon has said what it has.
    let again = uploaded("again", &own);
    assert!(again < MIB, "{again}");
    let other = relay.lead_to(output(&mut daemon.manage("token add other")).trim());
    assert!(uploaded("again", &other) > 16 * MIB);
    assert!((5 * MIB..8 * MIB).contains(&uploaded("changed", &own)), "only the first piece of each is sent again");
    output(&mut daemon.manage("token revoke other"));
    let namesake = relay.lead_to(output(&mut daemon.manage("token add other")).trim());
    assert!(uploaded("again", &namesake) > 16 * MIB);
    output(&mut daemon.manage("cache clear"));
    assert_eq!(metric(&metrics, "uploads_kept_bytes"), 0);
}

/// In a child: writes a few contents in any order, so that each is soon sent as a hash.
fn rewrite_until_told_to_stop() {
    let (cl, mut choose) = (Cl::new(), fastrand::Rng::with_seed(2));
    let mut buffers = [8 << 10, 24 << 10, 120 << 10].map(|size| cl.blank(size));
    println!("\npaused");
    let stop = thread::spawn(|| stdin().read_line(&mut String::new()));
    while !stop.is_finished() {
        let (buffer, seed) = (&mut buffers[choose.usize(..3)], choose.usize(..12));
        let bytes = if seed % 2 == 0 { random(buffer.length, seed) } else { repetitive(buffer.length, seed) };
        cl.write(buffer, &bytes);
        assert!(cl.read(buffer) == bytes);
    }
}

#[test]
fn packed_bytes_are_exact_through_cuts_while_a_full_cache_is_cleared() {
    if role().is_some() {
        return rewrite_until_told_to_stop();
    }
    let config = tempfile::NamedTempFile::new().unwrap();
    fs::write(&config, "cache.uploads = \"2MiB\"").unwrap();
    let options = ["--resume-grace", "1h", "--metrics", "127.0.0.1:0", "--config", config.path().to_str().unwrap()];
    let (daemon, relay) = (Daemon::start_with_options(Transport::Tcp, ferricl(), None, &options), Relay::new());
    let metrics = daemon.process.line("metrics at http://");
    let mut client = Running::start(&mut packing("always", "client", &relay.lead_to(&daemon.address)));
    client.line("paused");
    relay.cut_at_random(Some(3));
    for goal in [100, 200, 300] {
        let is_done = || relay.state().cuts >= goal && metric(&metrics, "uploads_saved_bytes_total") > 0;
        eventually("it has been cut", || (is_done() || !is_alive(client.pid())).then_some(()));
        assert!(metric(&metrics, "uploads_kept_bytes") <= 2 * MIB);
        output(&mut daemon.manage("cache clear"));
    }
    relay.cut_at_random(None);
    assert!(is_alive(client.pid()), "{}", client.errors());
    go_on(&mut client);
    client.expect_success();
    assert!(metric(&metrics, "compression_saved_bytes_total") > 0);
}

#[test]
fn a_daemon_may_be_told_to_keep_nothing() {
    if let Some(kind) = role() {
        return write_and_read(&kind);
    }
    let config = tempfile::NamedTempFile::new().unwrap();
    fs::write(&config, "cache.keep_uploads = false").unwrap();
    let daemon = serve(Transport::Tcp, &["--metrics", "127.0.0.1:0", "--config", config.path().to_str().unwrap()]);
    Running::start(&mut packing("always", "repetitive", &daemon.address)).expect_success();
    assert_eq!(metric(&daemon.process.line("metrics at http://"), "uploads_kept_bytes"), 0);
}

#[tokio::test]
async fn a_bad_packed_message_ends_only_its_session_and_says_why() {
    let daemon = serve(Transport::Tcp, &[]);
    let patience = std::time::Duration::from_secs(120);
    let mut client = ferricl_net::connect::connect(&daemon.address.parse().unwrap(), patience).await.unwrap().client;
    for (content, size, reason) in [
        (Content::Hash(vec![0; 32].into()), 0, "nothing that the daemon has named"),
        (Content::Lz4(vec![0xff; 99].into()), u32::MAX, "over 512 KiB"),
        (Content::Lz4(vec![0xff; 99].into()), 99, "garbled"),
    ] {
        let (device_id, packing) = (device_id().into(), Packing::Always.into());
        let open = Some(OpenSession { version: PROTOCOL_VERSION, device_id, packing, ..Default::default() });
        let packed = Some(Packed { content: Some(content), size, ..Default::default() });
        let batches = [CommandBatch { open, ..Default::default() }, CommandBatch { packed, ..Default::default() }];
        let mut reports = client.execute(tokio_stream::iter(batches)).await.unwrap().into_inner();
        let status = loop {
            match reports.message().await {
                Ok(batch) => assert!(batch.is_some_and(|batch| batch.reports.is_empty())),
                Err(status) => break status,
            }
        };
        assert!(status.code() == Code::InvalidArgument && status.message().contains(reason), "{status}");
    }
}
