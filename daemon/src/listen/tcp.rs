//! Listening on a TCP port.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Context;
use rustix::io::Errno;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket, lookup_host};

/// Connections that Linux holds until the daemon accepts them, as when a whole cluster starts at once.
const BACKLOG: u32 = 4096;

/// `[::]` is every address of either family, whatever the machine's `bindv6only`, and even if it has no IPv6.
pub async fn bind_tcp(host_and_port: &str) -> anyhow::Result<TcpListener> {
    let bind = async {
        let (host, port) = host_and_port.rsplit_once(':').context("it has no port")?;
        // Only the resolver knows a zone by its name, and it takes no brackets.
        let host = ferricl_net::address::parse_host(host).unwrap_or_else(|_| host.into());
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
