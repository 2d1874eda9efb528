//! On Windows, the loader finds a library by a value in the registry. The value's name is the path, and 0 enables it.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use ferricl_daemon::host::paths;
use windows_registry::LOCAL_MACHINE;

use crate::report::{Problem, problem};

pub const REGISTRATION: &str = "registry";

const VENDORS_KEY: &str = r"SOFTWARE\Khronos\OpenCL\Vendors";
const REFUSED: &str = "cannot change the registry: run this as an administrator";

#[derive(clap::Args)]
pub struct Options {}

fn library() -> anyhow::Result<String> {
    paths::installed(paths::LIBRARY)?.into_os_string().into_string().ok().context("the library's path is not Unicode")
}

/// The libraries of ferricl that the registry names, and whether each is enabled.
fn registered() -> Vec<(String, bool)> {
    let Ok(key) = LOCAL_MACHINE.open(VENDORS_KEY) else { return Vec::new() };
    let is_ours = |name: &str| Path::new(name).file_name().is_some_and(|it| it.eq_ignore_ascii_case(paths::LIBRARY));
    let values = key.values().into_iter().flatten().filter(|(name, _)| is_ours(name));
    values.map(|(name, value)| (name, u32::try_from(value).is_ok_and(|number| number == 0))).collect()
}

/// Removes the values that name this library, or one that has gone. Returns whether there were any.
fn remove(library: &str) -> anyhow::Result<bool> {
    let names = Vec::from_iter(registered().into_iter().map(|(name, _)| name));
    for name in &names {
        let is_another = Path::new(name).exists() && !name.eq_ignore_ascii_case(library);
        ensure!(!is_another, "the registry names another installation, {name}: unregister or remove that one");
    }
    names.iter().try_for_each(|name| LOCAL_MACHINE.create(VENDORS_KEY)?.remove_value(name)).context(REFUSED)?;
    Ok(!names.is_empty())
}

pub fn register(_: Options) -> anyhow::Result<()> {
    let library = library()?;
    remove(&library)?;
    LOCAL_MACHINE.create(VENDORS_KEY).and_then(|key| key.set_u32(&library, 0)).context(REFUSED)?;
    drop(writeln!(io::stdout(), "registered {library}"));
    Ok(())
}

pub fn unregister(_: Options) -> anyhow::Result<()> {
    let library = library()?;
    ensure!(remove(&library)?, "ferricl is not registered");
    drop(writeln!(io::stdout(), "unregistered {library}"));
    Ok(())
}

pub fn find_loader() -> Result<String, Problem> {
    let system = env::var_os("SystemRoot").map(|root| PathBuf::from(root).join("System32"));
    let searched = env::var_os("PATH").unwrap_or_default();
    let found =
        system.into_iter().chain(env::split_paths(&searched)).map(|dir| dir.join("OpenCL.dll")).find(|it| it.is_file());
    let fix = "install a GPU's driver, or put the OpenCL.dll of Khronos's SDK beside your program";
    found.map(|path| path.display().to_string()).ok_or_else(|| problem("OpenCL.dll is not installed", fix))
}

pub fn find_registration() -> Result<String, Problem> {
    let found = registered().into_iter().find(|(name, is_enabled)| *is_enabled && Path::new(name).is_file());
    let absent = || problem("it names no ferricl.dll that exists", "run `ferricl register` as an administrator");
    found.map(|(name, _)| format!("it names {name}")).ok_or_else(absent)
}
