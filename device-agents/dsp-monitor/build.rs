//! Compiles the monitor for Hexagon.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

const FLAGS: &str = "--target=hexagon-unknown-linux-musl -mcpu=hexagonv67 -O2 -G0 -fno-pic -ffreestanding -nostdinc \
    -Iinclude -Wall -Wextra -Werror -mllvm -enable-pipeliner=false -c";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=c");
    println!("cargo::rerun-if-changed=include");
    println!("cargo::rerun-if-env-changed=LLVM_SYS_221_PREFIX");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let mut link = tool("ld.lld");
    for source in std::fs::read_dir("c")? {
        let source = source?.path();
        if source.extension().is_some_and(|extension| extension == "c") {
            let object = out.join(source.file_name().unwrap_or_default()).with_extension("o");
            run(tool("clang").args(FLAGS.split_whitespace()).arg(&source).arg("-o").arg(&object))?;
            link.arg(object);
        }
    }
    // Below the shared memory, which starts at 0x8000_0000 or later.
    run(link.args(["-static", "--image-base=0x7fe00000", "-o"]).arg(out.join("monitor")))
}

/// Looks where `llvm-sys` does.
fn tool(name: &str) -> Command {
    match std::env::var_os("LLVM_SYS_221_PREFIX") {
        Some(prefix) => Command::new(PathBuf::from(prefix).join("bin").join(name)),
        None => Command::new(format!("{name}-22")),
    }
}

fn run(command: &mut Command) -> Result<(), Box<dyn Error>> {
    let program = command.get_program().display().to_string();
    let status = command.status().map_err(|error| format!("cannot run {program}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{program} ended with {status}").into()) }
}
