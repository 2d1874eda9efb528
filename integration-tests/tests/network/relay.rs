//! A TCP relay in front of a daemon, which counts bytes, slows them and cuts connections.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddrV4, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use rustix::net::{self, AddressFamily, SocketType};

pub struct Relay {
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    target: Option<SocketAddrV4>,
    open: Vec<TcpStream>,
    /// In both directions.
    pub bytes: usize,
    pub bytes_to_daemon: usize,
    /// For each direction.
    pub bytes_per_second: Option<u32>,
    pub cuts: usize,
    pub connections: usize,
    /// It closes each connection at once.
    pub down: bool,
    /// It cuts when `bytes` reaches the number, and then picks the next.
    plan: Option<(usize, fastrand::Rng)>,
}

impl Relay {
    pub fn new() -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        let relay = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        thread::spawn(move || {
            for (client, host) in listener.incoming().flatten().zip((1..=4).cycle()) {
                let mut locked = state.lock().unwrap();
                let Some(daemon) = locked.target.filter(|_| !locked.down).and_then(|to| connect(host, to)) else {
                    continue;
                };
                locked.connections += 1;
                for (from, to, is_upward) in [(&client, &daemon, true), (&daemon, &client, false)] {
                    from.set_nodelay(true).unwrap();
                    let [from, to, kept] = [from, to, from].map(|socket| socket.try_clone().unwrap());
                    locked.open.push(kept);
                    let state = state.clone();
                    thread::spawn(move || pass(from, to, is_upward, &state));
                }
            }
        });
        relay
    }

    /// Its own address, for a daemon without TLS.
    pub fn address(&self) -> String {
        format!("tcp://127.0.0.1:{}", self.port)
    }

    /// Leads to a daemon, and gives that daemon's address by way of this relay.
    pub fn lead_to(&self, address: &str) -> String {
        let start = address.find("127.0.0.1:").unwrap();
        let target = address[start..].split('#').next().unwrap();
        self.state().target = Some(target.parse().unwrap());
        address.replace(target, &format!("127.0.0.1:{}", self.port))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn cut_at_random(&self, seed: Option<u64>) {
        let mut state = self.state();
        state.plan = seed.map(|seed| (state.bytes + 1, fastrand::Rng::with_seed(seed)));
    }

    pub fn take_down(&self) {
        let mut state = self.state();
        state.down = true;
        state.cut();
    }
}

impl State {
    pub fn cut(&mut self) {
        self.cuts += 1;
        self.open.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}

/// From the loopback address that ends in `host`, so that a client comes back from somewhere new.
fn connect(host: u8, target: SocketAddrV4) -> Option<TcpStream> {
    let socket = net::socket_with(AddressFamily::INET, SocketType::STREAM, net::SocketFlags::CLOEXEC, None).unwrap();
    net::bind(&socket, &SocketAddrV4::new([127, 0, 0, host].into(), 0)).unwrap();
    net::connect(&socket, &target).ok().map(|()| socket.into())
}

fn pass(mut from: TcpStream, mut to: TcpStream, is_upward: bool, state: &Mutex<State>) {
    let mut bytes = vec![0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut bytes) {
        let mut locked = state.lock().unwrap();
        let State { bytes: passed, plan, .. } = &mut *locked;
        let allowed = plan.as_ref().map_or(count, |(next, _)| count.min(next - *passed));
        *passed += allowed;
        // From within a handshake to the middle of a large transfer.
        let due = plan.as_mut().filter(|(next, _)| next == passed).map(|(next, random)| {
            let most = 1 << random.usize(9..19);
            *next += random.usize(1..most);
        });
        locked.bytes_to_daemon += if is_upward { allowed } else { 0 };
        let pause = locked.bytes_per_second.map(|rate| Duration::from_secs_f64(allowed as f64 / f64::from(rate)));
        drop(locked);
        pause.into_iter().for_each(thread::sleep);
        let sent = to.write_all(&bytes[..allowed]);
        if due.is_some() {
            state.lock().unwrap().cut();
        }
        if due.is_some() || sent.is_err() {
            break;
        }
    }
    drop(to.shutdown(Shutdown::Both));
}
