//! The values that keys and flags take. Each is checked as it is parsed, so that an error can show its line.

use std::str::FromStr;
use std::time::Duration;

use ferricl_net::address::Address;
use serde::Deserialize;
use serde::de::Error;

use crate::agents::choice::{AgentName, without_number};
use crate::host::machine;

/// The least memory that a token may be limited to. Less is surely a size without its unit.
pub const LEAST_MEMORY_BYTES: u64 = 1 << 20;

/// A DNS label has 63 bytes, and a name that is taken gets a number after it.
const LONGEST_NAME: usize = 58;

#[derive(Clone, Copy, Default, Deserialize)]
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

/// A time that is not zero.
#[derive(Clone, Copy)]
pub struct TimeLimit(pub Duration);

impl FromStr for TimeLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = Some(text.parse::<Time>()?.0).filter(|time| !time.is_zero());
        time.map(Self).ok_or_else(|| "a limit cannot be zero: for none, write a long time such as \"1year\"".into())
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

/// The name under which a daemon announces itself.
#[derive(Clone, PartialEq)]
pub struct AnnouncedName(pub String);

impl FromStr for AnnouncedName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() || text.len() > LONGEST_NAME || text.contains(char::is_control) {
            return Err(format!("{text:?} is not a name: use 1 to {LONGEST_NAME} bytes, with no control characters"));
        }
        Ok(Self(text.into()))
    }
}

impl AnnouncedName {
    pub fn of_machine() -> Self {
        let machine = machine::hostname();
        let label = machine.chars().take_while(|&c| c.is_ascii_alphanumeric() || c == '-').take(LONGEST_NAME);
        String::from_iter(label).parse().unwrap_or_else(|_| Self("ferricl".into()))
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
    TimeLimit: "write a time with its unit, in quotes, such as \"30s\"",
    HostAndPort: "write HOST:PORT in quotes, such as \"0.0.0.0:7070\"",
    PeerAddress: "write a daemon's address in quotes, as it prints it at its start",
    AnnouncedName: "write a name in quotes",
    AgentName: "write an agent's name in quotes, such as \"cpu\"",
}
