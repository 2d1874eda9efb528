//! Bounds the number and the lifetime of connections that have yet to authenticate. Idle ones never keep a new one out.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::{IpAddr, Ipv6Addr, Shutdown};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use socket2::{SockRef, Socket};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;

const MOST: usize = 1024;

/// How long a connection has to authenticate.
const TIME_LIMIT: Duration = Duration::from_secs(30);

struct Entry {
    source: IpAddr,
    socket: Socket,
}

#[derive(Default)]
struct Table {
    /// The oldest comes first.
    open: BTreeMap<u64, Entry>,
    next: u64,
}

pub struct PendingConnections {
    table: Arc<Mutex<Table>>,
    most: usize,
    time_limit: Duration,
}

/// A connection counts as unauthenticated until this is ended or dropped.
pub struct Pending {
    table: Arc<Mutex<Table>>,
    id: u64,
    timer: AbortHandle,
}

impl PendingConnections {
    /// Each connection takes two descriptors, and together they get at most a quarter of the daemon's.
    pub fn for_tls() -> Self {
        let affordable = getrlimit(Resource::Nofile).current.and_then(|files| usize::try_from(files / 8).ok());
        Self::with_limits(affordable.unwrap_or(MOST).clamp(1, MOST), TIME_LIMIT)
    }

    pub fn with_limits(most: usize, time_limit: Duration) -> Self {
        Self { table: Arc::default(), most, time_limit }
    }

    /// If there is no room, it cuts off the oldest connection of the source that has the most.
    pub fn admit(&self, stream: &TcpStream, from: IpAddr) -> io::Result<Pending> {
        let (socket, mut table) = (SockRef::from(stream).try_clone()?, self.table.lock());
        if table.open.len() >= self.most {
            table.make_room();
        }
        table.next += 1;
        let (id, shared, time_limit) = (table.next, Arc::clone(&self.table), self.time_limit);
        let timer = tokio::spawn(async move {
            tokio::time::sleep(time_limit).await;
            shared.lock().cut_off(id);
        });
        table.open.insert(id, Entry { source: source(from), socket });
        Ok(Pending { table: Arc::clone(&self.table), id, timer: timer.abort_handle() })
    }
}

/// One IPv6 host may pick any address in its /64.
fn source(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}

impl Table {
    fn make_room(&mut self) {
        let mut counts = HashMap::<IpAddr, usize>::new();
        self.open.values().for_each(|entry| *counts.entry(entry.source).or_default() += 1);
        let most = counts.values().max();
        if let Some((&id, _)) = self.open.iter().find(|(_, entry)| counts.get(&entry.source) == most) {
            self.cut_off(id);
        }
    }

    fn cut_off(&mut self, id: u64) {
        drop(self.open.remove(&id).map(|entry| entry.socket.shutdown(Shutdown::Both)));
    }
}

impl Pending {
    pub fn end(&self) {
        self.timer.abort();
        self.table.lock().open.remove(&self.id);
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.end();
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    struct Client {
        near: TcpStream,
        far: TcpStream,
        pending: Pending,
    }

    impl Client {
        async fn new(all: &PendingConnections, from: &str) -> Self {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let far = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let near = listener.accept().await.unwrap().0;
            Self { pending: all.admit(&near, from.parse().unwrap()).unwrap(), near, far }
        }

        async fn is_open(&mut self) -> bool {
            self.near.write_u8(1).await.is_ok() && self.far.read_u8().await.is_ok()
        }
    }

    #[tokio::test]
    async fn a_flood_pushes_out_only_its_own_connections() {
        let all = PendingConnections::with_limits(3, Duration::from_secs(3600));
        let mut clients = vec![Client::new(&all, "192.0.2.1").await];
        for host in 1..=4 {
            clients.push(Client::new(&all, &format!("2001:db8::{host}")).await);
        }
        for (client, stays) in clients.iter_mut().zip([true, false, false, true, true]) {
            assert_eq!(client.is_open().await, stays);
        }
    }

    #[tokio::test]
    async fn a_connection_is_cut_off_unless_it_shows_a_token_in_time() {
        let all = PendingConnections::with_limits(3, Duration::from_millis(10));
        let mut known = Client::new(&all, "192.0.2.1").await;
        known.pending.end();
        assert!(Client::new(&all, "192.0.2.1").await.far.read_u8().await.is_err());
        assert!(known.is_open().await);
    }
}
