//! A session's `Execute` streams: the first, and one more each time that its client resumes it.

use std::collections::HashMap;
use std::fs;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ferricl_ipc::frame;
use ferricl_net::resume::{DAEMON_HEADER, RECEIVED_HEADER};
use ferricl_proto::v1::{OpenSession, Packing, Resumption};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use http_body::{Body as _, Frame};
use parking_lot::Mutex;
use prost::Message;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::MetadataMap;

use super::bridge::{Bridge, Stop};
use super::packing::Codec;
use super::polling::Polling;
use super::sessions::{OPEN_LIMIT, Sessions};
use crate::auth::{Caller, User};
use crate::sharing::Upload;
use crate::uploads::Uploads;

const KEY_BYTES: usize = 16;

/// A longer first batch counts as a session while it arrives.
const LONGEST_FREE_BATCH: usize = 4 << 10;

/// A user's name, and the key that its client picked.
type Key = (String, Vec<u8>);

pub struct Streams {
    sessions: Arc<Sessions>,
    /// How long a session waits for a client whose connection has dropped.
    pub resume_grace: Mutex<Duration>,
    pub uploads: Arc<Uploads>,
    /// The sessions that may be resumed.
    slots: Mutex<HashMap<Key, Arc<Mutex<Slot>>>>,
    /// The value of `DAEMON_HEADER`.
    name: HeaderValue,
}

impl Streams {
    /// `listen` is the daemon's TCP address, which no other on this machine has.
    pub fn new(sessions: Arc<Sessions>, listen: &str) -> Self {
        let machine = ["/etc/machine-id", "/proc/sys/kernel/hostname"].map(|path| fs::read(path).unwrap_or_default());
        let hash = blake3::derive_key("ferricl daemon name", &[&machine.concat(), listen.as_bytes()].concat());
        let name = u64::from_le_bytes(std::array::from_fn(|index| hash[index])).into();
        let uploads = Arc::new(Uploads::new(sessions.registry.budget.clone()));
        Self { sessions, resume_grace: Mutex::default(), uploads, slots: Mutex::default(), name }
    }

    /// Whose uploads a caller's are, or `None` if they are not kept. Where strangers count as one user, only an IP address
    /// can keep them apart.
    pub fn owner(&self, Caller { user, peer }: &Caller) -> Option<String> {
        match user.is_shared() {
            _ if !self.uploads.is_on() => None,
            true => peer.parse::<SocketAddr>().ok().map(|address| format!("{} {}", user.name, address.ip())),
            false => Some(format!("{} #{}", user.name, user.serial)),
        }
    }

    pub fn has_uploads(&self, caller: &Caller) -> bool {
        self.owner(caller).is_some_and(|owner| self.uploads.has_any(&owner))
    }

    fn codec(&self, caller: &Caller, packing: Packing) -> Option<Codec> {
        let lease = || self.owner(caller).map(|owner| self.uploads.lease(owner));
        (packing != Packing::Never).then(|| Codec::new(packing, lease(), self.sessions.counters.clone()))
    }

    /// Starts or resumes a session on the stream of `commands`, and returns its stream of reports.
    pub async fn execute(self: &Arc<Self>, caller: Caller, commands: Body) -> Result<Response<Body>, Status> {
        let name = HeaderMap::from_iter([(HeaderName::from_static(DAEMON_HEADER), self.name.clone())]);
        let named =
            |it: Status| Status::with_metadata(it.code(), it.message(), MetadataMap::from_headers(name.clone()));
        let mut response = connect(Arc::clone(self), caller, commands).await.map_err(named)?;
        response.headers_mut().extend(name);
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        Ok(response)
    }
}

struct Slot {
    id: String,
    bridge: Bridge,
    /// The number of the stream that has the bridge, or had it last.
    attempt: u32,
    stream: Option<Waker>,
    /// Set while the session has no stream.
    expiry: Option<AbortHandle>,
}

/// A `CommandBatch`, less the commands, which only a worker decodes.
#[derive(Message)]
struct FirstBatch {
    #[prost(message, tag = "1")]
    open: Option<OpenSession>,
}

async fn connect(streams: Arc<Streams>, caller: Caller, commands: Body) -> Result<Response<Body>, Status> {
    let mut commands = Upload::new(commands, &streams.sessions.registry.budget);
    let first = timeout(OPEN_LIMIT, read_open(&caller.user, &mut commands)).await;
    let (mut open, early) = first.map_err(|_| Status::deadline_exceeded("the stream's first batch never came"))??;
    let (resumption, commands) = (open.resumption.take(), commands.into_rest());
    let key = resumption.as_ref().map(|resumption| (caller.user.name.clone(), resumption.key.to_vec()));
    if key.as_ref().is_some_and(|(_, key)| key.len() != KEY_BYTES) {
        return Err(Status::invalid_argument(format!("a resumption's key has {KEY_BYTES} bytes")));
    }
    let Resumption { attempt, received, established, .. } = resumption.unwrap_or_default();
    let find = || key.as_ref().and_then(|key| streams.slots.lock().get(key).cloned());
    let mut fresh = None;
    if find().is_none() && !established {
        let is_discrete =
            streams.sessions.devices.find(&open.device_id).is_ok_and(|served| served.device.is_discrete());
        let packing = open.packing();
        let started = streams.sessions.start(caller.clone(), open).await?;
        // Another of the client's streams may have got there while the worker started.
        if find().is_none() {
            let id = started.id.clone();
            let bridge =
                Bridge::new(started, streams.codec(&caller, packing), Polling::new(is_discrete), key.is_some())?;
            let slot = Arc::new(Mutex::new(Slot { id, bridge, attempt, stream: None, expiry: None }));
            streams.slots.lock().extend(key.clone().map(|key| (key, Arc::clone(&slot))));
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
        let mut slot = slot.lock();
        if !is_fresh {
            slot.take_over(attempt, received)?;
            tracing::info!(id = slot.id, peer = &*caller.peer, "session resumed");
            streams.sessions.registry.set_peer(&slot.id, Some(&caller.peer));
        }
        slot.bridge.connect(early, commands)
    };
    let mut response = Response::new(Body::new(Reports { streams, key, slot, attempt, ended: false }));
    response.headers_mut().insert(RECEIVED_HEADER, had.into());
    Ok(response)
}

/// Also returns the bytes that it took from the stream and that are for the worker.
async fn read_open(user: &User, commands: &mut Upload) -> Result<(OpenSession, Bytes), Status> {
    let missing = || Status::invalid_argument("the first batch of a stream must have `open`");
    let (mut received, mut permit) = (BytesMut::new(), None);
    loop {
        if let Some((&header, rest)) = received.split_first_chunk() {
            let length = frame::length(header).map_err(|error| Status::invalid_argument(error.to_string()))?;
            if let Some(batch) = rest.get(..length) {
                let batch = FirstBatch::decode(batch).map_err(|error| Status::invalid_argument(error.to_string()))?;
                let open = batch.open.ok_or_else(missing)?;
                let skipped = if open.resumption.is_some() { frame::HEADER_BYTES + length } else { 0 };
                return Ok((open, received.freeze().split_off(skipped)));
            }
            if length > LONGEST_FREE_BATCH && permit.is_none() {
                permit = Some(user.start_session()?);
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
    streams: Arc<Streams>,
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
        let mut slot = self.slot.lock();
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
                trailers.insert(DAEMON_HEADER, self.streams.name.clone());
                status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
            }
        }))
    }
}

impl Drop for Reports {
    fn drop(&mut self) {
        let mut slot = self.slot.lock();
        let Some(key) = self.key.take().filter(|_| slot.attempt == self.attempt) else { return };
        let (streams, grace) = (Arc::clone(&self.streams), *self.streams.resume_grace.lock());
        let runtime = tokio::runtime::Handle::try_current().ok();
        let Some(runtime) = runtime.filter(|_| !self.ended && slot.bridge.disconnect()) else {
            streams.slots.lock().remove(&key);
            return;
        };
        tracing::info!(id = slot.id, "session disconnected");
        streams.sessions.registry.set_peer(&slot.id, None);
        let id = slot.id.clone();
        let expire = async move {
            // A session that has ended counts against no limit, so its slot must go at once.
            drop(timeout(grace, streams.sessions.registry.until_none(|session| session.id == id)).await);
            streams.slots.lock().remove(&key);
        };
        slot.expiry = Some(runtime.spawn(expire).abort_handle());
    }
}
