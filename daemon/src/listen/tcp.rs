//! The TCP port, with or without TLS.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use anyhow::Context;
use ferricl_net::address::parse_host;
use ferricl_net::tls;
use rustix::io::Errno;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};

use super::http2::{self, Accepted, Connection};
use crate::auth::User;
use crate::auth::certificate::CurrentCertificate;
use crate::auth::endpoint::Endpoint;
use crate::auth::pending::PendingConnections;
use crate::auth::tokens::Tokens;
use crate::host::machine;
use crate::log::Throttle;
use crate::rpc::layers::authentication::{Identity, Peer};
use crate::rpc::router::Router;

/// Connections that Linux holds until the daemon accepts them, as when a whole cluster starts at once.
const BACKLOG: u32 = 4096;

/// These find, in about half a minute, that a client's machine has gone. Unlike HTTP/2 pings, they are answered while a
/// debugger has stopped the client.
const PROBES: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(5)).with_retries(4);

pub struct TcpPort {
    listener: TcpListener,
    pub local: SocketAddr,
    /// With none there is no TLS, and anyone may connect.
    pub endpoint: Option<Endpoint>,
}

impl TcpPort {
    pub async fn bind(host_and_port: &str, certificate: Option<Arc<CurrentCertificate>>) -> anyhow::Result<Self> {
        let listener = bind(host_and_port).await?;
        let (local, written) = (listener.local_addr()?, host_and_port.rsplit_once(':').unwrap_or_default().0);
        let host = parse_host(&if local.ip().is_unspecified() { machine::hostname() } else { written.into() });
        let host = host.unwrap_or_else(|_| local.ip().to_string());
        let endpoint = certificate.map(|certificate| Endpoint { host, port: local.port(), certificate });
        Ok(Self { listener, local, endpoint })
    }

    pub async fn serve(self, router: &Router, tokens: &Arc<Tokens>) -> anyhow::Error {
        let (pending, failures) = (PendingConnections::for_tls(), Arc::new(Throttle::default()));
        let admit = |(stream, mut from): (TcpStream, SocketAddr), accepted: Accepted| {
            if let ip @ IpAddr::V4(_) = from.ip().to_canonical() {
                from.set_ip(ip);
            }
            let name = from.to_string().into();
            stream.set_nodelay(true)?;
            SockRef::from(&stream).set_tcp_keepalive(&PROBES)?;
            let Some(Endpoint { certificate, .. }) = &self.endpoint else {
                let identity = Identity::Known(User::new("tcp:anonymous".into(), false, Default::default()));
                drop(accepted.send(Connection::remote(stream, Peer { name, identity })));
                return Ok(());
            };
            let identity = Identity::ByToken(Arc::clone(tokens), pending.admit(&stream, from.ip())?.into());
            let handshake =
                certificate.get().acceptor.accept_with(tls::buffered(stream), |it| tls::send_more_at_once(it));
            let failures = Arc::clone(&failures);
            tokio::spawn(async move {
                match handshake.await {
                    Ok(stream) => drop(accepted.send(Connection::remote(stream, Peer { name, identity }))),
                    // Only bad data is worth a line: a load balancer's probe connects and leaves.
                    Err(error) if error.kind() == io::ErrorKind::InvalidData && failures.allows() => {
                        tracing::info!(peer = &*name, "refused: the TLS handshake failed: {error}");
                    }
                    Err(error) => tracing::debug!(peer = &*name, %error, "a TLS handshake failed"),
                }
            });
            Ok(())
        };
        http2::serve(router, async || self.listener.accept().await, admit).await
    }
}

impl fmt::Display for TcpPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.endpoint {
            Some(tls) => write!(f, "ferricl://{}#sha256={}", self.local, tls.certificate.get().fingerprint),
            None => write!(f, "tcp://{}", self.local),
        }
    }
}

/// `[::]` is every address of either family, whatever the machine's `bindv6only`, and even if it has no IPv6.
pub async fn bind(host_and_port: &str) -> anyhow::Result<TcpListener> {
    let bind = async {
        let (host, port) = host_and_port.rsplit_once(':').context("it has no port")?;
        // Only the resolver knows a zone by its name, and it takes no brackets.
        let host = parse_host(host).unwrap_or_else(|_| host.into());
        let mut outcome = Err(io::Error::other("the host has no address"));
        for address in lookup_host((host, port.parse()?)).await? {
            outcome = outcome.or_else(|_| listen(address));
        }
        anyhow::Ok(outcome?)
    };
    bind.await.with_context(|| format!("cannot listen on {host_and_port:?}"))
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let is_everywhere = address.ip() == Ipv6Addr::UNSPECIFIED;
    let socket = match if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() } {
        Err(error) if is_everywhere && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
            return listen((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if is_everywhere {
        SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
