//! Compiles the monitor, the port for qemu and the runtime, for each processor.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const FLAGS: &str = "-O2 -fno-pic -ffreestanding -nostdinc -Iinclude -Imonitor -Wall -Wextra -Werror -c";
const HEXAGON: &str = "--target=hexagon-unknown-linux-musl -mcpu=hexagonv67 -G0 -mllvm -enable-pipeliner=false";
const ARM: &str = "-mthumb -mfloat-abi=hard -mno-unaligned-access -ffp-contract=off -fno-math-errno -D__DSP_ARM__";
const ARM_CORES: [(&str, &str); 3] = [("cortex-r5", "armv7r"), ("cortex-m4", "armv7em"), ("cortex-m7", "armv7em")];

fn main() -> Result<()> {
    for dir in ["include", "library", "monitor", "ports", "runtime"] {
        println!("cargo::rerun-if-changed={dir}");
    }
    println!("cargo::rerun-if-env-changed=LLVM_SYS_221_PREFIX");

    let hexagon = Build::new("hexagon", HEXAGON.into())?;
    hexagon.emulator([hexagon.folder("library")?, hexagon.folder("runtime")?].concat())?;
    for (core, architecture) in ARM_CORES {
        let build = Build::new(core, format!("--target={architecture}-none-eabihf -mcpu={core} {ARM}"))?;
        let library = [build.folder("library")?, build.folder("library/arm")?].concat();
        let [monitor, port, coherent] = build.emulator(library.clone())?;
        build.link("runtime.o", &["-r"], [library.clone(), build.folder("runtime")?].concat())?;
        let vrings = [monitor, build.portable("vrings")?, build.portable("resource_table")?];
        build.link("monitor.o", &["-r"], library.into_iter().chain(vrings))?;
        let board = build.port("board")?;
        build.link("qemu.o", &["-r"], [board.clone(), port.clone(), coherent])?;
        build.link("qemu-write-back.o", &["-r"], [board, port, build.port("write_back")?])?;
    }
    Ok(())
}

/// For one processor.
struct Build {
    out: PathBuf,
    flags: String,
}

impl Build {
    fn new(processor: &str, flags: String) -> Result<Self> {
        let out = PathBuf::from(std::env::var("OUT_DIR")?).join(processor);
        std::fs::create_dir_all(&out)?;
        Ok(Self { out, flags })
    }

    /// Links the emulator's executable, and returns the objects that a firmware shares with it.
    fn emulator(&self, others: Vec<PathBuf>) -> Result<[PathBuf; 3]> {
        let shared = [self.portable("monitor")?, self.port("port")?, self.port("coherent")?];
        let objects = others.into_iter().chain(shared.clone()).chain([self.port("emulator")?]);
        // Below the shared memory, which starts at 0x8000_0000 or later.
        self.link("emulator", &["-static", "--image-base=0x7fe00000"], objects)?;
        Ok(shared)
    }

    fn folder(&self, dir: &str) -> Result<Vec<PathBuf>> {
        let mut sources = std::fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        sources.retain(|source| source.extension().is_some_and(|extension| extension == "c"));
        sources.sort();
        sources.iter().map(|source| self.compile(source, "")).collect()
    }

    /// A file of the monitor, which must be strict C99. Programs cannot call its functions, nor a port's.
    fn portable(&self, name: &str) -> Result<PathBuf> {
        let flags = "-std=c99 -pedantic-errors -fvisibility=hidden -fdata-sections";
        self.compile(format!("monitor/{name}.c").as_ref(), flags)
    }

    fn port(&self, name: &str) -> Result<PathBuf> {
        self.compile(format!("ports/qemu/{name}.c").as_ref(), "-fvisibility=hidden")
    }

    fn compile(&self, source: &Path, more: &str) -> Result<PathBuf> {
        let object = self.out.join(source.file_name().unwrap_or_default()).with_extension("c.o");
        let flags = [&self.flags, FLAGS, more].into_iter().flat_map(str::split_whitespace);
        run(tool("clang").args(flags).arg(source).arg("-o").arg(&object))?;
        Ok(object)
    }

    fn link(&self, name: &str, flags: &[&str], objects: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        run(tool("ld.lld").args(flags).args(objects).arg("-o").arg(self.out.join(name)))
    }
}

/// Looks where `llvm-sys` does.
fn tool(name: &str) -> Command {
    match std::env::var_os("LLVM_SYS_221_PREFIX") {
        Some(prefix) => Command::new(PathBuf::from(prefix).join("bin").join(name)),
        None => Command::new(format!("{name}-22")),
    }
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().map_err(|error| format!("cannot run {program}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{program} ended with {status}").into()) }
}
