//! The DSP device: Hexagon cores under qemu, or the cores of the map that `FERRICL_DSP_MEMORY_MAP` names.

mod board;
mod builtins;
mod c_code;
mod configuration;
mod extensions;
mod faults;
mod firmware;
#[allow(dead_code, reason = "other suites use the rest")]
#[path = "../daemon/grpc.rs"]
mod grpc;
mod hvx;
mod kernels;
mod mock_board;
mod processors;
#[path = "../vectoriser/random/mod.rs"]
mod random;
mod remoteproc;
mod units;

use std::path::{Path, PathBuf};
use std::process::Command;

use ferricl_integration_tests::opencl3::device::{CL_DEVICE_TYPE_ACCELERATOR, Device};
use ferricl_integration_tests::opencl3::event::Event;
use ferricl_integration_tests::opencl3::kernel::Kernel;
use ferricl_integration_tests::{Cl, Running, ferricl, output, platform};
use tempfile::TempDir;

const DEFAULT_MAP: &str = include_str!("../../../device-agents/dsp/default-map.toml");

fn is_hexagon(cl: &Cl) -> bool {
    cl.device.name().unwrap().contains("Hexagon")
}

fn dsp() -> Cl {
    Cl::on(Device::new(platform().get_devices(CL_DEVICE_TYPE_ACCELERATOR).expect("is qemu-user installed?")[0]))
}

/// How a command ended: zero, or its error.
fn status(event: &Event) -> i32 {
    let _ = event.wait();
    event.command_execution_status().unwrap().0
}

/// Runs a command that must fail, for its standard error.
#[track_caller]
fn errors_of(command: &mut Command) -> String {
    let mut running = Running::start(command);
    assert!(!running.wait().success(), "{}", running.rest_of_output());
    running.errors()
}

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/dsp").join(name)
}

/// A directory in which to run `ferricl compile`.
struct Workshop(TempDir);

impl Workshop {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    fn compiler(&self) -> Command {
        let mut command = ferricl();
        command.current_dir(&self.0).args(["compile", "--device", "dsp"]);
        command
    }

    #[track_caller]
    fn object(&self, name: &str, source: &str) -> String {
        let (source, object) = (self.write(&format!("{name}.c"), source), self.path(&format!("{name}.o")));
        output(self.compiler().arg("-c").arg(source).arg("-o").arg(&object));
        object.display().to_string()
    }

    #[track_caller]
    fn unit(&self, name: &str, source: &Path) -> PathBuf {
        let unit = self.path(&format!("{name}.unit"));
        output(self.compiler().arg(source).arg("-o").arg(&unit));
        unit
    }

    #[track_caller]
    fn host_program(&self, source: &Path) -> PathBuf {
        let include = Path::new(env!("CARGO_MANIFEST_DIR")).join("../include");
        output(
            Command::new("cc")
                .arg("-I")
                .arg(include)
                .arg(source)
                .arg("-o")
                .arg(self.path("host"))
                .args(["-lOpenCL", "-lm"]),
        );
        self.path("host")
    }
}

/// Runs `body` as OpenCL C and as standard C, each with `out` for its results, and gives both.
fn in_both_languages(cl: &Cl, body: &str, words: usize) -> [Vec<u32>; 2] {
    let workshop = Workshop::new();
    let object = workshop.object("body", &format!("#include <dsp_c.h>\nvoid body(uint32_t *out) {{ {body} }}"));
    let direct = cl.kernel(&format!("kernel void run(global uint *out) {{ {body} }}"), "run");
    let through_c = cl.build("void body(global uint *); kernel void run(global uint *out) { body(out); }", &object);
    [direct, Kernel::create(&through_c, "run").unwrap()].map(|kernel| {
        let out = cl.blank::<u32>(words);
        cl.run(&kernel, &[out.arg()], &[1], &[1]);
        cl.read(&out)
    })
}
