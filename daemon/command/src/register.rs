//! `ferricl register` and `ferricl unregister`: the `.icd` file by which the system's OpenCL loader finds the library.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use ferricl_daemon::host::{files, paths};

pub const VENDORS_DIR: &str = "/etc/OpenCL/vendors";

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
