//! `FERRICL_TRACE=FILE`: a timeline in Chrome's JSON trace format, which Perfetto opens.
//!
//! The file is whole after every event, so a program that crashes leaves a trace too. The spans also go to the
//! `stats` module.

use std::cell::Cell;
use std::fmt;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use ferricl_proto::stats::Tally;
use serde_json::Value;

use crate::host::fork::PerProcess;
use crate::lock::Lock;
use crate::{log, stats};

const VARIABLE: &str = "FERRICL_TRACE";

/// Ends the file. Each event is written over it.
const END: &str = "\n]\n";

static PATH: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from));

static START: LazyLock<Option<Instant>> = LazyLock::new(|| (PATH.is_some() || stats::is_on()).then(Instant::now));

/// The time since the program first used the library, if anything is being timed.
pub fn now() -> Option<Duration> {
    START.as_ref().map(Instant::elapsed)
}

/// A stretch of this thread's time, which ends when this is dropped.
pub struct Span {
    kind: Kind,
    start: Duration,
}

enum Kind {
    Call(&'static str),
    RoundTrip,
    Sending,
}

impl Span {
    pub fn call(name: &'static str) -> Option<Self> {
        now().map(|start| Self { kind: Kind::Call(name), start }).inspect(|_| stats::enter_call(name))
    }

    pub fn round_trip() -> Option<Self> {
        now().map(|start| Self { kind: Kind::RoundTrip, start })
    }

    /// A wait for bytes to leave, and for no answer.
    pub fn sending() -> Option<Self> {
        now().map(|start| Self { kind: Kind::Sending, start })
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let time = now().unwrap_or_default().saturating_sub(self.start);
        let (category, name, ()) = match self.kind {
            Kind::Call(name) => ("call", name, stats::leave_call()),
            Kind::RoundTrip => ("round trip", "wait for the server", stats::waited(time)),
            Kind::Sending => ("sending", "wait for the link", stats::waited_to_send(time)),
        };
        let (ts, dur) = (micros(self.start), micros(time));
        record(format_args!(r#""ph":"X","cat":"{category}","name":"{name}","ts":{ts},"dur":{dur}"#));
    }
}

/// A command that a device ran. It belongs to no thread, and may overlap others.
pub struct DeviceSpan {
    pub category: &'static str,
    pub name: String,
    pub size: [u64; 3],
    /// Its start and its end.
    pub times: [Duration; 2],
}

pub fn record_device_span(DeviceSpan { category, name, size, times }: DeviceSpan, device: &str) {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    if category == "kernel" {
        stats::count(|stats| Tally::new(1, times[1].saturating_sub(times[0])).add_to(&mut stats.kernels, &name));
    }
    if PATH.is_none() {
        return;
    }
    let (id, name, device) = (COUNT.fetch_add(1, Ordering::Relaxed), Value::from(name), Value::from(device));
    let args = format!(r#""args":{{"device":{device},"size":{size:?}}}"#);
    for (phase, ts) in ["b", "e"].into_iter().zip(times.map(micros)) {
        record(format_args!(r#""ph":"{phase}","cat":"{category}","name":{name},"id":{id},"ts":{ts},{args}"#));
    }
}

fn record(fields: fmt::Arguments<'_>) {
    static OUTPUT: PerProcess<Lock<Option<Output>>> = PerProcess::new();
    let Some(path) = &*PATH else { return };
    let complain = |error: &io::Error| log::error(format_args!("{VARIABLE}: cannot write {}: {error}", path.display()));
    let mut output = OUTPUT.get_or_init(|| Lock::new(Output::create(path).inspect_err(complain).ok())).lock();
    output.take_if(|output| output.append(fields).inspect_err(complain).is_err());
}

struct Output {
    file: File,
    /// Where `END` is.
    end: u64,
}

impl Output {
    /// While another process writes to `path`, this one's trace goes to `path.PID`.
    fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            file = File::create(path.with_added_extension(std::process::id().to_string()))?;
        }
        file.set_len(0)?;
        Ok(Self { file, end: 0 })
    }

    fn append(&mut self, fields: fmt::Arguments<'_>) -> io::Result<()> {
        let opening = if self.end == 0 { '[' } else { ',' };
        let text = format!("{opening}\n{{\"pid\":{},\"tid\":{},{fields}}}{END}", std::process::id(), thread_number());
        ferricl_ipc::file::check_length(self.end + text.len() as u64)?;
        crate::host::os::write_at(&self.file, text.as_bytes(), self.end)?;
        self.end += (text.len() - END.len()) as u64;
        Ok(())
    }
}

/// Unlike `std::thread::current`, this works in destructors at exit.
fn thread_number() -> u32 {
    static LAST: AtomicU32 = AtomicU32::new(0);
    thread_local!(static NUMBER: Cell<u32> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(LAST.fetch_add(1, Ordering::Relaxed) + 1);
    }
    NUMBER.get()
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}
