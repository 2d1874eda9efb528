//! The portable monitor in a firmware, spoken to as `ferricl_protocol.h` says.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::remoteproc::{Board, MAP, SHARED, bytes, words};
use crate::{Workshop, errors_of, output};

const SETUP: u32 = 1;
const DESCRIBE: u32 = 2;
const RUN_KERNEL: u32 = 3;
const PRINTED: u32 = 6;
const DONE: [u32; 4] = [1, 0, 0, 0];
const BUFFER: u32 = SHARED + 0x1000;

fn in_source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn compiler(workshop: &Workshop, map: &str) -> Command {
    let mut command = workshop.compiler();
    command.env("FERRICL_DSP_MEMORY_MAP", workshop.write("board.toml", map));
    command
}

fn build(workshop: &Workshop, port: &str, table: &Path) -> Board {
    let arguments = ["--firmware", "--core", "1", "--port", port, "-o", "firmware.elf"];
    output(compiler(workshop, MAP).args(arguments).arg(table));
    Board::boot(workshop, &workshop.path("firmware.elf"))
}

/// Returns the number of kernels.
fn start_session(board: &mut Board, session: u32) -> u32 {
    let ready = board.ask(&[SETUP, 1, session, 0, 1000, 0, 0, 0, 0, 0, 0, 0, 1, SHARED, 1 << 20, 7, 0]);
    assert_eq!([ready[0], ready[1], ready[3], ready[4]], [0, 1, session, 2], "version 1 on a Cortex-R5");
    ready[2]
}

/// Each argument is a type, a size and a value.
fn run(board: &mut Board, kernel: u32, arguments: &[[u32; 3]]) -> Vec<u32> {
    let packed = arguments.iter().flat_map(|&[ty, size, value]| [ty, size, value, 0]).chain([0]);
    board.write(SHARED + 128, &bytes(&Vec::from_iter(packed)));
    board.ask(&[RUN_KERNEL, 0, kernel, SHARED, 0, 1, 0, 0, 0])
}

fn check_example(mut board: Board) {
    assert_eq!(start_session(&mut board, 77), 2);
    let description = bytes(&board.ask(&[DESCRIBE, 1]));
    assert_eq!((&description[4..10], &description[68..79]), (&b"scale\0"[..], &[1, 0, 0, 0, 2, 0, 0, 0, 1, 7, 0][..]));
    for nonsense in [[DESCRIBE, 2, 0], [RUN_KERNEL, 0, 2], [4, 0, 0], [99, 0, 0]] {
        assert_eq!(board.ask(&nonsense), [8, nonsense[0], 0, 0]);
    }
    assert_eq!(run(&mut board, 0, &[[1, 64, BUFFER], [5, 0, 64], [5, 0, 0]]), DONE);
    assert_eq!(board.read(BUFFER, 12), b"Hello World\0");
    assert_eq!(run(&mut board, 0, &[[1, 64, BUFFER], [5, 0, 65], [5, 0, 0]]), [3, 1, 0, 0]);

    // More messages than a vring holds, on a line that the host rewrites each time.
    for round in 0..20_u8 {
        board.write(BUFFER, &bytes(&[f32::from(round).to_bits(); 3]));
        assert_eq!(run(&mut board, 1, &[[1, 8, BUFFER], [7, 0, 1.5_f32.to_bits()]])[..2], [7, 7]);
        assert_eq!(board.ask(&[PRINTED, 0]), DONE);
        assert_eq!(words(&board.read(BUFFER, 12)), [1.5, 1.5, 1.0].map(|by| (by * f32::from(round)).to_bits()));
    }

    // A new session finds a kernel of the last one waiting to print.
    run(&mut board, 1, &[[1, 8, BUFFER], [7, 0, 0]]);
    assert_eq!(board.ask(&[SETUP, 1, 78])[0], 3);
    assert_eq!(words(&board.receive())[..4], [0, 1, 2, 78]);
}

#[test]
fn firmware_reports_and_runs_its_table_with_and_without_a_write_back_cache() {
    for port in ["qemu", "qemu-write-back"] {
        check_example(build(&Workshop::new(), port, &in_source("examples/firmware/kernels.c")));
    }
}

#[test]
fn monitor_builds_from_its_sources_with_the_printed_linker_script() {
    let (workshop, monitor) = (Workshop::new(), in_source("device-agents/dsp-monitor"));
    let script = workshop.write("firmware.ld", output(compiler(&workshop, MAP).arg("--linker-script")));
    let sources =
        "monitor/monitor monitor/vrings monitor/resource_table ports/qemu/port ports/qemu/board ports/qemu/coherent";
    let mut clang = Command::new("clang-22");
    clang.args(
        "--target=armv7r-none-eabihf -mcpu=cortex-r5 -Os -ffreestanding -fdata-sections -nostdlib -fuse-ld=lld"
            .split(' '),
    );
    clang
        .arg("-I")
        .arg(monitor.join("monitor"))
        .args(sources.split(' ').map(|name| monitor.join(name).with_extension("c")));
    output(
        clang
            .arg(in_source("examples/firmware/kernels.c"))
            .arg("-T")
            .arg(script)
            .arg("-o")
            .arg(workshop.path("own.elf")),
    );
    check_example(Board::boot(&workshop, &workshop.path("own.elf")));
}

#[test]
fn firmware_takes_a_port_of_its_own_with_vectors_and_arm_code() {
    let (workshop, monitor) = (Workshop::new(), in_source("device-agents/dsp-monitor"));
    // The rest is Thumb code, so calls cross between the two instruction sets in both directions.
    let mut clang = Command::new("clang-22");
    clang.args("--target=armv7r-none-eabihf -mcpu=cortex-r5 -marm -O2 -ffreestanding -c -I".split(' '));
    clang
        .arg(monitor.join("monitor"))
        .arg(monitor.join("ports/qemu/board.c"))
        .arg(in_source("examples/firmware/kernels.c"));
    output(clang.current_dir(workshop.path("")));
    workshop.write("vectors.c", r#"__attribute__((section(".vectors"))) const int vectors[] = {0x5a5a, 7};"#);
    let port = ["port.c", "coherent.c"].map(|name| monitor.join("ports/qemu").join(name));
    output(
        compiler(&workshop, MAP).args(["--firmware", "-o", "own.elf", "kernels.o", "board.o", "vectors.c"]).args(port),
    );
    let board = Board::boot(&workshop, &workshop.path("own.elf"));
    assert_eq!(words(&board.read(0x9010_0000, 8)), [0x5a5a, 7]);
    check_example(board);
}

#[test]
fn simulated_cache_holds_writes_back_and_a_fault_is_reported() {
    let source = r#"#include <ferricl_monitor.h>
        static int32_t swap(const struct ferricl_argument *arguments) {
            volatile uint32_t *words = arguments[0].pointer;
            words[0] = 1;
            ferricl_print("waiting");
            words[1] = words[16];
            return 0;
        }
        const struct ferricl_kernel ferricl_kernels[] = {{"swap", swap, {FERRICL_GLOBAL_POINTER}}, FERRICL_END_OF_KERNELS};"#;
    for (port, seen_early, seen_by_core) in [("qemu", 1, 5), ("qemu-write-back", 0, 0)] {
        let workshop = Workshop::new();
        let mut board = build(&workshop, port, &workshop.write("swap.c", source));
        start_session(&mut board, 1);
        run(&mut board, 0, &[[1, 128, BUFFER]]);
        assert_eq!(words(&board.read(BUFFER, 4)), [seen_early], "{port}");
        board.write(BUFFER + 64, &[5]);
        assert_eq!(board.ask(&[PRINTED, 0]), DONE);
        assert_eq!(words(&board.read(BUFFER, 8)), [1, seen_by_core], "{port}");
        assert_eq!(run(&mut board, 0, &[[1, 128, 64]]), [5, 1, 64, 0], "{port}");
    }
}

#[test]
fn port_is_given_no_guard_when_there_is_no_stack() {
    let source = r#"#include <ferricl_monitor.h>
        extern const struct ferricl_setup *qemu_setup;
        static int32_t guard(const struct ferricl_argument *arguments) { return qemu_setup->guard_size; }
        const struct ferricl_kernel ferricl_kernels[] = {{"guard", guard}, FERRICL_END_OF_KERNELS};"#;
    let workshop = Workshop::new();
    let mut board = build(&workshop, "qemu", &workshop.write("guard.c", source));
    let guards = [[0, 0], [BUFFER, 0x8000]].map(|[stack, size]| {
        board.ask(&[SETUP, 1, 1, 0, 1000, 0, 0, 0, 0, stack, size, 4096, 0]);
        run(&mut board, 0, &[])[1]
    });
    assert_eq!(guards, [0, 4096]);
}

#[test]
fn name_that_does_not_fit_is_not_reported_as_a_shorter_one() {
    let (workshop, fits) = (Workshop::new(), "k".repeat(64));
    let table = format!(
        r#"#include <ferricl_monitor.h>
        const struct ferricl_kernel ferricl_kernels[] = {{{{"{fits}"}}, {{"{fits}2"}}, FERRICL_END_OF_KERNELS}};"#
    );
    let mut board = build(&workshop, "qemu", &workshop.write("table.c", table));
    let names = [0, 1].map(|index| String::from_utf8(bytes(&board.ask(&[DESCRIBE, index])[1..17])).unwrap());
    assert_eq!(names, [fits.clone(), format!("{}...", &fits[3..])]);
}

#[test]
fn firmware_that_cannot_be_built_says_why() {
    let workshop = Workshop::new();
    let cases = [
        ("", "", "--core 2 --port qemu", "there is no core 2"),
        ("", "", "table.c", "none of the files is a port"),
        ("", "", "table.c wait.c", "is undefined"),
        (
            "0x9010_0000, length = \"1MiB\"",
            "0x9010_0000, length = \"16KiB\"",
            "--port qemu",
            "16384 bytes have no room",
        ),
        ("base = 0x9010_0000", "base = 0x900F_0000", "--port qemu", "core 0 and section `shared` overlap"),
        ("physical = 0x7010_0000", "physical = 0x700F_0000", "--port qemu", "`shared` overlap in physical memory"),
        ("physical = 0x7020_0000", "physical = 0x7018_0000", "--port qemu", "cores 0 and 1 overlap"),
        ("physical = 0x7000_0000", "physical = 0x6000_0100", "--port qemu", "a `physical` that is a multiple of 4KiB"),
        ("", "", "--port qemu empty.c", "none of the files defines the table `ferricl_kernels`"),
        ("", "", "--port qemu table.c table.c", "`ferricl_kernels` is defined twice"),
        ("", "", "--port qemu table.c wait.c", "`ferricl_port_wait` is defined twice: leave out"),
        ("", "", "--port qemu table.c text.o", "cannot link `text.o`: it is not an Arm object"),
        ("", "", "--port qemu sdk.a", "sdk.a is an archive"),
        ("coherent = true", "", "--port qemu", "set `coherent = true`"),
        ("cortex-r5", "other", "--port qemu", "your own compiler"),
        ("cortex-r5", "c66x", "--port qemu", "`c66x` is not a processor"),
    ];
    workshop.write("empty.c", "");
    workshop.write("table.c", "const int ferricl_kernels[10] = {0};");
    workshop.write("wait.c", "void ferricl_port_wait(void) {}");
    workshop.write("text.o", "text");
    workshop.write("sdk.a", "!<arch>\n");
    for (from, to, arguments, reason) in cases {
        let mut command = compiler(&workshop, &MAP.replacen(from, to, 1));
        let errors = errors_of(command.args(["--firmware", "-o", "firmware.elf"]).args(arguments.split(' ')));
        assert!(errors.contains(reason) && !workshop.path("firmware.elf").exists(), "{errors}");
    }
}
