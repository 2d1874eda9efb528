//! Several servers as a pool, and waiting for a turn.

use ferricl_integration_tests::{Daemon, Running, Transport, assert_fails, eventually, ferricl, rerun_as};

use crate::reaching::acted_as_program;
use crate::{client, devices, grpc, json, open, output, token};

/// The sessions that a daemon has ever had.
fn served(daemon: &Daemon) -> u64 {
    let users = json(daemon, "usage")["users"].take();
    users.as_array().unwrap().iter().map(|user| user["sessions"].as_str().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn a_drained_server_offers_no_device() {
    let daemon = Daemon::start(Transport::Tls);
    output(&mut daemon.manage("device drain cpu0"));
    assert!(!output(&mut devices(&daemon.address)).contains("cpu0"));
    let listed = |wanted| {
        output(ferricl().args(["run", "--server", &daemon.address, "--device", wanted, "--", "clinfo", "--list"]))
    };
    assert!(listed("dsp").contains("ferricl") && !listed("").contains("ferricl"));
    assert_fails(&mut daemon.manage("health --ready"), "drained");
    output(&mut daemon.manage("device drain dsp0"));
    assert_fails(&mut devices(&daemon.address), "offers no device");
    assert!(!listed("all").contains("ferricl"));
    assert_fails(&mut daemon.manage("health --ready"), "drained");
    output(&mut daemon.manage("health"));
}

#[tokio::test]
async fn a_program_gets_the_least_loaded_server_that_has_room_for_it() {
    if acted_as_program(16) {
        return;
    }
    let daemons = [Daemon::start(Transport::Tls), Daemon::start(Transport::Tls)];
    let addresses = daemons.each_ref().map(|daemon| token(daemon, "alice --sessions 1"));
    let pool = format!("unix:{}/absent,{}", daemons[0].runtime_dir().display(), addresses.join(","));
    let chosen = || {
        let before = daemons.each_ref().map(served);
        let mut program = Running::start(rerun_as("program", &pool).env("FERRICL_POOL", "1"));
        program.expect_success();
        assert_eq!(program.errors(), "");
        let is_over = |daemon| !output(&mut Daemon::manage(daemon, "session list")).contains("sharing");
        eventually("its session ends", || daemons.iter().all(is_over).then_some(()));
        (0..2).find(|&index| served(&daemons[index]) > before[index]).unwrap()
    };
    let listed =
        output(ferricl().args(["run", "--pool", "--server", &pool, "--device", "cpu", "--", "clinfo", "--list"]));
    assert_eq!(listed.matches("Device #").count(), 1, "{listed}");

    let mut others = client(&daemons[0].address).await;
    let _load = [open(&mut others, "cpu0").await.unwrap(), open(&mut others, "cpu0").await.unwrap()];
    assert_eq!(chosen(), 1);
    output(&mut daemons[1].manage("device drain cpu0"));
    assert_eq!(chosen(), 0);
    output(&mut daemons[1].manage("device enable cpu0"));
    let _her_only_session = open(&mut client(&addresses[1]).await, "cpu0").await.unwrap();
    assert_eq!(chosen(), 0);
}

#[tokio::test]
async fn at_a_limit_a_program_waits_its_turn_for_the_stated_time() {
    if acted_as_program(16) {
        return;
    }
    let daemon = Daemon::start(Transport::Tls);
    let address = token(&daemon, "alice --sessions 1 --builds 1");
    let mut alice = client(&address).await;
    let _session = open(&mut alice, "cpu0").await.unwrap();
    let program = |seconds| {
        let mut command = rerun_as("program", &address);
        command.env("FERRICL_QUEUE_SECONDS", seconds);
        command
    };
    assert_fails(&mut program("0.2"), "limit of sessions at once: 1, and no turn came within 0.");

    let (requests, mut build) = grpc::start_build(&mut alice, "#include \"never.h\"").await;
    build.message().await.unwrap();
    let mut patient = Running::start(&mut program("600"));
    daemon.process.errors_with(&["waiting: the token `alice` has reached its limit of builds"]);
    drop(requests);
    build.message().await.unwrap_err();
    let is_waiting =
        || daemon.process.errors().matches("waiting: the token `alice` has reached its limit of s").count() == 2;
    eventually("it waits for a session", || is_waiting().then_some(()));
    output(daemon.manage("session end").arg(json(&daemon, "session list")["sessions"][0]["id"].as_str().unwrap()));
    patient.expect_success();
}
