//! Counts where a program's time goes, for `ferricl run --stats`. Without that option, each function here returns at once.
//!
//! A round trip is *asked for* if it is the first of a call whose purpose is to wait: a finish, a wait for events, a
//! blocking command, a build or the loading of a binary. Every other one is the library's own doing.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::{LazyLock, Once};
use std::time::{Duration, Instant};

use ferricl_proto::stats::{Stats, Tally, VARIABLE};
use prost::Message;
use uuid::Uuid;

use crate::host::{self, fork::PerProcess};
use crate::lock::Lock;
use crate::log;

/// The counts are saved this often, so that a program which is killed loses few of them.
const SAVE_INTERVAL: Duration = Duration::from_millis(200);

static DIRECTORY: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from));

static COUNTS: PerProcess<Lock<Counts>> = PerProcess::new();

struct Counts {
    stats: Stats,
    /// `None` once it could not be written.
    file: Option<PathBuf>,
    saved: Instant,
    /// Reports have arrived since the library last answered any.
    has_reports: bool,
}

/// The OpenCL call that a thread is in.
#[derive(Clone, Copy)]
struct Call {
    name: &'static str,
    asks: bool,
    has_waited: bool,
}

thread_local!(static CALL: Cell<Call> = const { Cell::new(Call::new(NO_CALL)) });

/// A page fault in unified memory, for example.
const NO_CALL: &str = "outside any call";

impl Call {
    const fn new(name: &'static str) -> Self {
        Self { name, asks: false, has_waited: false }
    }
}

pub fn is_on() -> bool {
    DIRECTORY.is_some()
}

pub fn count(change: impl FnOnce(&mut Stats)) {
    with(|counts| change(&mut counts.stats));
}

pub fn enter_call(name: &'static str) {
    CALL.set(Call::new(name));
}

pub fn leave_call() {
    enter_call(NO_CALL);
}

/// Notes that the purpose of this thread's call is to wait.
pub fn ask() {
    if is_on() {
        CALL.set(Call { asks: true, ..CALL.get() });
    }
}

/// Notes that this thread has waited for a server.
pub fn waited(time: Duration) {
    with(|Counts { stats, .. }| {
        let call @ Call { name, asks, has_waited } = CALL.get();
        CALL.set(Call { has_waited: asks, ..call });
        // The events of one list are on their way together.
        let tally = Tally::new((!has_waited).into(), time);
        tally.add_to(if asks { &mut stats.asked } else { &mut stats.unasked }, name);
    });
}

pub fn waited_to_send(time: Duration) {
    count(|stats| Tally::new(0, time).add_to(&mut stats.asked, CALL.get().name));
}

/// Notes a round trip that the server began, or that lies within another wait.
pub fn extra_trip(cause: &str) {
    count(|stats| Tally::new(1, Duration::ZERO).add_to(&mut stats.unasked, cause));
}

pub fn reports_arrived() {
    with(|counts| counts.has_reports = true);
}

/// Notes something that could be sent only once a report had come. All that the same reports cause is one round trip.
pub fn answered_reports(cause: &str) {
    with(|counts| {
        if std::mem::take(&mut counts.has_reports) {
            Tally::new(1, Duration::ZERO).add_to(&mut counts.stats.unasked, cause);
        }
    });
}

fn with(change: impl FnOnce(&mut Counts)) {
    static AT_EXIT: Once = Once::new();
    let Some(directory) = &*DIRECTORY else { return };
    AT_EXIT.call_once(|| host::os::at_exit(save_at_exit));
    let start = || {
        let file = Some(directory.join(Uuid::new_v4().to_string()));
        Lock::new(Counts { stats: Stats::default(), file, saved: Instant::now(), has_reports: false })
    };
    let mut counts = COUNTS.get_or_init(start).lock();
    change(&mut counts);
    if counts.saved.elapsed() > SAVE_INTERVAL {
        counts.save();
    }
}

/// `exit` may be called from a signal handler that has interrupted the holder of the lock.
extern "C" fn save_at_exit() {
    for _ in 0..100 {
        match COUNTS.get().map(Lock::try_lock) {
            Some(Some(mut counts)) => return counts.save(),
            Some(None) => std::thread::sleep(Duration::from_millis(1)),
            None => return,
        }
    }
}

impl Counts {
    fn save(&mut self) {
        let bytes = self.stats.encode_to_vec();
        self.file.take_if(|file| {
            let draft = file.with_extension("draft");
            let saved = std::fs::write(&draft, bytes).and_then(|()| std::fs::rename(&draft, &file));
            saved.inspect_err(|error| log::warn(format_args!("cannot write {}: {error}", file.display()))).is_err()
        });
        self.saved = Instant::now();
    }
}
