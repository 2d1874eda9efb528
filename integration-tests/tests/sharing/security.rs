//! The promises of `docs/security.md` about connections and tokens.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use ferricl_integration_tests::{Cl, Daemon, Running, Transport, ferricl, role};
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{self, release};

use crate::{allocates, assert_fails, client, devices, ending, grpc, host_and_port, open, output, secret, token};

#[test]
fn one_address_is_all_that_a_program_needs() {
    if role().is_some() {
        let cl = Cl::new();
        let words: Vec<u32> = (0..3_000_000).collect();
        let kernel = cl.kernel("kernel void twice(global uint *x) { x[get_global_id(0)] *= 2; }", "twice");
        let buffer = cl.buffer(&words);
        cl.run(&kernel, &[buffer.arg()], &[words.len()], &[]);
        return assert!(cl.read(&buffer).into_iter().eq(words.iter().map(|word| word * 2)));
    }
    Daemon::start(Transport::Tls).client("program").expect_success();
}

#[test]
fn a_missing_or_wrong_token_and_a_wrong_fingerprint_are_refused_with_the_reason() {
    let daemon = Daemon::start(Transport::Tls);
    let (good, (start, _)) = (&daemon.address, daemon.address.split_once('=').unwrap());
    for (address, reason) in [
        (good.replace(&format!("{}@", secret(good)), ""), "it has no token"),
        (good.replace(secret(good), "fcl1_guess"), "the token is wrong"),
        (format!("{start}={}", "0".repeat(64)), "not the one in the address"),
        (format!("tcp://{}", host_and_port(good)), "needs a ferricl:// address"),
    ] {
        assert_fails(&mut devices(&address), reason);
        let mut clinfo = Running::start(ferricl().args(["run", "--server", &address, "--", "clinfo", "--list"]));
        clinfo.expect_success();
        let errors = clinfo.errors();
        assert!(errors.lines().count() == 1 && !errors.contains("fcl1_"), "{errors}");
        assert!(errors.contains(reason) && !clinfo.rest_of_output().contains("ferricl"), "{errors}");
    }
}

#[tokio::test]
async fn revoking_ends_a_tokens_sessions_and_builds_and_no_others() {
    let daemon = Daemon::start(Transport::Tls);
    let address = token(&daemon, "alice");
    let (mut alice, mut other) = (client(&address).await, client(&daemon.address).await);
    let (mut hers, mut theirs) = (open(&mut alice, "cpu0").await.unwrap(), open(&mut other, "cpu0").await.unwrap());
    let (_requests, mut build) = grpc::start_build(&mut alice, "#include \"never.h\"").await;
    build.message().await.unwrap();

    output(&mut daemon.manage("token revoke alice"));
    assert!(ending(&mut hers).await.contains("revoked"));
    assert!(build.message().await.unwrap_err().message().contains("revoked"));
    assert!(open(&mut alice, "cpu0").await.err().unwrap().message().contains("revoked"));
    assert_fails(&mut devices(&address), "revoked");
    assert!(allocates(&mut theirs, 1, 4).await);
}

#[test]
fn tokens_and_the_certificate_outlive_a_kill_and_no_secret_is_stored_or_logged() {
    let state = tempfile::tempdir().unwrap();
    let mut verbose = ferricl();
    verbose.env("FERRICL_LOG", "debug");
    let first = Daemon::start_with(Transport::Tls, verbose, Some(state.path()));
    let (kept, revoked) = (first.address.clone(), token(&first, "revoked"));
    output(&mut first.manage("token revoke revoked"));
    assert_fails(&mut devices(&revoked), "revoked");
    let shown = output(&mut devices(&kept)) + &output(&mut first.manage("token list --json"));
    assert!(!(shown + &first.process.errors()).contains("fcl1_"));
    for file in ["tokens", "tls"].iter().flat_map(|dir| fs::read_dir(state.path().join(dir)).unwrap()) {
        let path = file.unwrap().path();
        assert!(!fs::read_to_string(&path).unwrap().contains(secret(&kept)));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    drop(first);

    let second = Daemon::start_with(Transport::Tls, ferricl(), Some(state.path()));
    let moved = |address: &str| address.replace(host_and_port(address), host_and_port(&second.address));
    assert!(output(&mut devices(&moved(&kept))).contains("cpu0"));
    assert_fails(&mut devices(&moved(&revoked)), "revoked");
}

#[test]
fn only_admin_sock_and_admin_tokens_manage_the_daemon() {
    let (secure, insecure) = (Daemon::start(Transport::Tls), Daemon::start(Transport::Tcp));
    let list = |server: &str| {
        let mut command = ferricl();
        command.args(["token", "list", "--server", server]);
        command
    };
    let compute = format!("unix:{}/compute.sock", secure.runtime_dir().display());
    for server in [&compute, &secure.address, &insecure.address] {
        assert_fails(&mut list(server), "may not manage the daemon");
    }
    assert!(output(&mut list(&token(&secure, "boss --admin"))).contains("boss"));
    assert_eq!(fs::metadata(secure.runtime_dir().join("admin.sock")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_fails(&mut insecure.manage("token add alice"), "without --insecure");
}

#[tokio::test]
async fn a_new_buffer_holds_nothing_of_another_clients() {
    const SIZE: u64 = 1 << 20;
    let daemon = Daemon::start(Transport::Tls);
    for device in ["cpu0", "dsp0"] {
        let mut first = open(&mut client(&daemon.address).await, device).await.unwrap();
        let fill = v1::Fill { target: grpc::range(1, 0, SIZE), pattern: "mine".into() };
        let release = Command::Release(v1::Release { object: Some(release::Object::Memory(1)) });
        first.send([grpc::buffer(1, SIZE), grpc::enqueue(1, Operation::Fill(fill)), release]).await;
        assert_eq!(first.completion(1).await.unwrap().status, 0);

        let mut second = open(&mut client(&token(&daemon, device)).await, device).await.unwrap();
        second.send([grpc::buffer(1, SIZE), grpc::read(1, 1, 0, SIZE)]).await;
        second.completion(1).await.unwrap();
        assert!(second.data.len() as u64 == SIZE && second.data.iter().all(|&byte| byte == 0));
    }
}

#[test]
fn connect_saves_an_address_that_works_and_disconnect_forgets_it() {
    let (daemon, home) = (Daemon::start(Transport::Tls), tempfile::tempdir().unwrap());
    let user = |words: &[&str]| crate::with_config_home(home.path(), words);
    let saved = home.path().join("ferricl/servers");
    assert_fails(&mut user(&["connect", &daemon.address.replace("fcl1_", "x")]), "the token is wrong");
    assert!(!saved.exists());

    output(&mut user(&["connect", &token(&daemon, "replaced")]));
    let mut connect = Running::start(&mut user(&["connect"]));
    writeln!(connect.input(), "{}\r", daemon.address).unwrap();
    connect.expect_success();
    assert_eq!(fs::read_to_string(&saved).unwrap(), format!("# ferricl servers 1\n{}\n", daemon.address));
    assert_eq!(fs::metadata(&saved).unwrap().permissions().mode() & 0o077, 0);
    assert!(output(&mut user(&["devices"])).contains(host_and_port(&daemon.address)));
    assert!(output(&mut user(&["run", "--", "printenv", "FERRICL_SERVERS"])).contains(&daemon.address));
    let unaided = ["run", "--", "env", "-u", "FERRICL_SERVERS", "clinfo", "--list"];
    assert!(output(&mut user(&unaided)).contains("ferricl"));

    assert_fails(&mut user(&["disconnect", "elsewhere:1"]), "not among the saved");
    output(&mut user(&["disconnect", host_and_port(&daemon.address)]));
    assert!(!fs::read_to_string(&saved).unwrap().contains("fcl1_"));
}
