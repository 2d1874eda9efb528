//! Checks the connection to one server, its sandbox and its devices.

use ferricl_net::address::Address;
use ferricl_net::connect::{Connection, connect};

use super::kernel::run_test_kernel;
use crate::options::named_limit;
use crate::report::{Report, problem};

/// Whether the server answered.
pub async fn check_server(address: &Address, report: &mut Report) -> bool {
    let Connection { client, hello } = match connect(address, named_limit()).await {
        Ok(connection) => connection,
        Err(error) => {
            let fix = match address {
                Address::Unix(_) => {
                    "start `ferricl serve` as a user whose socket you may write to, or set FERRICL_SERVERS"
                }
                Address::Tls { .. } => "check that the daemon runs, or ask its operator for a new `ferricl token add`",
                Address::Tcp { .. } => "start `ferricl serve --listen HOST:PORT --insecure` there, and open the port",
            };
            report.add("connection", Err(problem(error, fix)));
            return false;
        }
    };
    report.add("connection", Ok(format!("{address} is ferricl {}, protocol version {}", hello.release, hello.version)));
    let sandbox = match hello.missing_sandbox_layers.as_slice() {
        [] => Ok("seccomp, Landlock and namespaces confine each worker".into()),
        missing => Err(problem(
            format!("seccomp confines each worker, but {}", missing.join("; and ")),
            "on the server, enable Landlock (`lsm=landlock,...`) and allow unprivileged user namespaces",
        )),
    };
    report.add("sandbox", sandbox);
    if hello.devices.is_empty() {
        report.add(
            "devices",
            Err(problem("the server offers none", "on the server, `ferricl device list` and `ferricl doctor` say why")),
        );
    }
    for (id, reason) in &hello.broken_devices {
        let fix = "on the server, do what that says, and then run `ferricl device reset` on the device";
        report.add("devices", Err(problem(format!("{id} is broken: {reason}"), fix)));
    }
    for device in &hello.devices {
        // The test must neither need a grant, nor end another program's turn.
        let is_taken = device.exclusive && hello.sessions.get(&device.id).is_some_and(|&count| count > 0);
        if is_taken || device.only_installed_units {
            let why = if is_taken { "another program has it" } else { "you can run only installed units on it" };
            report.add("devices", Ok(format!("{} ({}) is up, and was not tested: {why}", device.id, device.name)));
            continue;
        }
        let (id, fix) = (&device.id, "read the log of the server's daemon, which says more with FERRICL_LOG=debug");
        let outcome =
            run_test_kernel(client.clone(), id).await.map_err(|error| problem(format!("{id}: {error:#}"), fix));
        report.add("test kernel", outcome.map(|()| format!("{id} ({}) gave the right results", device.name)));
    }
    true
}
