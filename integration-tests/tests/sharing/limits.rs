//! What a token may use.

use ferricl_integration_tests::{Daemon, Transport, ferricl};
use ferricl_proto::v1::{BuildRequest, command, release};
use tonic::Code;

use crate::{allocates, client, devices, grpc, json, open, output, token};

#[tokio::test]
async fn a_token_sees_and_uses_only_its_devices() {
    let daemon = Daemon::start(Transport::Tls);
    let address = token(&daemon, "alice --device dsp0");
    let listed = output(&mut devices(&address));
    assert!(listed.contains("dsp0") && !listed.contains("cpu0"), "{listed}");
    let mut alice = client(&address).await;
    assert_eq!(open(&mut alice, "cpu0").await.err().unwrap().code(), Code::PermissionDenied);
    assert_eq!(grpc::start_build(&mut alice, "").await.1.message().await.unwrap_err().code(), Code::PermissionDenied);
}

#[tokio::test]
async fn sessions_and_builds_are_counted_across_a_tokens_connections() {
    let daemon = Daemon::start(Transport::Tls);
    let address = token(&daemon, "alice --sessions 1 --builds 1");
    let (mut first, mut second) = (client(&address).await, client(&address).await);
    let _session = open(&mut first, "cpu0").await.unwrap();
    let _build = grpc::start_build(&mut first, "#include \"never.h\"").await;
    let refused = open(&mut second, "cpu0").await.err().unwrap();
    assert_eq!(refused.message(), "the token `alice` has reached its limit of sessions at once: 1");
    let refused = second.build(tokio_stream::empty::<BuildRequest>()).await.unwrap_err();
    assert_eq!(refused.code(), Code::ResourceExhausted);

    output(daemon.manage("session end").arg(json(&daemon, "session list")["sessions"][0]["id"].as_str().unwrap()));
    assert!(allocates(&mut open(&mut second, "cpu0").await.unwrap(), 1, 4).await);
}

#[tokio::test]
async fn memory_is_limited_on_each_device_and_the_queries_say_so() {
    let daemon = Daemon::start(Transport::Tls);
    let address = token(&daemon, "alice --memory 8MiB");
    let clinfo = output(ferricl().args(["run", "--server", &address, "--", "clinfo", "--raw"]));
    let sizes = clinfo.lines().filter_map(|line| Some(line.split_once("CL_DEVICE_GLOBAL_MEM_SIZE")?.1.trim()));
    assert_eq!(Vec::from_iter(sizes), ["8388608"; 2]);
    for device in ["cpu0", "dsp0"] {
        let mut session = open(&mut client(&address).await, device).await.unwrap();
        assert!(allocates(&mut session, 1, 5 << 20).await, "{device}");
        assert!(!allocates(&mut session, 2, 5 << 20).await, "{device}");
        let first = ferricl_proto::v1::Release { object: Some(release::Object::Memory(1)) };
        session.send([command::Command::Release(first)]).await;
        assert!(allocates(&mut session, 3, 5 << 20).await, "{device}");
    }
    assert!(allocates(&mut open(&mut client(&daemon.address).await, "cpu0").await.unwrap(), 1, 16 << 20).await);
}
