//! Multicast DNS: a daemon says where it is, and `ferricl discover` listens.
//!
//! Anyone on the network can announce anything. So an announcement holds no fingerprint, and nothing
//! connects because of one.

use std::collections::BTreeMap;
use std::net::{SocketAddr, SocketAddrV6};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use mdns_sd::{IfKind, ResolvedService, ScopedIp, ServiceDaemon, ServiceEvent, ServiceInfo, instance_name_unescaped};

use crate::config::values::AnnouncedName;

const SERVICE: &str = "_ferricl._tcp.local.";

/// The version of the keys in the TXT record.
const VERSION: &str = "1";

const LONGEST_VALUE: usize = 240;

const WITHDRAWAL_LIMIT: Duration = Duration::from_secs(1);

/// It is withdrawn when dropped.
pub struct Announcement {
    responder: ServiceDaemon,
    full_name: String,
}

impl Announcement {
    pub fn start(name: &AnnouncedName, local: SocketAddr, has_tls: bool, devices: &[String]) -> anyhow::Result<Self> {
        ensure!(!local.ip().is_loopback(), "cannot announce {local}, which no other machine can reach");
        let devices = devices.join(",");
        let text = [
            ("txtvers", VERSION),
            ("release", env!("CARGO_PKG_VERSION")),
            ("security", if has_tls { "tls" } else { "none" }),
            ("devices", &format!("{devices:.LONGEST_VALUE$}")),
        ];
        // The machine's own name may be another responder's, with other addresses.
        let host = format!("ferricl-{:.40}-{}.local.", AnnouncedName::of_machine().0, local.port());
        let start = || {
            let mut service = match local.ip() {
                any if any.is_unspecified() => {
                    ServiceInfo::new(SERVICE, &name.0, &host, (), local.port(), &text[..])?.enable_addr_auto()
                }
                one => ServiceInfo::new(SERVICE, &name.0, &host, one, local.port(), &text[..])?,
            };
            if local.is_ipv4() {
                service.set_interfaces(vec![IfKind::IPv4]);
            }
            let (responder, full_name) = (start_responder()?, service.get_fullname().to_owned());
            responder.register(service)?;
            mdns_sd::Result::Ok(Self { responder, full_name })
        };
        start().context("cannot announce the daemon by mDNS")
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        if let Ok(withdrawn) = self.responder.unregister(&self.full_name) {
            drop(withdrawn.recv_timeout(WITHDRAWAL_LIMIT));
        }
        drop(self.responder.shutdown());
    }
}

/// What a daemon has announced. None of it can be trusted.
#[derive(serde::Serialize)]
pub struct Found {
    pub name: String,
    /// The likeliest to work comes first.
    pub addresses: Vec<SocketAddr>,
    pub security: String,
    pub release: String,
    pub devices: Vec<String>,
}

/// The daemons that answer within `patience`, by name.
pub fn browse(patience: Duration) -> anyhow::Result<Vec<Found>> {
    let deadline = Instant::now().checked_add(patience).ok_or_else(|| anyhow!("that is too long to wait"))?;
    let responder = start_responder().context("cannot use mDNS")?;
    let (events, mut found) = (responder.browse(SERVICE).context("cannot use mDNS")?, BTreeMap::new());
    // The deadline alone would not stop a flood of events.
    while let Some(event) = events.recv_deadline(deadline).ok().filter(|_| Instant::now() < deadline) {
        match event {
            ServiceEvent::ServiceResolved(service) => drop(found.insert(service.fullname.clone(), describe(&service))),
            ServiceEvent::ServiceRemoved(_, full_name) => drop(found.remove(&full_name)),
            _ => {}
        }
    }
    drop(responder.shutdown());
    Ok(found.into_values().collect())
}

fn start_responder() -> mdns_sd::Result<ServiceDaemon> {
    let responder = ServiceDaemon::new()?;
    responder.disable_interface(vec![IfKind::LoopbackV4, IfKind::LoopbackV6])?;
    Ok(responder)
}

fn describe(service: &ResolvedService) -> Found {
    let value = |key| service.get_property_val_str(key).unwrap_or_default();
    // A link-local address is of no use without its zone, which is the interface that it was heard on.
    let locate = |ip: &ScopedIp| match ip {
        ScopedIp::V6(ip) if ip.addr().is_unicast_link_local() => {
            SocketAddrV6::new(*ip.addr(), service.port, 0, ip.scope_id().index).into()
        }
        ip => SocketAddr::new(ip.to_ip_addr(), service.port),
    };
    let mut addresses: Vec<_> = service.addresses.iter().map(locate).collect();
    addresses.sort_by_key(|&address| (matches!(address, SocketAddr::V6(it) if it.scope_id() != 0), address));
    addresses.dedup();
    Found {
        name: instance_name_unescaped(&service.fullname),
        addresses,
        security: value("security").into(),
        release: value("release").into(),
        devices: value("devices").split_terminator(',').map(String::from).collect(),
    }
}
