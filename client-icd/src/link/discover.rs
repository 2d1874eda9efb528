//! Finds the servers that a program is to use, and asks them all at once for their devices.

use std::time::Duration;

use ferricl_net::address::{Address, DEVICE_VARIABLE, POOL_VARIABLE, SERVERS_VARIABLE};
use ferricl_net::connect::{NAMED_DEADLINE, deadline_or, is_deadline_stated};
use ferricl_net::on_demand;
use ferricl_net::saved::Saved;
use ferricl_proto::selection;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::event_loop;
use super::server::{RemoteDevice, Server};
use crate::error::Result;
use crate::host::os::private_daemon;
use crate::log;

/// Every OpenCL program on the machine asks for ferricl's devices, so a daemon at a default socket gets less time than one
/// that the user has named. A missing daemon is noticed at once.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(10);

/// After this long the user is told why the program has not started.
const NOTICE_DELAY: Duration = Duration::from_secs(5);

/// How long the rest of a pool has to answer, once one of its servers has room.
const POOL_DEADLINE: Duration = Duration::from_secs(2);

/// What a server has said: its devices, or why it cannot be used. `None` while it has said nothing.
type Answer = Option<Result<Vec<RemoteDevice>, String>>;

/// Says on standard error why any server has no device to offer.
pub fn discover() -> Result<Vec<RemoteDevice>> {
    log::check_setting();
    let (named, is_pool) = (named(), is_set(POOL_VARIABLE, false));
    let deadline = if named.is_some() { NAMED_DEADLINE } else { DEFAULT_DEADLINE };
    let deadline = deadline_or(deadline).inspect_err(|mistake| log::error(mistake)).unwrap_or(deadline);
    let event_loop = event_loop::get()?;
    let (addresses, advice) = match named {
        Some(addresses) => (addresses, String::new()),
        None => (local()?, format!("; start `ferricl serve`, run `ferricl connect`, or set {SERVERS_VARIABLE}")),
    };
    let answers = event_loop.run(ask_all(addresses.clone(), deadline, is_pool))?;
    let (mut offers, mut causes) = (Vec::new(), Vec::new());
    for (address, answer) in addresses.iter().zip(answers) {
        match answer {
            Some(Ok(devices)) if devices.is_empty() => {
                causes.push(format!("{address} offers no device: it is drained, broken or stopping"))
            }
            Some(Ok(devices)) => offers.push(devices),
            Some(Err(cause)) => causes.push(format!("{cause}{advice}")),
            None => causes.push(format!("{address} was too slow to be chosen")),
        }
    }
    // A pool's servers may come and go, so a missing one is only a warning.
    causes.into_iter().for_each(if is_pool && !offers.is_empty() { log::warn } else { log::error });
    let devices: Vec<_> = if is_pool { least_loaded(offers) } else { offers.into_iter().flatten().collect() };
    if !devices.is_empty() {
        event_loop.keep_running()?;
    }
    Ok(devices)
}

/// The default sockets, or if no daemon is there, that of a private one.
fn local() -> Result<Vec<Address>> {
    let (sockets, deadline) = (Address::default_sockets(), deadline_or(NAMED_DEADLINE).unwrap_or(NAMED_DEADLINE));
    if let [default] = &sockets[..]
        && is_set(on_demand::VARIABLE, true)
        && let Some(started) = private_daemon::start_in_place_of(default, log::is_verbose(), deadline)
    {
        return Ok(vec![
            started.map_err(|cause| error!(CL_OUT_OF_RESOURCES, "cannot start a private daemon: {cause}"))?,
        ]);
    }
    Ok(sockets)
}

/// The valid, distinct addresses in `FERRICL_SERVERS`, or else in the saved servers. `None` if neither lists any.
fn named() -> Option<Vec<Address>> {
    let listed = std::env::var_os(SERVERS_VARIABLE).unwrap_or_default();
    let blame = |mistake| format!("{SERVERS_VARIABLE}: {mistake}");
    let mut entries: Vec<_> = Address::parse_list(&listed.to_string_lossy()).map(|it| it.map_err(blame)).collect();
    if entries.is_empty() {
        // A file that cannot be read may name a server, so this machine does not stand in.
        entries = Saved::read().map_or_else(|problem| vec![Err(problem)], |saved| saved.addresses().collect());
    }
    let mut addresses = Vec::new();
    for entry in &entries {
        match entry {
            Ok(address) if addresses.contains(address) => {}
            Ok(address) => addresses.push(address.clone()),
            Err(mistake) => log::error(mistake),
        }
    }
    (!entries.is_empty()).then_some(addresses)
}

fn is_set(variable: &str, default: bool) -> bool {
    let text = std::env::var_os(variable).unwrap_or_default();
    match text.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => true,
        "0" | "false" | "no" | "off" => false,
        "" => default,
        _ => {
            log::error(format_args!("{variable} is {text:?}, not 1 or 0"));
            default
        }
    }
}

/// Returns the servers' answers, in the order of `addresses`.
async fn ask_all(addresses: Vec<Address>, deadline: Duration, is_pool: bool) -> Vec<Answer> {
    let mut requests = JoinSet::new();
    for (index, address) in addresses.iter().cloned().enumerate() {
        requests.spawn(async move { (index, offer(address, deadline).await) });
    }
    let mut answers: Vec<Answer> = addresses.iter().map(|_| None).collect();
    // If the user has set a deadline, every server gets that long, and no notice is printed.
    let is_stated = is_deadline_stated();
    let (mut alarm, mut has_room) = ((!is_stated).then(|| Instant::now() + NOTICE_DELAY), false);
    loop {
        let next = match alarm {
            Some(alarm) => timeout_at(alarm, requests.join_next()).await,
            None => Ok(requests.join_next().await),
        };
        match next {
            Ok(Some(Ok((index, answer)))) => {
                let will_do = answer
                    .as_ref()
                    .is_ok_and(|devices| load(devices).is_some_and(|load| !load.is_full && !load.is_emulated));
                if is_pool && will_do && !is_stated && !has_room {
                    (alarm, has_room) = (Some(Instant::now() + POOL_DEADLINE), true);
                }
                answers[index] = Some(answer);
            }
            Ok(Some(Err(panic))) => log::error(panic),
            Err(_) if !has_room => {
                for (address, _) in addresses.iter().zip(&answers).filter(|(_, answer)| answer.is_none()) {
                    log::error(format_args!("waiting for {address}, for up to {} s", deadline.as_secs()));
                }
                alarm = None;
            }
            Ok(None) | Err(_) => return answers,
        }
    }
}

fn wanted() -> String {
    std::env::var_os(DEVICE_VARIABLE).unwrap_or_default().to_string_lossy().into_owned()
}

/// Returns a server's devices. If its real ones are drained or broken, an emulator counts only if the user asked for it.
async fn offer(address: Address, deadline: Duration) -> Result<Vec<RemoteDevice>, String> {
    let devices = Server::devices(address, deadline).await?;
    let stands_in = |device: &RemoteDevice| device.description.emulated && device.server.hello.withholds_a_device;
    let is_useless = selection::names(&wanted()).next().is_none() && devices.iter().all(stands_in);
    Ok(if is_useless { Vec::new() } else { devices })
}

/// Ranks a server by the first device that the program would see there. Lower is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Load {
    is_emulated: bool,
    /// The program would have to wait its turn.
    is_full: bool,
    /// The sessions that each compute unit would have, in millionths.
    sessions: u64,
}

/// `None` if the server lacks the kind of device that is wanted.
fn load(devices: &[RemoteDevice]) -> Option<Load> {
    let seen = selection::select(&wanted(), std::iter::once(devices), |device| &device.description);
    let RemoteDevice { server, description, .. } = seen.first()?;
    let sessions = u64::from(server.hello.sessions.get(&description.id).copied().unwrap_or(0)) + 1;
    let sessions = sessions * 1_000_000 / u64::from(description.compute_units.max(1));
    Some(Load { is_emulated: description.emulated, is_full: server.hello.is_full, sessions })
}

/// Ties are broken at random, so that programs which start together spread out.
fn least_loaded(offers: Vec<Vec<RemoteDevice>>) -> Vec<RemoteDevice> {
    let rank = |devices: &Vec<_>| {
        let load = load(devices);
        (load.is_none(), load, Uuid::new_v4())
    };
    offers.into_iter().min_by_key(rank).unwrap_or_default()
}
