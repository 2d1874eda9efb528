//! On Linux, the loader finds a library by an `.icd` file that holds its path.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, bail, ensure};
use ferricl_daemon::host::{files, paths};
use ferricl_ipc::libraries;

use crate::report::{Problem, problem};

pub const REGISTRATION: &str = ".icd file";

const LOADER: &str = "libOpenCL.so.1";
const VENDORS_DIR: &str = "/etc/OpenCL/vendors";

#[derive(clap::Args)]
pub struct Options {
    /// The directory that the loader reads
    #[arg(long, value_name = "DIR", default_value = VENDORS_DIR)]
    vendors: PathBuf,
}

/// Makes `vendors` name the library that is beside this program, and returns the file.
pub fn write_icd_file(vendors: &Path) -> anyhow::Result<PathBuf> {
    let (file, library) = (icd_file(vendors), paths::installed(paths::LIBRARY)?);
    files::publish(&file, &[library.as_os_str().as_bytes(), b"\n"].concat())?;
    Ok(file)
}

pub fn register(Options { vendors }: Options) -> anyhow::Result<()> {
    refuse_another(&icd_file(&vendors))?;
    let file = write_icd_file(&vendors).map_err(with_advice)?;
    drop(writeln!(io::stdout(), "wrote {}", file.display()));
    Ok(())
}

pub fn unregister(Options { vendors }: Options) -> anyhow::Result<()> {
    let file = icd_file(&vendors);
    ensure!(file.exists(), "ferricl is not registered in {}", vendors.display());
    refuse_another(&file)?;
    fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display())).map_err(with_advice)?;
    drop(writeln!(io::stdout(), "removed {}", file.display()));
    Ok(())
}

fn icd_file(vendors: &Path) -> PathBuf {
    vendors.join("ferricl.icd")
}

/// The file may belong to a package. One whose library has gone belongs to nobody.
fn refuse_another(file: &Path) -> anyhow::Result<()> {
    let text = fs::read(file).unwrap_or_default();
    match Path::new(OsStr::from_bytes(text.trim_ascii())).canonicalize() {
        Ok(other) if other != paths::installed(paths::LIBRARY)?.canonicalize()? => {
            bail!("{} names another installation, {}: unregister or remove that one", file.display(), other.display())
        }
        _ => Ok(()),
    }
}

fn with_advice(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied) => error
            .context("run this with sudo, or give --vendors a directory of your own and name it in OCL_ICD_VENDORS"),
        _ => error,
    }
}

pub fn find_loader() -> Result<String, Problem> {
    let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let on_path = env::split_paths(&search_path).map(|dir| dir.join(LOADER)).find(|path| path.is_file());
    let in_cache = || libraries::cached().iter().find(|path| path.ends_with(LOADER)).cloned();
    let found = on_path.or_else(in_cache).map(|path| path.display().to_string());
    found.ok_or_else(|| problem(format!("{LOADER} is not installed"), "install it: apt-get install ocl-icd-libopencl1"))
}

pub fn find_registration() -> Result<String, Problem> {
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
