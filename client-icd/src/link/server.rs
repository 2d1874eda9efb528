//! A daemon that has answered `Hello`: its devices, and the connection to it.

use std::collections::HashMap;
use std::error::Error;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{fmt, io};

use ferricl_ipc::RING_VERSION;
use ferricl_net::address::Address;
use ferricl_net::connect::{self, Channel, QUEUE_VARIABLE, SockRef, describe};
use ferricl_proto::v1::{Device, HelloResponse, Packing};
use tonic::{Code, Status};

use super::protocol::{Cause, Retry};
use super::shutdown::{FlushWaiters, SocketWatcher};
use crate::host::fork::{ParentOnly, PerProcess};
use crate::host::os;
use crate::lock::Lock;
use crate::log;

/// How long a session or a build waits for its turn when the daemon is at a limit.
pub static QUEUE_TIME: LazyLock<Duration> = LazyLock::new(|| {
    let stated = connect::seconds_in(QUEUE_VARIABLE, 0.0..=86_400.0).inspect_err(|mistake| log::error(mistake));
    stated.ok().flatten().unwrap_or(Duration::from_secs(60))
});

const PACKING_VARIABLE: &str = "FERRICL_PACKING";

static PACKING: LazyLock<Packing> = LazyLock::new(|| {
    let text = std::env::var_os(PACKING_VARIABLE).unwrap_or_default();
    match text.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "" | "auto" => Packing::Auto,
        "always" => Packing::Always,
        "never" => Packing::Never,
        _ => {
            log::error(format_args!("{PACKING_VARIABLE} is {text:?}, not auto, always or never"));
            Packing::Auto
        }
    }
});

/// What is left of [`QUEUE_TIME`], for a request that was first made at `start`.
pub fn queue_ms(start: Instant) -> u32 {
    QUEUE_TIME.saturating_sub(start.elapsed()).as_millis().try_into().unwrap_or(u32::MAX)
}

pub(super) struct Server {
    address: Address,
    /// Its `devices` are empty: they have become [`RemoteDevice`]s.
    pub hello: HelloResponse,
    /// How long a dropped connection is retried.
    pub grace: Duration,
    /// When this daemon last failed to send a parcel to each other daemon, by that daemon's id.
    pub failed_peers: Lock<HashMap<String, Instant>>,
    channel: PerProcess<Lock<Option<Channel>>>,
    flush_waiters: PerProcess<FlushWaiters>,
}

impl Server {
    pub async fn devices(address: Address, deadline: Duration) -> Result<Vec<RemoteDevice>, String> {
        let (hello, grace, failed_peers) = Default::default();
        let (channel, flush_waiters) = (PerProcess::new(), PerProcess::new());
        let mut server = Self { address, hello, grace, failed_peers, channel, flush_waiters };
        let opened = connect::open_channel(&server.address, server.watcher(), deadline).await;
        let (channel, mut hello) = opened.map_err(|error| error.to_string())?;
        server.channel.get_or_init(|| Lock::new(Some(channel)));
        // A Unix socket breaks only when one end has exited, so it is not retried.
        if !matches!(server.address, Address::Unix(_)) {
            server.grace = Duration::from_millis(hello.resume_grace_ms.into());
        }
        let (devices, server) = (std::mem::take(&mut hello.devices), Arc::new(Self { hello, ..server }));
        Ok(devices.into_iter().map(|description| RemoteDevice { server: server.clone(), description }).collect())
    }

    /// Call this only from a task.
    pub fn channel(&self) -> Channel {
        let mut channel = self.channel.get_or_init(Lock::default).lock();
        channel.get_or_insert_with(|| connect::channel(&self.address, self.watcher())).clone()
    }

    pub fn flush_waiters(&self) -> FlushWaiters {
        self.flush_waiters.get_or_init(FlushWaiters::default).clone()
    }

    fn watcher(&self) -> impl Fn(SockRef<'_>) -> SocketWatcher + Clone + Send + use<> {
        let waiters = self.flush_waiters();
        move |socket| SocketWatcher { _unshared: ParentOnly::new(os::descriptor(&*socket)), waiters: waiters.clone() }
    }

    pub fn packing(&self) -> Packing {
        if self.hello.packs { *PACKING } else { Packing::Never }
    }

    /// The socket that hands out rings, if the daemon is on this machine.
    pub fn ring_socket(&self) -> Option<&Path> {
        match &self.address {
            Address::Unix(path) if self.hello.ring_version == RING_VERSION => Some(path),
            _ => None,
        }
    }

    /// Waits until it is time to try again after `failure`. Returns false if it is time to give up.
    pub async fn await_retry(&self, retry: &mut Retry, failure: &Status) -> bool {
        let cause = match failure.code() {
            _ if connect::is_kind(failure, io::ErrorKind::ConnectionRefused) => Cause::Refused,
            code if code == Code::NotFound || connect::is_untrusted(failure) => Cause::OtherDaemon,
            _ => Cause::Network,
        };
        let Some((pause, left)) = retry.next(cause, Instant::now(), self.grace) else { return false };
        if let Some(minutes) = left.map(|left| left.as_secs().div_ceil(60)) {
            log::error(format_args!("waiting up to {minutes} min for a server to come back: {}", describe(failure)));
        }
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        // The old connection may be hanging without knowing it, so the next call makes a new one.
        self.channel.get_or_init(Lock::default).lock().take();
        true
    }
}

/// A device of some daemon.
pub struct RemoteDevice {
    pub(super) server: Arc<Server>,
    pub description: Device,
}

impl RemoteDevice {
    pub fn shares_server_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.server, &other.server)
    }
}

impl fmt::Display for RemoteDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {} of {}", self.description.id, self.server.address)
    }
}

/// Whether a call failed because of the connection, and not because the daemon refused it.
pub fn is_dropped(status: &Status) -> bool {
    status.source().is_some()
}

/// The daemon's own message, or else what went wrong with the connection.
pub fn explain(status: &Status) -> String {
    let cause = describe(status);
    if is_dropped(status) { format!("the daemon has stopped or cannot be reached ({cause})") } else { cause }
}
