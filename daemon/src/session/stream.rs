//! A session's `Execute` streams: the first, and one more each time that its client resumes it.

use std::collections::HashMap;
use std::fs;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use ferricl_ipc::frame;
use ferricl_net::resume::{DAEMON_HEADER, RECEIVED_HEADER};
use ferricl_proto::v1::{OpenSession, Resumption};
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use http_body::{Body as _, Frame};
use prost::Message;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::MetadataMap;

use super::bridge::{Bridge, Stop};
use super::{OPEN_LIMIT, start};
use crate::access::{Caller, User};
use crate::service::Daemon;
use crate::sharing::Upload;

const KEY_BYTES: usize = 16;

/// A longer first batch counts as a session while it arrives.
const LONGEST_FREE_BATCH: usize = 4 << 10;

/// A user's name, and the key that its client picked.
type Key = (String, Vec<u8>);

/// The sessions that may be resumed.
pub struct Resumable {
    slots: Mutex<HashMap<Key, Arc<Mutex<Slot>>>>,
    /// The value of `DAEMON_HEADER`.
    name: HeaderValue,
}

impl Resumable {
    /// `listen` is the daemon's TCP address, which no other on this machine has.
    pub fn new(listen: &str) -> Self {
        let machine = ["/etc/machine-id", "/proc/sys/kernel/hostname"].map(|path| fs::read(path).unwrap_or_default());
        let hash = blake3::derive_key("ferricl daemon name", &[&machine.concat(), listen.as_bytes()].concat());
        Self { slots: Mutex::default(), name: u64::from_le_bytes(std::array::from_fn(|index| hash[index])).into() }
    }
}

struct Slot {
    id: String,
    bridge: Bridge,
    /// That of the stream which has the bridge, or had it last.
    attempt: u32,
    stream: Option<Waker>,
    /// While no stream has it.
    expiry: Option<AbortHandle>,
}

/// A `CommandBatch`, less the commands, which only a worker decodes.
#[derive(Message)]
struct FirstBatch {
    #[prost(message, tag = "1")]
    open: Option<OpenSession>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts or resumes a session on the stream of `commands`, and gives its stream of reports.
pub async fn execute(daemon: Arc<Daemon>, caller: Caller, commands: Body) -> Result<Response<Body>, Status> {
    let name = HeaderMap::from_iter([(HeaderName::from_static(DAEMON_HEADER), daemon.resumable.name.clone())]);
    match connect(daemon, caller, commands).await {
        Ok(mut response) => {
            response.headers_mut().extend(name);
            Ok(response)
        }
        Err(status) => Err(Status::with_metadata(status.code(), status.message(), MetadataMap::from_headers(name))),
    }
}

async fn connect(daemon: Arc<Daemon>, caller: Caller, commands: Body) -> Result<Response<Body>, Status> {
    let mut commands = Upload::new(commands, &daemon.sessions.budget);
    let first = timeout(OPEN_LIMIT, read_open(&caller.user, &mut commands)).await;
    let (mut open, early) = first.map_err(|_| Status::deadline_exceeded("the stream's first batch never came"))??;
    let (resumption, commands) = (open.resumption.take(), commands.into_rest());
    let key = resumption.as_ref().map(|resumption| (caller.user.name.clone(), resumption.key.to_vec()));
    if key.as_ref().is_some_and(|(_, key)| key.len() != KEY_BYTES) {
        return Err(Status::invalid_argument(format!("a resumption's key has {KEY_BYTES} bytes")));
    }
    let Resumption { attempt, received, established, .. } = resumption.unwrap_or_default();
    let find = || key.as_ref().and_then(|key| lock(&daemon.resumable.slots).get(key).cloned());
    let mut fresh = None;
    if find().is_none() && !established {
        let started = start(Arc::clone(&daemon), caller.clone(), open).await?;
        // Another of the client's streams may have got there while the worker started.
        if find().is_none() {
            let bridge = Bridge::new(started.ring, started.closing, started.account, key.is_some())?;
            let slot = Arc::new(Mutex::new(Slot { id: started.id, bridge, attempt, stream: None, expiry: None }));
            lock(&daemon.resumable.slots).extend(key.clone().map(|key| (key, Arc::clone(&slot))));
            fresh = Some(slot);
        }
    }
    let is_fresh = fresh.is_some();
    let gone = || {
        Status::not_found(
            "the session ended while its client was disconnected: its time ran out, another client needed the room, or the daemon restarted",
        )
    };
    let slot = fresh.or_else(find).ok_or_else(gone)?;
    let had = {
        let mut slot = lock(&slot);
        if !is_fresh {
            slot.take_over(attempt, received)?;
            tracing::info!(id = slot.id, peer = &*caller.peer, "session resumed");
            daemon.sessions.set_peer(&slot.id, Some(&caller.peer));
        }
        slot.bridge.connect(early, commands)
    };
    let mut response = Response::new(Body::new(Reports { daemon, key, slot, attempt, ended: false }));
    response.headers_mut().insert(RECEIVED_HEADER, had.into());
    Ok(response)
}

/// Also gives the bytes that it took from the stream and that are for the worker.
async fn read_open(user: &User, commands: &mut Upload) -> Result<(OpenSession, Bytes), Status> {
    let missing = || Status::invalid_argument("the first batch of a stream must have `open`");
    let (mut received, mut place) = (BytesMut::new(), None);
    loop {
        if let Some((&header, rest)) = received.split_first_chunk() {
            let length = frame::length(header).map_err(|error| Status::invalid_argument(error.to_string()))?;
            if let Some(batch) = rest.get(..length) {
                let batch = FirstBatch::decode(batch).map_err(|error| Status::invalid_argument(error.to_string()))?;
                let open = batch.open.ok_or_else(missing)?;
                let skipped = if open.resumption.is_some() { frame::HEADER_BYTES + length } else { 0 };
                return Ok((open, received.freeze().split_off(skipped)));
            }
            if length > LONGEST_FREE_BATCH && place.is_none() {
                place = Some(user.start_session()?);
            }
        }
        let next = poll_fn(|cx| Pin::new(&mut *commands).poll_frame(cx)).await.ok_or_else(missing)??;
        received.extend_from_slice(&next.into_data().unwrap_or_default());
    }
}

impl Slot {
    fn take_over(&mut self, attempt: u32, received: u64) -> Result<(), Status> {
        if attempt <= self.attempt {
            return Err(superseded());
        }
        self.bridge.rewind(received)?;
        self.attempt = attempt;
        self.stream.take().into_iter().for_each(Waker::wake);
        self.expiry.take().inspect(AbortHandle::abort);
        Ok(())
    }
}

fn superseded() -> Status {
    Status::aborted("a later stream has taken the session over")
}

/// The body of one stream's response.
struct Reports {
    daemon: Arc<Daemon>,
    key: Option<Key>,
    slot: Arc<Mutex<Slot>>,
    attempt: u32,
    ended: bool,
}

impl http_body::Body for Reports {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.ended {
            return Poll::Ready(None);
        }
        let mut slot = lock(&self.slot);
        if slot.attempt != self.attempt {
            return Poll::Ready(Some(Err(superseded())));
        }
        slot.stream = Some(cx.waker().clone());
        let next = ready!(slot.bridge.poll_reports(cx));
        drop(slot);
        Poll::Ready(Some(match next {
            Ok(bytes) => Ok(Frame::data(bytes)),
            Err(Stop::Dropped(cause)) => Err(cause),
            Err(Stop::Ended(status)) => {
                self.ended = true;
                let mut trailers = HeaderMap::new();
                trailers.insert(DAEMON_HEADER, self.daemon.resumable.name.clone());
                status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
            }
        }))
    }
}

impl Drop for Reports {
    fn drop(&mut self) {
        let mut slot = lock(&self.slot);
        let Some(key) = self.key.take().filter(|_| slot.attempt == self.attempt) else { return };
        let (daemon, grace) = (Arc::clone(&self.daemon), *self.daemon.resume_grace.borrow());
        let runtime = tokio::runtime::Handle::try_current().ok();
        let Some(runtime) = runtime.filter(|_| !self.ended && slot.bridge.disconnect()) else {
            lock(&daemon.resumable.slots).remove(&key);
            return;
        };
        tracing::info!(id = slot.id, "session disconnected");
        daemon.sessions.set_peer(&slot.id, None);
        let id = slot.id.clone();
        let expire = async move {
            // A session that has ended counts against no limit, so it may keep nothing here either.
            drop(timeout(grace, daemon.sessions.until_none(|session| session.id == id)).await);
            lock(&daemon.resumable.slots).remove(&key);
        };
        slot.expiry = Some(runtime.spawn(expire).abort_handle());
    }
}
