//! The machine's name, and how much memory the daemon's processes may use before Linux kills one of them.

use std::fs;
#[cfg(target_os = "linux")]
use std::path::Path;

/// The least that is left for the daemon itself, its spare processes and Linux.
const LEAST_MARGIN_BYTES: u64 = 128 << 20;

pub fn hostname() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().into()
}

/// systemd's id of the machine, or else its name.
pub fn id() -> String {
    let id = fs::read_to_string("/etc/machine-id").unwrap_or_default();
    if id.trim().is_empty() { hostname() } else { id.trim().into() }
}

/// The memory of the machine or of the daemon's control group, less a sixteenth.
#[cfg(target_os = "linux")]
pub fn default_budget() -> u64 {
    let bytes = memory_bytes(Path::new("/"));
    bytes - (bytes / 16).max(LEAST_MARGIN_BYTES).min(bytes / 2)
}

/// `root` holds `proc` and `sys`.
#[cfg(target_os = "linux")]
fn memory_bytes(root: &Path) -> u64 {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let mut least = super::process::kilobytes(&read("proc/meminfo".as_ref()), "MemTotal:").unwrap_or(u64::MAX);
    for line in read("proc/self/cgroup".as_ref()).lines() {
        let Some((controllers, group)) = line.split_once(':').and_then(|(_, rest)| rest.split_once(":/")) else {
            continue;
        };
        let (mount, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => continue,
        };
        // In a container, the group may be mounted as the root, which is the last of its ancestors.
        let limit = |group| read(&Path::new(mount).join(group).join(file)).trim().parse::<u64>().ok();
        least = Path::new(group).ancestors().filter_map(limit).fold(least, u64::min);
    }
    least
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_of_either_kind_of_control_group_counts() {
        let with = |groups: &str, limits: &[(&str, &str)]| {
            let root = tempfile::tempdir().unwrap();
            for (path, text) in
                [("proc/meminfo", "MemTotal:  8 kB\n"), ("proc/self/cgroup", groups)].iter().chain(limits)
            {
                fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
                fs::write(root.path().join(path), text).unwrap();
            }
            memory_bytes(root.path())
        };
        assert_eq!(with("0::/\n", &[]), 8192);
        let nested = [("sys/fs/cgroup/a/memory.max", "5000\n"), ("sys/fs/cgroup/a/b/memory.max", "max\n")];
        assert_eq!(with("0::/a/b\n", &nested), 5000);
        let old = "5:cpu,cpuacct:/\n4:memory:/docker/1\n0::/\n";
        assert_eq!(with(old, &[("sys/fs/cgroup/memory/docker/1/memory.limit_in_bytes", "4000\n")]), 4000);
        assert_eq!(with(old, &[("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n")]), 3000);
        assert_eq!(with(old, &[("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n")]), 8192);
    }
}
