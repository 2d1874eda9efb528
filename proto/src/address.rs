//! Where a daemon listens, as people write it in `FERRICL_SERVERS` and `--server`.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::str::FromStr;

/// The variable that lists a client's servers, separated by commas.
pub const SERVERS_VARIABLE: &str = "FERRICL_SERVERS";

/// The variable that limits a client to one kind of device, such as `cpu`.
pub const DEVICE_VARIABLE: &str = "FERRICL_DEVICE";

/// The runtime directory of a daemon that serves the whole machine.
pub const SYSTEM_RUNTIME_DIR: &str = "/run/ferricl";

/// The name of the compute socket within a runtime directory.
pub const COMPUTE_SOCKET: &str = "compute.sock";

/// The longest path that `sockaddr_un` holds.
const MAX_SOCKET_PATH: usize = 107;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    /// `tcp://HOST:PORT`. An IPv6 `host` is held without its brackets.
    Tcp { host: String, port: u16 },
    /// `unix:PATH`.
    Unix(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not a server address: {problem}")]
pub struct AddressError {
    text: String,
    problem: &'static str,
}

impl Address {
    /// Parses each entry of a comma-separated list, so that one mistake spoils one server.
    pub fn parse_list(list: &str) -> impl Iterator<Item = Result<Self, AddressError>> {
        list.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(str::parse)
    }

    /// The socket to try when none is named: the user's own daemon if there is one, or else the
    /// machine's.
    pub fn default_socket() -> Self {
        let own = user_runtime_dir().map(|dir| dir.join(COMPUTE_SOCKET));
        let system = || PathBuf::from(SYSTEM_RUNTIME_DIR).join(COMPUTE_SOCKET);
        Self::Unix(own.filter(|path| path.exists()).unwrap_or_else(system))
    }
}

/// The runtime directory of a daemon that a user runs: `$XDG_RUNTIME_DIR/ferricl`.
pub fn user_runtime_dir() -> Option<PathBuf> {
    let base = PathBuf::from(std::env::var_os("XDG_RUNTIME_DIR")?);
    base.is_absolute().then(|| base.join("ferricl"))
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let parsed = if let Some(authority) = text.strip_prefix("tcp://") {
            parse_tcp(authority.strip_suffix('/').unwrap_or(authority))
        } else if let Some(path) = text.strip_prefix("unix:") {
            parse_unix(path.strip_prefix("//").unwrap_or(path))
        } else {
            Err("write tcp://HOST:PORT or unix:PATH")
        };
        parsed.map_err(|problem| AddressError { text: text.escape_debug().to_string(), problem })
    }
}

fn parse_tcp(authority: &str) -> Result<Address, &'static str> {
    let (host, port) = authority
        .rsplit_once(':')
        .filter(|_| !authority.ends_with(']'))
        .ok_or("it has no port; write tcp://HOST:PORT")?;
    let port = port.parse().ok().filter(|&port| port != 0);
    let port = port.ok_or("the port must be a number from 1 to 65535")?;
    let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
        Some(_) => return Err("the brackets hold no IPv6 address"),
        None if host.is_empty() => return Err("it has no host; write tcp://HOST:PORT"),
        None if host.contains(':') => return Err("an IPv6 host goes in brackets: tcp://[::1]:PORT"),
        None if host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) => host,
        None => return Err("a host has only letters, digits, dots and hyphens"),
    };
    Ok(Address::Tcp { host: host.to_owned(), port })
}

fn parse_unix(path: &str) -> Result<Address, &'static str> {
    match path.len() {
        0 => Err("it has no path; write unix:PATH"),
        1..=MAX_SOCKET_PATH => Ok(Address::Unix(path.into())),
        _ => Err("a socket's path has at most 107 bytes"),
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "tcp://[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "tcp://{host}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_as_they_are_written() {
        for text in ["tcp://board-1.lab:7400", "tcp://[::1]:1", "unix:/run/a.sock", "unix:a"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn url_spellings_are_accepted() {
        assert_eq!("unix:///run/a".parse(), Ok(Address::Unix("/run/a".into())));
        assert_eq!("tcp://a:1/".parse(), Ok(Address::Tcp { host: "a".into(), port: 1 }));
    }

    #[test]
    fn mistakes_are_named() {
        let long = format!("unix:/{}", "a".repeat(MAX_SOCKET_PATH));
        for (text, hint) in [
            ("board:7400", "write tcp://HOST:PORT or unix:PATH"),
            ("tcp://board", "no port"),
            ("tcp://[::1]", "no port"),
            ("tcp://board:0", "1 to 65535"),
            ("tcp://board:70000", "1 to 65535"),
            ("tcp://:1", "no host"),
            ("tcp://::1:1", "brackets"),
            ("tcp://[board]:1", "no IPv6 address"),
            ("tcp://a b:1", "only letters"),
            ("unix:", "no path"),
            (&long, "107 bytes"),
        ] {
            let message = text.parse::<Address>().unwrap_err().to_string();
            assert!(message.contains(text) && message.contains(hint), "{message}");
        }
    }

    #[test]
    fn a_list_keeps_its_good_entries() {
        let parsed: Vec<_> = Address::parse_list(" unix:a, oops ,,tcp://b:2,").collect();
        assert_eq!(parsed.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    }
}
