//! mDNS, between two network namespaces that a cable joins.

use std::process::Command;

use ferricl_integration_tests::{Running, built, eventually, ferricl};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{assert_fails, output};

/// A network namespace, which lasts as long as its holder.
struct Host(Running);

impl Host {
    fn hold(mut unshare: Command) -> Self {
        let holder = Running::start(unshare.args(["--net", "sh", "-c", "echo ready; exec cat"]));
        holder.line("ready");
        Self(holder)
    }

    /// A board at 192.0.2.1, and a desk at 192.0.2.2.
    fn pair() -> (Self, Self) {
        let mut unshare = Command::new("unshare");
        unshare.arg("--map-root-user");
        let board = Self::hold(unshare);
        let desk = Self::hold(board.command("unshare"));
        board.shell(&format!("ip link add cable type veth peer name cable netns {}", desk.0.pid()));
        for (host, number) in [(&board, 1), (&desk, 2)] {
            host.shell(&format!(
                "ip address add 192.0.2.{number}/24 dev cable; ip link set cable up; ip link set lo up"
            ));
        }
        (board, desk)
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--user", "--preserve-credentials", "--net", "--target", &self.0.pid().to_string()]).arg(program);
        command
    }

    fn shell(&self, script: &str) {
        output(self.command("sh").args(["-ec", script]));
    }

    fn serve(&self, options: &[&str]) -> (Running, TempDir) {
        let dir = tempfile::tempdir().unwrap();
        let mut command = self.command(built("ferricl"));
        command.args(["serve", "--agents", "cpu", "--runtime-dir"]).arg(dir.path()).arg("--state-dir").arg(dir.path());
        let daemon = Running::start(command.args(options));
        daemon.line("listening on");
        (daemon, dir)
    }

    /// Waits until exactly this many daemons answer.
    fn discover(&self, count: usize) -> Vec<Value> {
        eventually("the daemons answer", || {
            let discover = Running::start(self.command(built("ferricl")).args(["discover", "--json"]));
            let answer: Value = serde_json::from_str(&discover.rest_of_output()).unwrap();
            answer["daemons"].as_array().cloned().filter(|daemons| daemons.len() == count)
        })
    }
}

#[test]
fn a_daemon_that_announces_itself_is_found_and_nothing_is_trusted() {
    let name = r"Bench 2.b \ é $(x)";
    let (board, desk) = Host::pair();
    let _quiet = board.serve(&["--listen", "0.0.0.0:7071"]);
    let (mut daemon, _dir) = board.serve(&["--listen", "0.0.0.0:7070", "--announce-as", name]);
    let release = env!("CARGO_PKG_VERSION");
    assert_eq!(
        desk.discover(1),
        [
            json!({"name": name, "addresses": ["192.0.2.1:7070"], "security": "tls", "release": release, "devices": ["cpu0"]})
        ]
    );

    let config = tempfile::tempdir().unwrap();
    let at_desk = |words: &[&str]| {
        let mut command = desk.command(built("ferricl"));
        command.args(words).env("XDG_CONFIG_HOME", config.path());
        command
    };
    let table = eventually("the table has it", || {
        Some(Running::start(&mut at_desk(&["discover"])).rest_of_output()).filter(|table| !table.is_empty())
    });
    assert!(table.contains(&format!("{name}  192.0.2.1:7070  tls")), "{table}");
    assert_eq!(config.path().read_dir().unwrap().count(), 0);
    assert_fails(&mut at_desk(&["connect", "tcp://192.0.2.1:7070"]), "needs a ferricl:// address");

    daemon.signal(Signal::TERM);
    daemon.expect_success();
    assert_fails(&mut at_desk(&["discover"]), "no daemon answered");
}

#[test]
fn two_daemons_of_one_name_are_both_found() {
    let (board, desk) = Host::pair();
    let _first = board.serve(&["--listen", "192.0.2.1:7070", "--announce", "--insecure"]);
    desk.discover(1);
    let _second = desk.serve(&["--listen", "0.0.0.0:7070", "--announce"]);
    let mut found =
        Vec::from_iter(desk.discover(2).iter().map(|one| format!("{} {}", one["addresses"], one["security"])));
    found.sort();
    assert_eq!(found, [r#"["192.0.2.1:7070"] "none""#, r#"["192.0.2.2:7070"] "tls""#]);
}

#[test]
fn what_cannot_be_announced_is_refused() {
    let check = |options: &[&str], reason| assert_fails(ferricl().args(["serve", "--check"]).args(options), reason);
    check(&["--announce", "--runtime-dir", "."], "nothing to announce");
    check(&["--announce-as", "a\x1b[2J"], "no control characters");
    check(&["--announce-as", &"a".repeat(59)], "1 to 58 bytes");

    let ((board, _), dir) = (Host::pair(), tempfile::tempdir().unwrap());
    let mut serve = board.command(built("ferricl"));
    serve.args(["serve", "--agents", "cpu", "--announce", "--listen", "127.0.0.1:7070"]);
    assert_fails(serve.arg("--runtime-dir").arg(dir.path()).arg("--state-dir").arg(dir.path()), "no other machine");
}

#[test]
fn the_services_address_takes_both_families_and_a_link_local_address_keeps_its_zone() {
    let (board, desk) = Host::pair();
    for (host, number) in [(&board, 1), (&desk, 2)] {
        host.shell(&format!("ip address add fe80::{number}/64 dev cable nodad; echo 1 >/proc/sys/net/ipv6/bindv6only"));
    }
    let reaches = |address: &str| {
        let mut devices = desk.command(built("ferricl"));
        assert!(output(devices.args(["devices", "--server", address])).contains("cpu0"));
    };
    let manifest = include_str!("../../../deploy/kubernetes/service/listen.yaml");
    let listen = manifest.split_once("--listen, \"").unwrap().1.split_once('"').unwrap().0;
    let _everywhere = board.serve(&["--listen", listen, "--insecure", "--announce"]);
    reaches("tcp://192.0.2.1:7070");
    let found = eventually("it announces a link-local address", || {
        let addresses = desk.discover(1)[0]["addresses"].take();
        Some(addresses.as_array()?.iter().filter_map(Value::as_str).find(|it| it.starts_with("[fe80::1%"))?.to_owned())
    });
    reaches(&format!("tcp://{found}"));

    let (_on_the_link, dir) = board.serve(&["--listen", "[fe80::1%cable]:7071"]);
    let address = output(ferricl().args(["token", "add", "desk", "--runtime-dir"]).arg(dir.path()));
    assert!(address.contains("@[fe80::1%cable]:7071#"), "{address}");
    reaches(&address);
}

#[test]
fn other_machines_see_users_in_the_metrics_only_if_the_operator_says_so() {
    let (board, desk) = Host::pair();
    for (options, is_shown) in
        [(&["--metrics", "0.0.0.0:1"][..], false), (&["--metrics", "0.0.0.0:2", "--metrics-users"], true)]
    {
        let (_daemon, dir) = board.serve(options);
        let server = format!("unix:{}/compute.sock", dir.path().display());
        Running::start(ferricl().args(["doctor", "--server", &server])).line("ok    test kernel");
        let names_a_user = |host: &Host, ip: &str| {
            let socket = options[1].replace("0.0.0.0:", &format!("/dev/tcp/{ip}/"));
            let script = format!("exec 3<>{socket}; printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3");
            let page = output(host.command("bash").args(["-ec", &script]));
            assert!(page.contains("ferricl_sessions_opened_total 1"), "{page}");
            page.contains("user=\"uid:")
        };
        assert_eq!([names_a_user(&board, "127.0.0.1"), names_a_user(&desk, "192.0.2.1")], [true, is_shown]);
    }
}
