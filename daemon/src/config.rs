//! The configuration file. Each value is checked as it is read, so that an error can show its line.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use ferricl_net::address::Address;
use ferricl_proto::v1::Limits;
use serde::Deserialize;
use serde::de::Error;
use toml::de::DeTable;

use crate::access::limits::{self, LEAST_MEMORY_BYTES, Stored, UnixLimits, Written};
use crate::agents::choice::ConfigText;
use crate::agents::name::{AgentName, without_number};
use crate::discovery::Name;

const MOST_BYTES: u64 = 1 << 20;
pub const MOST_SHARES: u32 = 128;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(rename = "version")]
    _version: Option<Number<1, 1>>,
    pub agents: Vec<AgentName>,
    pub listen: Option<HostAndPort>,
    pub insecure: bool,
    pub announce: bool,
    pub announce_as: Option<Name>,
    pub shares: Option<Number<0, MOST_SHARES>>,
    pub metrics: Option<HostAndPort>,
    pub metrics_users: bool,
    pub runtime_dir: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub memory: Option<Size>,
    pub drain_timeout: Option<Time>,
    pub resume_grace: Option<Time>,
    pub peers: Vec<PeerAddress>,
    pub tls: Option<Tls>,
    pub cache: Cache,
    limits: Written,
    pub unix_users: UnixLimits,
    #[serde(skip)]
    pub for_agents: ConfigText,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    pub size: Option<Size>,
}

impl Config {
    /// A relative path in the file starts from the file's directory.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let mut text = String::new();
            File::open(path)?.take(MOST_BYTES + 1).read_to_string(&mut text)?;
            ensure!(text.len() as u64 <= MOST_BYTES, "it is larger than 1 MiB");
            let (config, tables) = Self::parse(&text).map_err(|mut error| {
                error.set_input(Some(&text));
                anyhow!("{}", error.to_string().trim_end())
            })?;
            Ok(Self { for_agents: ConfigText { path: std::path::absolute(path)?, text, tables }, ..config })
        };
        let mut config = read().with_context(|| format!("cannot use the configuration in {}", path.display()))?;
        let dir = config.for_agents.path.with_file_name("");
        let Self { runtime_dir, state_dir, tls, .. } = &mut config;
        let optional = [runtime_dir, state_dir].into_iter().flatten();
        for path in optional.chain(tls.iter_mut().flat_map(|tls| [&mut tls.certificate, &mut tls.key])) {
            *path = dir.join(&path);
        }
        Ok(config)
    }

    /// Also gives the agents that have a table. Only they read it.
    fn parse(text: &str) -> Result<(Self, Vec<AgentName>), toml::de::Error> {
        let mut document = DeTable::parse(text)?;
        let mut tables: Vec<AgentName> =
            document.get_ref().keys().filter_map(|key| key.get_ref().parse().ok()).collect();
        tables.retain(|name| document.get_mut().remove(name.to_string().as_str()).is_some());
        Ok((Self::deserialize(toml::de::Deserializer::from(document))?, tables))
    }

    /// The limits of a token that has none of its own.
    pub fn limits(&self) -> Limits {
        Stored::from(&self.limits).over(&limits::built_in())
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "i64")]
pub struct Number<const LEAST: u32, const MOST: u32>(pub u32);

impl<const LEAST: u32, const MOST: u32> TryFrom<i64> for Number<LEAST, MOST> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        match u32::try_from(number) {
            Ok(number) if (LEAST..=MOST).contains(&number) => Ok(Self(number)),
            _ if LEAST == MOST => Err(format!("this daemon takes only {LEAST}, not {number}")),
            _ => Err(format!("{number} is not from {LEAST} to {MOST}")),
        }
    }
}

/// Bytes, written as `512MiB` or `1.5 GB`.
#[derive(Clone, Copy)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_size::parse_size(text.trim()) {
            Ok(bytes) if bytes >= LEAST_MEMORY_BYTES => Ok(Self(bytes)),
            Ok(_) => Err(format!("{text:?} is less than 1 MiB: write a size such as \"512MiB\"")),
            Err(_) => Err(format!("{text:?} is not a size such as \"512MiB\" or \"1.5GB\"")),
        }
    }
}

/// Written as `30s` or `1h 15min`.
#[derive(Clone, Copy)]
pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = humantime::parse_duration(text.trim());
        time.map(Self).map_err(|_| format!("{text:?} is not a time such as \"30s\" or \"1h 15min\""))
    }
}

impl Time {
    pub fn parse_limit(text: &str) -> Result<Self, String> {
        text.parse().and_then(Self::as_limit)
    }

    pub fn deserialize_limit<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Self>, D::Error> {
        Self::deserialize(deserializer)?.as_limit().map(Some).map_err(D::Error::custom)
    }

    fn as_limit(self) -> Result<Self, String> {
        if self.0.is_zero() {
            Err("a limit cannot be zero: for none, write a long time such as \"1year\"".into())
        } else {
            Ok(self)
        }
    }
}

/// Where to listen.
#[derive(Clone, PartialEq)]
pub struct HostAndPort(pub String);

impl FromStr for HostAndPort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().rsplit_once(':') {
            Some((host, port)) if !host.is_empty() && !host.contains(['/', ' ']) && port.parse::<u16>().is_ok() => {
                Ok(Self(text.trim().to_owned()))
            }
            _ => Err(format!("{text:?} is not HOST:PORT, such as \"0.0.0.0:7070\"")),
        }
    }
}

/// A daemon that may be sent parcels.
#[derive(Clone)]
pub struct PeerAddress(pub Address);

impl FromStr for PeerAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Address::parse_peer(text.trim()).map(Self).map_err(|mistake| mistake.to_string())
    }
}

/// The configuration may name only an installed agent's device. A flag may be for a daemon on another machine.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct DeviceId(pub String);

impl FromStr for DeviceId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_id = without_number(text) != text && text.starts_with(|c: char| c.is_ascii_lowercase());
        is_id.then(|| Self(text.into())).ok_or_else(|| format!("{text:?} is not a device's id, such as \"cpu0\""))
    }
}

impl TryFrom<String> for DeviceId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().and_then(|id| without_number(&text).parse::<AgentName>().map(|_| id))
    }
}

macro_rules! deserialize_from_text {
    ($($type:ty: $expected:literal,)*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer).map_err(|_| D::Error::custom($expected))?;
                text.parse().map_err(D::Error::custom)
            }
        }
    )*};
}

deserialize_from_text! {
    Size: "write a size with its unit, in quotes, such as \"512MiB\"",
    Time: "write a time with its unit, in quotes, such as \"30s\"",
    HostAndPort: "write HOST:PORT in quotes, such as \"0.0.0.0:7070\"",
    PeerAddress: "write a daemon's address in quotes, as it prints it at its start",
    AgentName: "write an agent's name in quotes, such as \"cpu\"",
}
