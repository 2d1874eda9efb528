//! Where a daemon listens, as people write it in `FERRICL_SERVERS` and `--server`.

use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs};

use crate::tls::{Fingerprint, Secret};

/// The variable that lists a client's servers, separated by commas.
pub const SERVERS_VARIABLE: &str = "FERRICL_SERVERS";

/// The variable that limits a client to one kind of device, such as `cpu`.
pub const DEVICE_VARIABLE: &str = "FERRICL_DEVICE";

/// The runtime directory of a daemon that serves the whole machine.
pub const SYSTEM_RUNTIME_DIR: &str = "/run/ferricl";

/// The name of the compute socket within a runtime directory.
pub const COMPUTE_SOCKET: &str = "compute.sock";

/// The name of the socket on which a daemon is managed.
pub const ADMIN_SOCKET: &str = "admin.sock";

/// Within a runtime directory: a directory for each device, with a compute socket that reaches it alone.
pub const DEVICES_DIR: &str = "devices";

/// The longest path that `sockaddr_un` holds.
const MAX_SOCKET_PATH: usize = 107;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    /// `ferricl://TOKEN@HOST:PORT#sha256=FINGERPRINT`. It is displayed as `ferricl://HOST:PORT`.
    Tls { host: String, port: u16, secret: Secret, fingerprint: Fingerprint },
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

    /// Another daemon, as that prints its own address: with no token.
    pub fn parse_peer(text: &str) -> Result<Self, AddressError> {
        let tokenless = text.strip_prefix("ferricl://").filter(|rest| !rest.contains('@'));
        let Some(rest) = tokenless else { return text.parse() };
        parse_tls(&format!("peer@{rest}"))
            .map_err(|problem| AddressError { text: without_secret(text).escape_debug().to_string(), problem })
    }

    /// The sockets to try when none is named: the user's own daemon's, or else the machine's, or
    /// else those of the devices that this container has been given.
    pub fn default_sockets() -> Vec<Self> {
        let dir = runtime_dir_with(COMPUTE_SOCKET);
        let whole = dir.join(COMPUTE_SOCKET);
        let given = if whole.exists() { Vec::new() } else { sockets_under(&dir.join(DEVICES_DIR)) };
        if given.is_empty() { vec![Self::Unix(whole)] } else { given.into_iter().map(Self::Unix).collect() }
    }

    pub fn default_socket_named(name: &str) -> Self {
        Self::Unix(runtime_dir_with(name).join(name))
    }

    /// The whole address, as it is parsed. It must stay out of logs and messages.
    pub fn with_secret(&self) -> String {
        match self {
            Self::Tls { host, port, secret, fingerprint } => {
                format!("ferricl://{}@{}#sha256={fingerprint}", secret.expose(), authority(host, *port))
            }
            other => other.to_string(),
        }
    }
}

/// The runtime directory of a daemon that a user runs: `$XDG_RUNTIME_DIR/ferricl`.
pub fn user_runtime_dir() -> Option<PathBuf> {
    let base = PathBuf::from(std::env::var_os("XDG_RUNTIME_DIR")?);
    base.is_absolute().then(|| base.join("ferricl"))
}

/// The user's runtime directory if it has this socket, or else the machine's.
pub fn runtime_dir_with(socket: &str) -> PathBuf {
    user_runtime_dir().filter(|dir| dir.join(socket).exists()).unwrap_or_else(|| SYSTEM_RUNTIME_DIR.into())
}

/// The compute sockets in the directories of `parent`, in order.
pub fn sockets_under(parent: &Path) -> Vec<PathBuf> {
    let sockets = fs::read_dir(parent).into_iter().flatten().flatten().map(|dir| dir.path().join(COMPUTE_SOCKET));
    let mut sockets: Vec<_> = sockets.filter(|socket| socket.exists()).collect();
    sockets.sort();
    sockets
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let parsed = if let Some(rest) = text.strip_prefix("ferricl://") {
            parse_tls(rest)
        } else if let Some(authority) = text.strip_prefix("tcp://") {
            parse_authority(authority).map(|(host, port)| Self::Tcp { host, port })
        } else if let Some(path) = text.strip_prefix("unix:") {
            parse_unix(path.strip_prefix("//").unwrap_or(path))
        } else {
            Err("write tcp://HOST:PORT or unix:PATH, or the ferricl:// address that `ferricl token add` printed")
        };
        parsed.map_err(|problem| AddressError { text: without_secret(text).escape_debug().to_string(), problem })
    }
}

/// Hides whatever may be a token in a mistaken address.
fn without_secret(text: &str) -> String {
    let (scheme, rest) = text.split_at(text.find("://").map_or(0, |place| place + 3));
    match rest.rsplit_once('@') {
        Some((_, server)) => format!("{scheme}...@{server}"),
        None => text.split_once(Secret::PREFIX).map_or_else(|| text.into(), |(start, _)| format!("{start}...")),
    }
}

fn parse_tls(rest: &str) -> Result<Address, &'static str> {
    let (secret, rest) = rest.split_once('@').ok_or("it has no token; `ferricl token add` prints an address")?;
    let secret = Secret::parse(secret).ok_or("a token has 1 to 256 letters, digits and underscores")?;
    let (authority, fingerprint) = rest.split_once("#sha256=").ok_or("it does not end in #sha256=FINGERPRINT")?;
    let fingerprint = Fingerprint::parse(fingerprint).ok_or("a fingerprint has 64 hexadecimal digits")?;
    parse_authority(authority).map(|(host, port)| Address::Tls { host, port, secret, fingerprint })
}

fn parse_authority(authority: &str) -> Result<(String, u16), &'static str> {
    let authority = authority.strip_suffix('/').unwrap_or(authority);
    let (host, port) =
        authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).ok_or("it has no port; write HOST:PORT")?;
    let port = port.parse().ok().filter(|&port| port != 0);
    let port = port.ok_or("the port must be a number from 1 to 65535")?;
    Ok((parse_host(host)?, port))
}

/// A name or an IP address. An IPv6 one comes in brackets, and is given without.
pub fn parse_host(host: &str) -> Result<String, &'static str> {
    match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => Ok(inner.into()),
        Some(_) => Err("the brackets hold no IPv6 address"),
        None if host.is_empty() => Err("it has no host; write HOST:PORT"),
        None if host.contains(':') => Err("an IPv6 host goes in brackets, as in [::1]"),
        None if host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) => Ok(host.into()),
        None => Err("a host has only letters, digits, dots and hyphens"),
    }
}

fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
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
            Self::Tls { host, port, .. } => write!(f, "ferricl://{}", authority(host, *port)),
            Self::Tcp { host, port } => write!(f, "tcp://{}", authority(host, *port)),
            Self::Unix(path) if path.to_string_lossy().starts_with("//") => write!(f, "unix://{}", path.display()),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_as_they_are_written() {
        for text in ["tcp://board-1.lab:7400", "tcp://[::1]:1", "unix:/run/a.sock", "unix:a", "unix:////a"] {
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
    fn a_secret_shows_only_when_asked_for() {
        let text = format!("ferricl://fcl1_hush@[::1]:7070#sha256={}", "a1".repeat(32));
        let address: Address = text.parse().unwrap();
        assert_eq!((address.with_secret(), address.to_string()), (text, "ferricl://[::1]:7070".into()));
        assert!(!format!("{address:?}").contains("hush"));
        for (text, hint) in [
            ("ferricl://fcl1_hush", "no token"),
            ("ferricl://hush@board:1", "#sha256="),
            ("ferricl://hush@board:1#sha256=a1", "64 hexadecimal"),
            ("ferricl://hush hush@board:1", "a token has"),
            ("tcp://hush@board:1", "only letters"),
            ("hush@board:1", "ferricl:// address"),
        ] {
            let message = text.parse::<Address>().unwrap_err().to_string();
            assert!(message.contains(hint) && !message.contains("hush"), "{message}");
        }
    }

    #[test]
    fn whatever_parses_after_random_edits_prints_as_the_same_address() {
        let secure = format!("ferricl://fcl1_a@board:7070#sha256={}", "0F".repeat(32));
        let (mut random, mut parsed) = (fastrand::Rng::with_seed(5), 0);
        for _ in 0..20_000 {
            let mut text: Vec<_> = random.choice([&secure, "tcp://[::1]:80/", "unix:/a"]).unwrap().chars().collect();
            for _ in 0..random.usize(1..4) {
                let place = random.usize(..text.len());
                text.splice(place..place + random.usize(..2), random.choice(Vec::from_iter("@#:[]=a0é\0 ".chars())));
            }
            if let Ok(address) = String::from_iter(text).parse::<Address>() {
                assert_eq!(address.with_secret().parse(), Ok(address));
                parsed += 1;
            }
        }
        assert!(parsed > 100);
    }

    #[test]
    fn a_list_keeps_its_good_entries() {
        let parsed: Vec<_> = Address::parse_list(" unix:a, oops ,,tcp://b:2,").collect();
        assert_eq!(parsed.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    }
}
