//! What a container is given: the library, an `.icd` file, and a socket that reaches one device.
//!
//! The daemon knows a caller by the socket that it came by, so nothing that a container sets or
//! sends can widen its grant. Each socket has a directory of its own, and that is what is mounted:
//! a mounted socket would be dead once the daemon had restarted.

pub mod cdi;
pub mod plugin;
mod resource;
pub mod sockets;

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use ferricl_net::address::{DEVICES_DIR, SYSTEM_RUNTIME_DIR};

/// The vendor in the names of CDI devices and Kubernetes resources.
const VENDOR: &str = "ferricl.io";

const LIBRARY_INSIDE: &str = "/usr/lib/ferricl/libferricl.so";
const ICD_FILE_INSIDE: &str = "/etc/OpenCL/vendors/ferricl.icd";

/// It is always read-only, which does not stop a connection to a socket.
#[derive(Clone)]
struct Mount {
    host: PathBuf,
    inside: PathBuf,
}

/// Writes an `.icd` file for containers in `dir`, and gives the mounts that make `library` their driver.
fn driver(library: PathBuf, dir: &Path) -> anyhow::Result<[Mount; 2]> {
    let icd_file = dir.join("ferricl.icd");
    publish(&icd_file, format!("{LIBRARY_INSIDE}\n").as_bytes())?;
    Ok([
        Mount { host: library, inside: LIBRARY_INSIDE.into() },
        Mount { host: icd_file, inside: ICD_FILE_INSIDE.into() },
    ])
}

/// Puts the directory of a device's socket where the library looks for it.
fn socket(dir: PathBuf, device_id: &str) -> Mount {
    Mount { host: dir, inside: Path::new(SYSTEM_RUNTIME_DIR).join(DEVICES_DIR).join(device_id) }
}

/// The first device of a kind goes by the kind alone: `cpu0` is `cpu`, and `opencl10` is itself.
fn short_name(device_id: &str) -> &str {
    device_id.strip_suffix('0').filter(|kind| !kind.ends_with(|c: char| c.is_ascii_digit())).unwrap_or(device_id)
}

/// Replaces a file that anyone may read. Containers that have the old one mounted keep it whole.
fn publish(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    let write = || {
        fs::create_dir_all(dir)?;
        let mut draft = tempfile::NamedTempFile::new_in(dir)?;
        draft.write_all(contents)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        draft.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_first_device_of_a_kind_loses_its_number() {
        assert_eq!(["cpu0", "opencl1", "opencl10"].map(super::short_name), ["cpu", "opencl1", "opencl10"]);
    }
}
