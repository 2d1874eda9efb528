//! What Linux says about this computer. It must be asked before the sandbox closes.

use std::fs::read_to_string;
use std::path::Path;

pub struct Machine {
    pub model: String,
    pub vendor: String,
    /// The cores that this process may use.
    pub cores: u32,
    /// Zero where it is not known, as is `cache_bytes`.
    pub megahertz: u32,
    pub cache_bytes: u64,
    pub memory_bytes: u64,
    pub vector_bytes: u32,
}

impl Machine {
    pub fn detect() -> Self {
        let processors = read_to_string("/proc/cpuinfo").unwrap_or_default();
        let field = |name: &str| {
            let mut fields = processors.lines().filter_map(|line| line.split_once(':'));
            fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
        };
        let top_speed = number_in("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq");
        let megahertz = top_speed.map(|kilohertz| kilohertz / 1000).or_else(|| leading_number(field("cpu MHz")?));
        let caches = (0..4).filter_map(|n| number_in(format!("/sys/devices/system/cpu/cpu0/cache/index{n}/size")));
        Self {
            model: field("model name").unwrap_or(std::env::consts::ARCH).into(),
            vendor: field("vendor_id").unwrap_or("unknown").into(),
            cores: std::thread::available_parallelism().map_or(1, |cores| cores.get().try_into().unwrap_or(u32::MAX)),
            megahertz: megahertz.and_then(|speed| speed.try_into().ok()).unwrap_or(0),
            cache_bytes: caches.max().unwrap_or(0) << 10,
            memory_bytes: memory_bytes(),
            vector_bytes: vector_bytes(),
        }
    }

    /// The size from which an output, with as much input, would not stay in the last-level caches.
    pub fn streamed_bytes(&self) -> u64 {
        const THREADS_PER_CACHE: u32 = 16;
        match self.cache_bytes / 2 {
            0 => u64::MAX,
            half => half * u64::from(self.cores.div_ceil(THREADS_PER_CACHE)),
        }
    }
}

/// The machine's memory, or less if a control group says so.
fn memory_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limit = |group: &Path| number_in(Path::new("/sys/fs/cgroup").join(group).join("memory.max"));
    Path::new(group).ancestors().filter_map(limit).fold(system.totalram * u64::from(system.mem_unit), u64::min)
}

fn vector_bytes() -> u32 {
    #[cfg(target_arch = "x86_64")]
    {
        // A wrong choice stops the compiler, which says why.
        let chosen = ferricl_abi::precompiled::Processor::chosen().ok().flatten();
        let allows = |feature| chosen.is_none_or(|processor| processor.features.contains(feature));
        if is_x86_feature_detected!("avx512bw") && allows("+avx512bw") {
            return 64;
        } else if is_x86_feature_detected!("avx") && allows("+avx") {
            return 32;
        }
    }
    16
}

fn number_in(file: impl AsRef<Path>) -> Option<u64> {
    leading_number(&read_to_string(file).ok()?)
}

fn leading_number(text: &str) -> Option<u64> {
    text.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}
