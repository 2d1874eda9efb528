//! A user's limits: as keys and flags give them, as a token's file stores them, and with the defaults filled in.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::time::Duration;

use ferricl_proto::v1::Limits;
use serde::{Deserialize, Serialize};
use tonic::Status;

use super::values::{DeviceId, LEAST_MEMORY_BYTES, Size, TimeLimit};

pub const DEFAULT_BUILD_TIME: Duration = Duration::from_secs(600);

/// What the compiler's sandbox allows any job.
const MOST_BUILD_BYTES: u64 = 4 << 30;

#[derive(Clone, Default, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct LimitOptions {
    /// Allow only these devices, such as cpu0
    #[arg(long = "device", value_name = "ID", value_delimiter = ',')]
    devices: Vec<DeviceId>,
    /// Limit the buffers and images that it has on each device, as in 512MiB
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Limit the sessions that it has at once
    #[arg(long, value_name = "COUNT")]
    sessions: Option<NonZeroU32>,
    /// Limit the builds that it has at once
    #[arg(long, value_name = "COUNT")]
    builds: Option<NonZeroU32>,
    /// Limit each session's objects of one kind, such as buffers
    #[arg(long, value_name = "COUNT")]
    objects: Option<NonZeroU32>,
    /// Limit the commands that wait in each session
    #[arg(long, value_name = "COUNT")]
    queued_commands: Option<NonZeroU32>,
    /// Limit how long one kernel runs, as in 30s
    #[arg(long, value_name = "TIME")]
    kernel_time: Option<TimeLimit>,
    /// Limit how long one build takes
    #[arg(long, value_name = "TIME")]
    build_time: Option<TimeLimit>,
    /// Limit the memory of one build, to less than 4GiB
    #[arg(long, value_name = "SIZE")]
    build_memory: Option<Size>,
    /// Let it run code of its own on these devices with no memory protection, and so control the server
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    own_code: Vec<DeviceId>,
}

/// A field that is zero or empty takes its value from the configuration.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredLimits {
    devices: Vec<String>,
    sessions: u32,
    builds: u32,
    memory_bytes: u64,
    objects: u32,
    queued_commands: u32,
    kernel_milliseconds: u64,
    build_milliseconds: u64,
    build_memory_bytes: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    own_code: Vec<String>,
}

impl From<&LimitOptions> for StoredLimits {
    fn from(written: &LimitOptions) -> Self {
        let count = |count: Option<NonZeroU32>| count.map_or(0, u32::from);
        let bytes = |size: Option<Size>| size.map_or(0, |size| size.0);
        let time = |time: Option<TimeLimit>| time.map_or(0, |time| milliseconds(time.0));
        Self {
            devices: written.devices.iter().map(|id| id.0.clone()).collect(),
            sessions: count(written.sessions),
            builds: count(written.builds),
            memory_bytes: bytes(written.memory),
            objects: count(written.objects),
            queued_commands: count(written.queued_commands),
            kernel_milliseconds: time(written.kernel_time),
            build_milliseconds: time(written.build_time),
            build_memory_bytes: bytes(written.build_memory),
            own_code: written.own_code.iter().map(|id| id.0.clone()).collect(),
        }
    }
}

impl TryFrom<Limits> for StoredLimits {
    type Error = Status;

    fn try_from(limits: Limits) -> Result<Self, Status> {
        let Limits { sessions, builds, memory_bytes, objects, queued_commands, build_memory_bytes, .. } = limits;
        if let Some(bytes) = [memory_bytes, build_memory_bytes].iter().find(|it| (1..LEAST_MEMORY_BYTES).contains(it)) {
            return Err(Status::invalid_argument(format!("a limit of {bytes} bytes is less than 1 MiB")));
        }
        let [kernel_time, build_time] = [limits.kernel_time, limits.build_time].map(|time| {
            let time = Duration::try_from(time.unwrap_or_default());
            time.map(milliseconds).map_err(|_| Status::invalid_argument("a limit of time cannot be negative"))
        });
        Ok(Self {
            devices: limits.devices,
            sessions,
            builds,
            memory_bytes,
            objects,
            queued_commands,
            kernel_milliseconds: kernel_time?,
            build_milliseconds: build_time?,
            build_memory_bytes,
            own_code: limits.own_code,
        })
    }
}

impl StoredLimits {
    /// The limits in force: these where they are set, and `defaults` elsewhere.
    pub fn over(self, defaults: &Limits) -> Limits {
        fn own_or<T: Clone + Default + PartialEq>(own: T, default: &T) -> T {
            if own == T::default() { default.clone() } else { own }
        }
        let time = |milliseconds: u64| Duration::from_millis(milliseconds).try_into().ok().filter(|_| milliseconds > 0);
        Limits {
            devices: own_or(self.devices, &defaults.devices),
            sessions: own_or(self.sessions, &defaults.sessions),
            builds: own_or(self.builds, &defaults.builds),
            memory_bytes: own_or(self.memory_bytes, &defaults.memory_bytes),
            objects: own_or(self.objects, &defaults.objects),
            queued_commands: own_or(self.queued_commands, &defaults.queued_commands),
            kernel_time: time(self.kernel_milliseconds).or(defaults.kernel_time),
            build_time: time(self.build_milliseconds).or(defaults.build_time),
            build_memory_bytes: own_or(self.build_memory_bytes, &defaults.build_memory_bytes).min(MOST_BUILD_BYTES),
            own_code: own_or(self.own_code, &defaults.own_code),
        }
    }
}

/// The limits of the users of `compute.sock`, who have none unless the configuration gives them some.
#[derive(Clone, Default, Deserialize)]
pub struct UnixLimits(HashMap<UserKey, LimitOptions>);

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
enum UserKey {
    All,
    Uid(u32),
}

impl TryFrom<String> for UserKey {
    type Error = String;

    fn try_from(key: String) -> Result<Self, String> {
        match key.parse() {
            Ok(uid) => Ok(Self::Uid(uid)),
            Err(_) if key == "all" => Ok(Self::All),
            Err(_) => Err(format!("{key:?} is neither `all` nor a user's number, which `id -u NAME` prints")),
        }
    }
}

impl UnixLimits {
    pub fn of(&self, uid: u32) -> Limits {
        let tables = [UserKey::All, UserKey::Uid(uid)].into_iter().filter_map(|key| self.0.get(&key));
        tables.fold(Limits::default(), |defaults, own| StoredLimits::from(own).over(&defaults))
    }
}

/// The limits of a token for which neither it nor the configuration sets any.
pub fn built_in() -> Limits {
    Limits {
        devices: Vec::new(),
        sessions: 64,
        builds: 64,
        memory_bytes: 0,
        objects: 1_000_000,
        queued_commands: 1_000_000,
        kernel_time: Duration::from_secs(3600).try_into().ok(),
        build_time: DEFAULT_BUILD_TIME.try_into().ok(),
        build_memory_bytes: MOST_BUILD_BYTES,
        own_code: Vec::new(),
    }
}

fn milliseconds(time: Duration) -> u64 {
    time.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
