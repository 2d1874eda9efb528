//! The files in `/dev` that a driver may use: those of its own GPU, and those that belong to no one GPU.

use std::fs;
use std::path::{Path, PathBuf};

/// What any process may use.
const HARMLESS: &[&str] = &["null", "zero", "random", "urandom"];

/// The beginnings of the names of GPUs' files.
const PREFIXES: &[&str] = &["nvidia", "dri", "kfd", "dxg", "accel", "mali", "kgsl"];

/// Directories with a file for each GPU, and what sysfs calls each one's class.
const CLASSES: [(&str, &str); 2] = [("dri", "drm"), ("accel", "accel")];

#[derive(Clone, Copy, Debug)]
pub enum Gpus<'a> {
    All,
    None,
    /// The one with this PCI address.
    At(&'a str),
}

impl<'a> Gpus<'a> {
    pub fn parse(text: &'a str) -> Self {
        match text {
            "all" => Self::All,
            "none" | "" => Self::None,
            address => Self::At(address),
        }
    }

    /// `root` holds `dev`, `proc` and `sys`.
    pub(crate) fn files(self, root: &Path) -> Vec<PathBuf> {
        let dev = root.join("dev");
        let mut names: Vec<_> = names_in(&dev).filter(|name| PREFIXES.iter().any(|it| name.starts_with(it))).collect();
        match self {
            Self::All => {}
            Self::None => names.clear(),
            Self::At(address) => {
                names.retain(|name| !is_numbered_nvidia(name) && CLASSES.iter().all(|(dir, _)| dir != name));
                names.extend(nvidia_minor(root, address).map(|minor| format!("nvidia{minor}")));
                for (dir, class) in CLASSES {
                    let nodes = names_in(&root.join("sys/bus/pci/devices").join(address).join(class));
                    names.extend(nodes.map(|node| format!("{dir}/{node}")));
                }
            }
        }
        HARMLESS.iter().copied().chain(names.iter().map(String::as_str)).map(|name| dev.join(name)).collect()
    }
}

/// The directories that a driver lists to find its GPU.
pub(crate) fn directories() -> impl Iterator<Item = PathBuf> {
    CLASSES.into_iter().map(|(dir, _)| Path::new("/dev").join(dir))
}

fn names_in(dir: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(dir).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

fn is_numbered_nvidia(name: &str) -> bool {
    name.strip_prefix("nvidia").is_some_and(|number| number.parse::<u32>().is_ok())
}

fn nvidia_minor(root: &Path, address: &str) -> Option<u32> {
    let information =
        fs::read_to_string(root.join("proc/driver/nvidia/gpus").join(address).join("information")).ok()?;
    information.lines().find_map(|line| line.strip_prefix("Device Minor:")?.trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_is_given_no_other_gpus_files() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            "dev/nvidia0",
            "dev/nvidia1",
            "dev/nvidiactl",
            "dev/sda",
            "dev/dri/renderD128",
            "dev/dri/renderD129",
            "sys/bus/pci/devices/0000:01:00.0/drm/renderD128",
            "sys/bus/pci/devices/0000:02:00.0/drm/renderD129",
            "proc/driver/nvidia/gpus/0000:02:00.0/information",
        ];
        for file in files.map(|file| root.path().join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "Model: \t A GPU\nDevice Minor: \t 1\n").unwrap();
        }
        let given = |gpus: &str| {
            let files = Gpus::parse(gpus).files(root.path()).split_off(HARMLESS.len());
            let name = |file: &PathBuf| file.strip_prefix(root.path().join("dev")).unwrap().display().to_string();
            let mut names: Vec<_> = files.iter().map(name).collect();
            names.sort();
            names
        };
        assert_eq!(given("0000:02:00.0"), ["dri/renderD129", "nvidia1", "nvidiactl"]);
        assert_eq!(given("0000:01:00.0"), ["dri/renderD128", "nvidiactl"]);
        assert_eq!(given("all"), ["dri", "nvidia0", "nvidia1", "nvidiactl"]);
        assert!(given("none").is_empty());
    }
}
