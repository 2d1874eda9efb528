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

/// The variable that has a client use only the least loaded of its servers.
pub const POOL_VARIABLE: &str = "FERRICL_POOL";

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

/// What shells, mail and chat put around an address.
const WRAPPERS: &str = "\"'`<>‘’“”„«»";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    /// `ferricl://TOKEN@HOST:PORT#sha256=FINGERPRINT`. It is displayed as `ferricl://HOST:PORT`. With no fingerprint,
    /// the server needs a certificate for `host` from an authority that the system trusts.
    Tls { host: String, port: u16, secret: Secret, fingerprint: Option<Fingerprint> },
    /// `tcp://HOST:PORT`. An IPv6 `host` is held without its brackets, and with any zone after a `%`.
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

impl AddressError {
    fn new(text: &str, problem: &'static str) -> Self {
        Self { text: format!("{:.300}", without_secret(text)).escape_debug().to_string(), problem }
    }
}

impl Address {
    /// Parses each entry of a list that commas or line ends divide, so that one mistake spoils one server.
    pub fn parse_list(list: &str) -> impl Iterator<Item = Result<Self, AddressError>> {
        list.split([',', '\n', '\r']).map(unwrapped).filter(|entry| !visible(entry).is_empty()).map(str::parse)
    }

    /// Parses another daemon's address in the form that it prints, which has no token.
    pub fn parse_peer(text: &str) -> Result<Self, AddressError> {
        let tokenless = after(unwrapped(text), "ferricl://").filter(|rest| !rest.contains('@'));
        let Some(rest) = tokenless else { return text.parse() };
        parse_tls(&visible(&format!("peer@{rest}"))).map_err(|problem| AddressError::new(text, problem))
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
                let pin = fingerprint.map(|fingerprint| format!("#sha256={fingerprint}")).unwrap_or_default();
                format!("ferricl://{}@{}{pin}", secret.expose(), authority(host, *port))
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
        let (text, remote) = (unwrapped(text), visible(unwrapped(text)));
        let parsed = if let Some(rest) = after(&remote, "ferricl://") {
            parse_tls(rest)
        } else if let Some(authority) = after(&remote, "tcp://") {
            parse_authority(authority).map(|(host, port)| Self::Tcp { host, port })
        } else if let Some(path) = after(text, "unix:") {
            parse_unix(path.strip_prefix("//").unwrap_or(path))
        } else {
            Err("write tcp://HOST:PORT or unix:PATH, or the ferricl:// address that `ferricl token add` printed")
        };
        parsed.map_err(|problem| AddressError::new(text, problem))
    }
}

/// Byte-order marks, soft hyphens, zero-width spaces and marks of direction.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

fn is_wrapper(c: char) -> bool {
    c.is_whitespace() || is_invisible(c) || WRAPPERS.contains(c)
}

/// Text without the spaces, quotes and brackets that it was pasted in.
pub fn unwrapped(text: &str) -> &str {
    text.trim_matches(is_wrapper)
}

/// Removes invisible characters and a sentence's final punctuation. It is not for paths, which may contain both.
fn visible(text: &str) -> String {
    text.trim_end_matches(|c| is_wrapper(c) || ".,;".contains(c)).replace(is_invisible, "")
}

/// What follows `prefix`, which may be in either case.
fn after<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

/// Hides whatever may be a token in a mistaken address.
fn without_secret(text: &str) -> String {
    let (scheme, rest) = text.split_at(text.find("://").map_or(0, |place| place + 3));
    match (rest.rsplit_once('@'), text.to_ascii_lowercase().find(Secret::PREFIX)) {
        (Some((_, server)), _) => format!("{scheme}...@{server}"),
        (None, Some(place)) => format!("{}...", &text[..place]),
        (None, None) => text.into(),
    }
}

fn parse_tls(rest: &str) -> Result<Address, &'static str> {
    let (secret, rest) = rest.split_once('@').ok_or("it has no token; `ferricl token add` prints an address")?;
    let secret = Secret::parse(secret).ok_or("a token has 1 to 256 letters, digits and underscores")?;
    let (authority, fingerprint) = match rest.split_once('#') {
        Some((authority, fragment)) => {
            let digits = after(fragment, "sha256=").ok_or("it does not end in #sha256=FINGERPRINT")?;
            (authority, Some(Fingerprint::parse(digits).ok_or("a fingerprint has 64 hexadecimal digits")?))
        }
        None => (rest, None),
    };
    parse_authority(authority).map(|(host, port)| Address::Tls { host, port, secret, fingerprint })
}

/// `HOST:PORT`.
pub fn parse_authority(authority: &str) -> Result<(String, u16), &'static str> {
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
        Some(inner) => parse_ipv6(inner),
        None if host.is_empty() => Err("it has no host; write HOST:PORT"),
        None if host.contains(':') => Err("an IPv6 host goes in brackets, as in [::1]"),
        None if is_name(host) => Ok(host.to_ascii_lowercase()),
        None => Err("a host has only letters, digits, dots and hyphens"),
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

/// A link-local address needs its zone: `fe80::1%eth0`, or as a URL spells that, `fe80::1%25eth0`.
fn parse_ipv6(text: &str) -> Result<String, &'static str> {
    let ip = without_zone(text).to_ascii_lowercase();
    ip.parse::<Ipv6Addr>().map_err(|_| "the brackets hold no IPv6 address")?;
    let Some((_, zone)) = text.split_once('%') else { return Ok(ip) };
    let zone = after_escape(zone).unwrap_or(zone);
    if is_name(zone) { Ok(format!("{ip}%{zone}")) } else { Err("a zone is the name or number of an interface") }
}

fn after_escape(zone: &str) -> Option<&str> {
    zone.strip_prefix("25").filter(|rest| !rest.is_empty())
}

/// A zone means something only on this machine, so the server is not told of it.
pub fn without_zone(host: &str) -> &str {
    host.split_once('%').map_or(host, |(ip, _)| ip)
}

pub(crate) fn authority(host: &str, port: u16) -> String {
    match host.split_once('%') {
        Some((ip, zone)) if after_escape(zone).is_some() => format!("[{ip}%25{zone}]:{port}"),
        _ if host.contains(':') => format!("[{host}]:{port}"),
        _ => format!("{host}:{port}"),
    }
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
mod tests;
