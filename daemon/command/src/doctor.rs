//! `ferricl doctor`: checks the installation, and builds and runs one small kernel on each device over plain gRPC.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use ferricl_daemon::agents::agent::Agent;
use ferricl_daemon::agents::choice::AgentName;
use ferricl_daemon::host::paths;
use ferricl_daemon::server::serve_privately;
use ferricl_net::address::Address;
use ferricl_net::connect::{Channel, Connection, connect};
use ferricl_proto::PROTOCOL_VERSION;
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::compute_client::ComputeClient;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::report;
use ferricl_proto::v1::{self, Triple};

use crate::options::{Servers, named_limit};
use crate::private;
use crate::register::VENDORS_DIR;
use crate::table::explain;

const LOADER: &str = "libOpenCL.so.1";

/// What is wrong, and how to fix it.
type Problem = (String, String);

fn problem(what: impl ToString, fix: impl Into<String>) -> Problem {
    (what.to_string(), fix.into())
}

#[derive(Default)]
struct Report {
    failed: bool,
}

impl Report {
    fn add(&mut self, check: &str, finding: Result<String, Problem>) {
        self.failed |= finding.is_err();
        match finding {
            Ok(what) => print("ok", check, &what),
            Err((what, fix)) => {
                print("FAIL", check, &what);
                print("", "fix", &fix);
            }
        }
    }
}

/// The text may come from a daemon or a driver, so it must not control the terminal.
fn print(verdict: &str, check: &str, text: &str) {
    drop(writeln!(std::io::stdout(), "{verdict:5} {check}: {}", text.replace(char::is_control, " ")));
}

pub async fn check(servers: Servers) -> anyhow::Result<ExitCode> {
    let (servers, mut report) = (servers.or_saved()?, Report::default());
    report.add("loader", find_loader());
    report.add(".icd file", find_icd_file());
    let mut connected = false;
    if servers.addresses().into_iter().any(|address| matches!(address, Ok(Address::Unix(_)))) {
        check_agents(&mut report).await;
    }
    for address in servers.addresses() {
        match address {
            Ok(address) => connected |= check_server(&address, &mut report).await,
            Err(error) => report.add("connection", Err(problem(error, "correct --server or FERRICL_SERVERS"))),
        }
    }
    if !connected && servers.named().is_none() {
        let dir = private::scratch_dir()?;
        let checked = serve_privately(dir.path(), "", None, async |address, _| {
            report.add("private daemon", Ok("started, as `ferricl run` would".into()));
            check_server(&address, &mut report).await
        });
        if let Err(error) = checked.await {
            report
                .add("private daemon", Err(problem(format!("{error:#}"), "name a server, or install ferricl-daemon")));
        }
    }
    Ok(if report.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Tests this machine's drivers, as this user and with these variables.
async fn check_agents(report: &mut Report) {
    for name in AgentName::defaults() {
        match Agent::check(&name).await {
            Err(error) => report.add("agent", Err(problem(format!("{error:#}"), "correct what that names"))),
            Ok(findings) => findings.into_iter().for_each(|it| match (it.passed, it.remedy.is_empty()) {
                (true, _) => report.add(&it.check, Ok(it.text)),
                (false, true) => print("note", &it.check, &it.text),
                (false, false) => report.add(&it.check, Err((it.text, it.remedy))),
            }),
        }
    }
}

fn find_loader() -> Result<String, Problem> {
    let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let on_path = env::split_paths(&search_path).map(|dir| dir.join(LOADER)).find(|path| path.is_file());
    let in_cache = || {
        let listing = ["/sbin/ldconfig", "ldconfig"]
            .iter()
            .find_map(|name| std::process::Command::new(name).arg("-p").output().ok())?;
        let listing = String::from_utf8_lossy(&listing.stdout).into_owned();
        listing.lines().find_map(|line| Some(line.trim().strip_prefix(LOADER)?.split_once("=> ")?.1.to_owned()))
    };
    let found = on_path.map(|path| path.display().to_string()).or_else(in_cache);
    found.ok_or_else(|| problem(format!("{LOADER} is not installed"), "install it: apt-get install ocl-icd-libopencl1"))
}

fn find_icd_file() -> Result<String, Problem> {
    let dir = env::var_os("OCL_ICD_VENDORS").filter(|dir| !dir.is_empty()).map_or(VENDORS_DIR.into(), PathBuf::from);
    if env::var_os("OCL_ICD_VENDORS").is_some() && !dir.is_dir() {
        return Err(problem(format!("OCL_ICD_VENDORS names {}, not a directory", dir.display()), "unset it"));
    }
    let quoted = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
    let (command, vendors) = (quoted(&env::current_exe().unwrap_or("ferricl".into())), quoted(&dir));
    let fix =
        format!("start programs with `ferricl run`, or register the driver: {command} register --vendors {vendors}");
    let files = fs::read_dir(&dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let files = files.filter(|path| path.extension().is_some_and(|extension| extension == "icd"));
    let mut entries = files.filter_map(|file| Some((fs::read_to_string(&file).ok()?.trim().to_owned(), file)));
    match entries.find(|(named, _)| named.contains(paths::LIBRARY)) {
        // A bare name is for the dynamic linker to find.
        Some((named, file)) if !named.contains('/') || Path::new(&named).is_file() => {
            Ok(format!("{} names {named}", file.display()))
        }
        Some((named, file)) => Err(problem(format!("{} names {named}, which is missing", file.display()), fix)),
        None => Err(problem(format!("none in {} names ferricl", dir.display()), fix)),
    }
}

/// Whether the server answered.
async fn check_server(address: &Address, report: &mut Report) -> bool {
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

const SOURCE: &str = "kernel void squares(global uint *out) { uint i = get_global_id(0); out[i] = i * i; }";
const ITEMS: u32 = 1000;
const TIME_LIMIT: Duration = Duration::from_secs(60);

async fn run_test_kernel(mut client: ComputeClient<Channel>, device_id: &str) -> anyhow::Result<()> {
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
    let result = crate::compile::build(client, job, |_| None).await?;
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
