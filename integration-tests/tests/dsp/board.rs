//! Serving a board's core, on a [`Board`] made of files.

use std::fs;
use std::io::{Write, stdin};
use std::process::Command;

use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::opencl3::memory::{CL_MEM_READ_WRITE, ClMem};
use ferricl_integration_tests::opencl3::program::Program;
use ferricl_integration_tests::opencl3::types::CL_BLOCKING;
use ferricl_integration_tests::{
    Arg, Daemon, Running, Transport, assert_fails, eventually, ferricl, output, rerun_as, role,
};

use ferricl_proto::v1;
use tokio_stream::StreamExt;

use crate::mock_board::{Board, CORE, KERNELS, OTHER_CORE};
use crate::{dsp, example, grpc, status};

const REGION_BYTES: u64 = 0x21_0000;
const SECRET: &[u8] = b"....the first user's secret";

fn command(board: &Board, settings: &str) -> Command {
    fs::write(board.path("config.toml"), format!("[dsp]\nmemory_map = 'map.toml'\n{settings}")).unwrap();
    let mut command = ferricl();
    command.env("FERRICL_CONFIG", board.path("config.toml")).env("FERRICL_DSP_ROOT", board.path(""));
    command.env("FERRICL_AGENTS", "cpu,dsp");
    command
}

fn serve(board: &Board, transport: Transport, settings: &str) -> Daemon {
    Daemon::start_with(transport, command(board, &format!("remoteproc = 'ours'\nuio = 'region'\n{settings}")), None)
}

fn working_board(transport: Transport, settings: &str) -> (Board, Daemon) {
    let board = Board::new();
    board.add_region(REGION_BYTES);
    let daemon = serve(&board, transport, settings);
    (board, daemon)
}

fn compile(board: &Board, words: &[&str], name: &str) -> String {
    let mut command = ferricl();
    output(
        command
            .env("FERRICL_DSP_MEMORY_MAP", board.path("map.toml"))
            .arg("compile")
            .args(words)
            .arg("-o")
            .arg(board.path(name)),
    );
    board.path(name).display().to_string()
}

/// What a client does: it makes a program of the first word, and launches each of the others on a buffer that holds
/// [`SECRET`]. `wait` waits for a line instead.
fn act(script: &str) {
    let (cl, mut words) = (dsp(), script.split(' '));
    let program = match words.next().unwrap() {
        "source" => cl.try_build("kernel void k(global int *p) { *p = 1; }", ""),
        // SAFETY: the device is the context's.
        name => unsafe {
            let binary = fs::read(name).unwrap_or(name.into());
            Program::create_from_binary(&cl.context, &[cl.device.id()], &[&binary]).map_err(|error| error.to_string())
        },
    };
    let Ok(program) = program.inspect_err(|log| eprintln!("{log}")) else { return println!("> refused") };
    let buffer = std::cell::LazyCell::new(|| cl.buffer(SECRET));
    for word in words {
        if word == "wait" {
            println!("> waiting");
            stdin().read_line(&mut String::new()).unwrap();
            continue;
        }
        let kernel = Kernel::create(&program, word).unwrap();
        let arguments = [buffer.arg(), Arg::value(4), Arg::value(0)];
        let launch = cl.try_launch(&kernel, &arguments[..kernel.num_args().unwrap() as usize], &[1], &[1]);
        match launch.map_or_else(|error| error.0, |event| status(&event)) {
            0 if word == "tally" => println!("> {}", cl.read(&buffer)[0]),
            status => println!("> status {status}"),
        }
    }
}

/// What a client's launches gave, and its standard error.
fn finish(mut client: Running) -> (String, String) {
    client.expect_success();
    let printed = client.rest_of_output();
    (Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix("> "))).join(", "), client.errors())
}

fn run(address: &str, script: &str) -> (String, String) {
    finish(Running::start(rerun_as(script, address).env("FERRICL_LOG", "warn")))
}

#[test]
fn firmwares_table_gives_built_in_kernels_that_see_every_kind_of_transfer() {
    if role().is_none() {
        let (board, daemon) = working_board(Transport::chosen(), "");
        let mut client = daemon.client("transfers");
        assert_eq!(client.line("hel"), "lo");
        client.expect_success();
        return assert_eq!(["state", "firmware"].map(|name| board.attribute(OTHER_CORE, name)), ["running", "old"]);
    }
    let cl = dsp();
    assert_eq!(
        (cl.device.name().unwrap().as_str(), cl.device.built_in_kernels().unwrap()),
        ("Arm Cortex-R5F", KERNELS.join(";"))
    );
    // SAFETY: the device is the context's.
    let program =
        unsafe { Program::create_from_builtin_kernels(&cl.context, &[cl.device.id()], "reverse;say") }.unwrap();
    let [reverse, say] = ["reverse", "say"].map(|name| Kernel::create(&program, name).unwrap());
    let mut wanted = Vec::from_iter((0..=255_u8).cycle().take(1001));
    let (first, mut second) = (cl.buffer(&wanted), cl.blank::<u8>(1001));
    cl.run(&reverse, &[first.arg()], &[1], &[1]);
    wanted.reverse();
    // SAFETY: each range is within its buffer, and the write blocks.
    let part = unsafe {
        cl.queue.enqueue_copy_buffer(&first.memory, &mut second.memory, 0, 0, 1001, &[]).unwrap();
        cl.queue.enqueue_fill_buffer(&mut second.memory, &[7_u8], 131, 30, &[]).unwrap();
        cl.queue.enqueue_write_buffer(&mut second.memory, CL_BLOCKING, 203, b"written", &[]).unwrap();
        second.memory.create_sub_buffer(CL_MEM_READ_WRITE, 128, 500).unwrap()
    };
    cl.run(&reverse, &[Arg::Memory(part.get())], &[1], &[1]);
    wanted[131..161].fill(7);
    wanted[203..210].copy_from_slice(b"written");
    wanted[128..628].reverse();
    assert_eq!(cl.read(&second), wanted);
    cl.run(&say, &[first.arg()], &[1], &[1]);
}

#[test]
fn sessions_take_turns_and_the_next_finds_the_core_reloaded_and_its_memory_clear() {
    if let Some(script) = role() {
        return act(&script);
    }
    let (board, daemon) = working_board(Transport::chosen(), "turn = '1s'");
    let mut first = daemon.client("units=firmware tally tally wait tally");
    assert_eq!([(); 3].map(|()| first.line("> ")), ["1", "2", "waiting"]);
    assert!(board.region_has(&SECRET[4..]));

    assert_eq!(run(&daemon.address, "units=firmware tally").0, "1");
    writeln!(first.input()).unwrap();
    let (launches, errors) = finish(first);
    assert!(launches.starts_with("status -") && errors.contains("its turn on the device ran out"), "{errors}");
    eventually("the memory is cleared", || (!board.region_has(&SECRET[4..])).then_some(()));

    drop(daemon);
    eventually("the core has stopped", || (board.attribute(CORE, "state") == "offline").then_some(()));
}

#[test]
fn client_that_will_not_wait_out_a_turn_is_told_why_and_ends_no_session() {
    if let Some(script) = role() {
        return act(&script);
    }
    let (_board, daemon) = working_board(Transport::Tcp, "turn = '1h'");
    let mut first = daemon.client("units=firmware tally wait tally");
    assert_eq!(first.line("> wait"), "ing");
    let mut hasty = rerun_as("units=firmware tally", &daemon.address);
    Running::start(hasty.env("FERRICL_QUEUE_SECONDS", "0")).errors_with(&["dsp0 serves one program at a time, for 1h"]);
    writeln!(first.input()).unwrap();
    assert_eq!(finish(first).0, "2");
}

#[test]
fn core_that_faults_garbles_crashes_or_hangs_fails_its_command_and_is_restarted() {
    if let Some(script) = role() {
        return act(&script);
    }
    let (_board, daemon) = working_board(Transport::chosen(), "watchdog = '2s'");
    let (launches, errors) = run(&daemon.address, "units=firmware fault tally garble tally crash tally hang tally");
    assert_eq!(launches, "status -5, 1, status -5, 1, status -5, 1, status -7103, 1", "{errors}");
    for reason in ["invalid address 0x40 on core 0", "sent a damaged message", "crashed core 0", "for longer than 2s"] {
        assert!(errors.contains(reason), "{errors}");
    }
}

#[test]
fn only_a_token_with_the_grant_runs_code_that_is_not_installed() {
    if let Some(script) = role() {
        return act(&script);
    }
    let (board, daemon) = working_board(Transport::Tls, "");
    let unit = compile(&board, &["--device", "dsp", example("hello_unit.c").to_str().unwrap()], "hello.unit");
    let guest = output(&mut daemon.manage("token add guest")).trim().to_owned();
    for script in ["source k", &format!("{unit} HelloKnl_funcA")] {
        let (launches, errors) = run(&guest, script);
        assert!(launches == "refused" && errors.contains("`ferricl token update guest --own-code dsp0`"), "{errors}");
    }
    output(daemon.manage("unit install").arg(&unit));
    assert_eq!(run(&guest, "units=hello,firmware HelloKnl_funcA tally").0, "status 0, 1");

    // The client would choose the range of this one, and with it the addresses.
    fs::write(board.path("k.cl"), "kernel void k(global int *p) { p[get_global_id(0)] = 1; }").unwrap();
    let source = board.path("k.cl").display().to_string();
    output(daemon.manage("unit install").arg(compile(&board, &["--device", "dsp", &source], "ranged.unit")));
    output(daemon.manage("unit install").arg(compile(&board, &["--device", "dsp", "-c", &source], "unlinked.unit")));
    for script in ["units=hello,ranged k", "units=unlinked k", "units=hello,unlinked k"] {
        let (launches, errors) = run(&guest, script);
        assert!(
            launches == "refused" && errors.contains("the unit has OpenCL C kernels"),
            "{script}: {launches} {errors}"
        );
    }
    let foreign = compile(&board, &["--device", "dsp", "--target", "hexagon", &source], "foreign.unit");
    assert_fails(daemon.manage("unit install").arg(foreign), "`--target cortex-r5`");

    // A session checks too, since a client can give it a binary from anywhere.
    output(&mut daemon.manage("token update guest --own-code dsp0"));
    assert_eq!(["source k", "units=unlinked k"].map(|script| run(&guest, script).0), ["status 0"; 2]);
    let mut late = Running::start(&mut rerun_as("source wait k", &guest));
    late.line("> waiting");
    output(&mut daemon.manage("token update guest --reset own-code"));
    writeln!(late.input()).unwrap();
    let (launches, errors) = finish(late);
    assert!(launches.starts_with("status -") && errors.contains("may run only installed units"), "{launches} {errors}");
    assert!(!fs::read_to_string(daemon.state_dir.join("tokens/guest.json")).unwrap().contains("own_code"));
}

/// The ICD makes no such pointer for this device, but another client could. A kernel is told the whole buffer's size.
#[tokio::test]
async fn pointer_into_a_buffer_does_not_take_an_installed_kernel_past_its_end() {
    use v1::command::Command::{CreateKernel, CreateProgram};
    let (_board, daemon) = working_board(Transport::Unix, "");
    let mut client = grpc::client(&daemon).await;
    let units = v1::BuildInput { input: Some(v1::build_input::Input::Binary("units=firmware".into())) };
    let job = v1::BuildJob { device_id: "dsp0".into(), inputs: vec![units], ..Default::default() };
    let requests = tokio_stream::once(v1::BuildRequest { request: Some(v1::build_request::Request::Job(job)) });
    let mut responses = client.build(requests.chain(tokio_stream::pending())).await.unwrap().into_inner();
    let response = responses.message().await.unwrap().unwrap().response;
    let Some(v1::build_response::Response::Result(v1::BuildResult { binary, .. })) = response else { panic!() };
    let version = ferricl_proto::PROTOCOL_VERSION;
    let open = v1::OpenSession { version, device_id: "dsp0".into(), ..Default::default() };
    let mut session = grpc::Session::try_open(&mut client, Some(open)).await.unwrap();
    let kernel = v1::CreateKernel { kernel: 1, program: 1, name: "tally".into() };
    session.send([grpc::buffer(1, 128), grpc::buffer(2, 128)]).await;
    session.send([CreateProgram(v1::CreateProgram { program: 1, binary }), CreateKernel(kernel)]).await;
    for (event, offset, reason) in [(1, 128, "the DSP takes no pointer into a buffer"), (2, 0, "")] {
        let argument = Some(v1::argument::Argument::Pointer(v1::Pointer { memory: 1, offset }));
        let (arguments, global_size) = (vec![v1::Argument { argument }], Some(v1::Triple { x: 1, y: 1, z: 1 }));
        let launch = v1::Launch { kernel: 1, arguments, dimensions: 1, global_size, ..Default::default() };
        session.send([grpc::enqueue(event, v1::enqueue::Operation::Launch(launch))]).await;
        assert_eq!(session.completion(event).await.unwrap().reason, reason);
    }
    session.send([grpc::read(3, 1, 0, 1), grpc::read(4, 2, 0, 1)]).await;
    session.completion(4).await.unwrap();
    assert_eq!(session.data, [1, 0]);
}

#[test]
fn pair_of_cores_that_stop_and_start_only_in_order_is_reloaded_and_stopped() {
    if let Some(script) = role() {
        return act(&script);
    }
    let board = Board::with_pair();
    board.add_region(REGION_BYTES);
    let daemon =
        Daemon::start_with(Transport::Unix, command(&board, "remoteproc = ['ours', 'other']\nuio = 'region'"), None);
    let listed = output(&mut daemon.manage("device list"));
    assert!(!listed.contains("broken"), "{listed}");
    assert_eq!([(); 2].map(|()| run(&daemon.address, "units=firmware tally").0), ["1", "1"]);
    drop(daemon);
    eventually("both have stopped", || {
        ([CORE, OTHER_CORE].map(|core| board.attribute(core, "state")) == ["offline"; 2]).then_some(())
    });
}

#[test]
fn missing_region_shows_with_its_remedy_while_the_cpu_serves_until_it_is_put_right() {
    let board = Board::new();
    let daemon = serve(&board, Transport::Unix, "");
    let listed = output(&mut daemon.manage("device list"));
    assert!(listed.contains("broken") && listed.contains("modprobe uio_pdrv_genirq"), "{listed}");
    let mut doctor = Running::start(ferricl().args(["doctor", "--server", &daemon.address]));
    assert!(doctor.line("FAIL  devices: dsp0 is broken").contains("no UIO device is named `region`"));
    assert!(doctor.line("ok    test kernel: cpu0").contains("right results") && !doctor.wait().success());
    assert_eq!(board.attribute(CORE, "state"), "running");

    board.add_region(REGION_BYTES - 4096);
    assert!(output(&mut daemon.manage("device reset dsp0")).contains("section `all` is at the physical addresses"));
    board.add_region(REGION_BYTES);
    assert!(output(&mut daemon.manage("device reset dsp0")).contains("ready"));
}

#[test]
fn firmware_is_installed_only_if_remoteproc_could_use_it() {
    let (board, daemon) = working_board(Transport::Unix, "");
    let (firmware, installed) =
        (compile(&board, &["--firmware", "--port", "qemu"], "core.elf"), daemon.state_dir.join("firmware/ours"));
    assert!(output(daemon.manage("device firmware dsp0").arg(&firmware)).contains("ready"));
    assert_fails(daemon.manage("device firmware dsp0").arg(board.path("map.toml")), "not an ELF file");
    assert_fails(&mut daemon.manage("device firmware dsp0 /bin/true"), "no `.resource_table`");
    assert_fails(daemon.manage("device firmware dsp0 --core 1").arg(&firmware), "there is no core 1");
    assert_fails(daemon.manage("device firmware cpu0").arg(&firmware), "takes no firmware");
    assert_eq!(fs::read(installed).unwrap(), fs::read(firmware).unwrap());
    assert_eq!(board.attribute(CORE, "firmware"), "ferricl/ours");
}

#[test]
fn running_core_is_attached_to_and_never_reloaded() {
    if let Some(script) = role() {
        return act(&script);
    }
    let (board, daemon) = working_board(Transport::Unix, "attach = true");
    assert_eq!([(); 2].map(|()| run(&daemon.address, "units=firmware tally").0), ["1", "2"]);
    eventually("the memory is cleared", || (!board.region_has(&SECRET[4..])).then_some(()));
    let (launches, errors) = run(&daemon.address, "units=firmware fault tally");
    assert!(launches.starts_with("status -5, status -") && errors.contains("cannot be stopped"), "{launches} {errors}");
    assert_eq!(["state", "firmware"].map(|name| board.attribute(CORE, name)), ["running", "old"]);
}

#[test]
fn mistakes_in_a_boards_settings_are_named() {
    let board = Board::new();
    for (settings, reason) in [
        ("uio = 'region'", "need `remoteproc`"),
        ("remoteproc = 'ours'", "either `uio` or `dma_heap`"),
        ("remoteproc = ['ours', 'ours']\nuio = 'region'", "needs different names"),
        ("remoteproc = ['ours', 'other']\nuio = 'region'", "names 2 cores, and `memory_map` has 1"),
        ("remoteproc = 'ours'\nuio = 'region'\nfirmware = ['a', 'b']", "one file for each core"),
        ("remoteproc = 'ours'\ndma_heap = 'region'\nattach = true", "`attach` needs `uio`"),
    ] {
        assert_fails(
            command(&board, settings).args(["serve", "--check", "--state-dir"]).arg(board.path("state")),
            reason,
        );
    }
    let daemon =
        Daemon::start_with(Transport::Unix, command(&board, "remoteproc = 'remoteproc1'\nuio = 'region'"), None);
    assert!(output(&mut daemon.manage("device list")).contains(r#"set `dsp.remoteproc` to some of ["other", "ours"]"#));

    drop(daemon);
    let node = board.path("sys/firmware/devicetree/base/reserved-memory/heap@b0000000");
    fs::create_dir_all(&node).and(fs::create_dir(board.path("dev/dma_heap"))).unwrap();
    fs::write(node.join("reg"), [0xB000_0000_u64, 2 << 20].map(u64::to_be_bytes).concat()).unwrap();
    fs::write(board.path("dev/dma_heap/heap"), "").unwrap();
    let daemon = Daemon::start_with(Transport::Unix, command(&board, "remoteproc = 'ours'\ndma_heap = 'heap'"), None);
    assert!(output(&mut daemon.manage("device list")).contains("`heap` is at b0000000..b0200000"));

    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/board/beagley-ai/config.toml");
    let mut check = ferricl();
    check.env("XDG_RUNTIME_DIR", board.path("")).args(["serve", "--check", "--config", sample, "--state-dir"]);
    let checked = output(check.arg(board.path("state")));
    assert!(checked.contains("78400000.r5f"), "{checked}");
}
