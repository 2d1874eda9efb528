//! What a compiler's results depend on, apart from their jobs. It starts every key of the cache.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use ferricl_abi::precompiled::TARGET_VARIABLE;
use ferricl_ipc::libraries;

use super::cache::Key;
use crate::host::child::Program;

const CPU_FIELDS: [&str; 7] = ["vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features"];

/// ferricl's compiler depends on LLVM's libraries, by whatever path it finds them, and reads only one variable.
pub fn of_own(program: &Program) -> io::Result<Key> {
    let linked = libraries::linked(Command::new(&program.path).env_clear().envs(&program.variables))?;
    let libraries = linked.iter().filter(|path| is_llvms(path)).map(|path| version_of(path).ok());
    let settings = (Vec::from_iter(libraries), program.variables.get(TARGET_VARIABLE));
    Ok(of_program(program)?.then(format!("{settings:?}").as_bytes()))
}

/// A vendor's driver may heed any variable that it is given.
pub fn of_agent(program: &Program, version: &str) -> io::Result<Key> {
    Ok(of_program(program)?.then(format!("{:?}", (&program.variables, version)).as_bytes()))
}

/// The executable, and the processor that it runs on.
fn of_program(program: &Program) -> io::Result<Key> {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let first_cpu = cpus.lines().take_while(|line| !line.is_empty());
    let cpu: Vec<_> = first_cpu.filter(|line| CPU_FIELDS.iter().any(|field| line.starts_with(field))).collect();
    Ok(Key::new(format!("{:?}", (env!("CARGO_PKG_VERSION"), version_of(&program.path)?, cpu)).as_bytes()))
}

fn version_of(file: &Path) -> io::Result<(u64, i64, i64)> {
    fs::metadata(file).map(|file| (file.len(), file.mtime(), file.mtime_nsec()))
}

fn is_llvms(library: &Path) -> bool {
    let name = library.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"libLLVM") || name.starts_with(b"libclang")
}
