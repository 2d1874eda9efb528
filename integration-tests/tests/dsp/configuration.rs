use std::path::Path;
use std::process::Command;

use crate::{DEFAULT_MAP, Workshop, errors_of, example, output};
use ferricl_integration_tests::{built, ferricl};

fn with_map(workshop: &Workshop, from: &str, to: &str) -> Command {
    assert!(DEFAULT_MAP.contains(from), "{from}");
    let mut command = ferricl();
    command.env("FERRICL_DSP_MEMORY_MAP", workshop.write("map.toml", DEFAULT_MAP.replace(from, to)));
    command.args(["run", "--device", "dsp", "--"]);
    command
}

#[test]
fn cores_and_frequency_are_configured() {
    let mut clinfo = ferricl();
    clinfo
        .envs([("FERRICL_DSP_CORES", "3"), ("FERRICL_DSP_MHZ", "750")])
        .args(["run", "--device", "dsp", "--", "clinfo", "--raw"]);
    let printed = output(&mut clinfo);
    let value = |name| printed.lines().find_map(|line| line.split_once(name)).unwrap().1.trim();
    assert_eq!(
        [value("#DEVICES"), value("CL_DEVICE_MAX_COMPUTE_UNITS"), value("CL_DEVICE_MAX_CLOCK_FREQUENCY")],
        ["1", "3", "750"]
    );
    assert!(!printed.contains(": error"), "{printed}");
    assert!(errors_of(clinfo.env("FERRICL_DSP_CORES", "many")).contains("FERRICL_DSP_CORES"));
}

#[test]
fn without_qemu_the_cpu_is_still_served() {
    let mut command = ferricl();
    command.env("FERRICL_DSP_QEMU", "/nowhere/qemu-hexagon").env("FERRICL_LOG", "info");
    let mut running =
        ferricl_integration_tests::Running::start(command.args(["run", "--"]).arg(built("ferricl")).arg("devices"));
    running.expect_success();
    let devices = running.rest_of_output();
    assert!(devices.contains("cpu0") && !devices.contains("dsp0"), "{devices}");
    assert!(running.errors().contains("/nowhere/qemu-hexagon is missing"), "{}", running.errors());
}

#[test]
fn bad_maps_are_refused_with_names_and_sizes() {
    let workshop = Workshop::new();
    let cases = [
        (r#""32MiB", access = "rx""#, r#""33MiB", access = "rx""#, "`code` (34603008 bytes at 0x80000000) and `data`"),
        (r#"stack = "1MiB""#, r#"stack = "100MiB""#, "the stack of core 1 needs 104923136 bytes in section `data`"),
        (r#"code = "code""#, r#"code = "data""#, "`code` goes in section `data`, whose access lacks `x`"),
        (r#"heap = "data""#, r#"heap = "dada""#, "`dada`, which is not a section"),
        ("\n[sizes]\n", "\n[sises]\n", "sises"),
        ("version = 1", "version = 2", "version 2"),
    ];
    for (from, to, reason) in cases {
        let errors = errors_of(with_map(&workshop, from, to).arg("true"));
        assert!(errors.contains(reason), "{errors}");
    }
}

#[test]
fn code_runs_wherever_the_map_puts_it_if_it_fits() {
    let workshop = Workshop::new();
    let (code, moved) = (r#"base = 0x8000_0000, length = "32MiB""#, r#"base = 0xE000_0000, length = "64KiB""#);
    let host = workshop.host_program(&example("hello.c"));
    let unit = |source: &Path| {
        output(workshop.compiler().args(["--target", "hexagon", "-o", "hello.unit"]).arg(source));
        workshop.path("hello.unit")
    };
    let hello = std::fs::read_to_string(example("hello_unit.c")).unwrap();
    let padded = workshop.write("padded.c", hello + r#"__asm__(".text\n.space 70000");"#);
    assert_eq!(
        output(with_map(&workshop, code, moved).arg(&host).arg(unit(&example("hello_unit.c")))),
        "Hello World\n"
    );
    let mut too_large =
        ferricl_integration_tests::Running::start(with_map(&workshop, code, moved).arg(&host).arg(unit(&padded)));
    too_large.wait();
    assert!(
        too_large.errors().contains("in section `code`, which has 65536 of its 65536 free"),
        "{}",
        too_large.errors()
    );
}

#[test]
fn linker_script_places_sections_as_the_map_does() {
    let workshop = Workshop::new();
    let script = output(workshop.compiler().env_remove("FERRICL_DSP_MEMORY_MAP").arg("--linker-script"));
    let (script, object) = (workshop.write("map.ld", script), workshop.path("parts.o"));
    workshop.write("parts.c", r#"__attribute__((section(".fast"))) int fast = 1; int slow = 2; void _start(void) {}"#);
    output(workshop.compiler().args(["--target", "hexagon", "-c", "parts.c", "-o", "parts.o"]));
    let mut link = Command::new("ld.lld-22");
    let listing =
        output(link.arg("-T").arg(script).arg(object).args(["--print-map", "-o"]).arg(workshop.path("image")));
    for (symbol, address) in [(" fast", "8f000000"), (" slow", "82000000"), (" _start", "80000000")] {
        assert!(listing.lines().any(|line| line.ends_with(symbol) && line.starts_with(address)), "{listing}");
    }
}
