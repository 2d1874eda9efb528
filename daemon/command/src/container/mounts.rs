//! What a container is given: the library, an `.icd` file, and a socket that reaches one device.
//!
//! The daemon knows a caller by the socket that it came by, so nothing that a container sets or
//! sends can widen its grant. Each socket has a directory of its own, and that is what is mounted:
//! a mounted socket would be dead once the daemon had restarted.

use std::path::{Path, PathBuf};

use ferricl_daemon::host::files::publish;
use ferricl_net::address::{DEVICES_DIR, SYSTEM_RUNTIME_DIR};

/// The vendor in the names of CDI devices and Kubernetes resources.
pub const VENDOR: &str = "ferricl.io";

const LIBRARY_INSIDE: &str = "/usr/lib/ferricl/libferricl.so";
const ICD_FILE_INSIDE: &str = "/etc/OpenCL/vendors/ferricl.icd";

/// A mount is always read-only, which does not stop a connection to a socket.
#[derive(Clone)]
pub struct Mount {
    pub host: PathBuf,
    pub inside: PathBuf,
}

/// Writes an `.icd` file for containers in `dir`, and returns the mounts that make `library` their driver.
pub fn driver(library: PathBuf, dir: &Path) -> anyhow::Result<[Mount; 2]> {
    let icd_file = dir.join("ferricl.icd");
    publish(&icd_file, format!("{LIBRARY_INSIDE}\n").as_bytes())?;
    Ok([
        Mount { host: library, inside: LIBRARY_INSIDE.into() },
        Mount { host: icd_file, inside: ICD_FILE_INSIDE.into() },
    ])
}

/// Puts the directory of a device's socket where the library looks for it.
pub fn socket(dir: PathBuf, device_id: &str) -> Mount {
    Mount { host: dir, inside: Path::new(SYSTEM_RUNTIME_DIR).join(DEVICES_DIR).join(device_id) }
}

/// The first device of a kind goes by the kind alone: `cpu0` is `cpu`, and `opencl10` is itself.
pub fn short_name(device_id: &str) -> &str {
    device_id.strip_suffix('0').filter(|kind| !kind.ends_with(|c: char| c.is_ascii_digit())).unwrap_or(device_id)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_first_device_of_a_kind_loses_its_number() {
        assert_eq!(["cpu0", "opencl1", "opencl10"].map(super::short_name), ["cpu", "opencl1", "opencl10"]);
    }
}
