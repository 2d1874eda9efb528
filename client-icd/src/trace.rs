//! `FERRICL_TRACE=FILE`: a timeline in Chrome's JSON trace format, which Perfetto opens.
//!
//! The file is whole after every event, so a program that crashes leaves a trace too.

use std::cell::Cell;
use std::fmt;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::host::fork::PerProcess;
use crate::lock::Lock;
use crate::log;

const VARIABLE: &str = "FERRICL_TRACE";

/// Ends the file. Each event is written over it.
const END: &str = "\n]\n";

/// The file, and the time at which the trace starts.
static SETTING: LazyLock<Option<(PathBuf, Instant)>> =
    LazyLock::new(|| Some((std::env::var_os(VARIABLE).filter(|path| !path.is_empty())?.into(), Instant::now())));

/// The time since the trace started, if there is one.
pub fn now() -> Option<Duration> {
    SETTING.as_ref().map(|(_, start)| start.elapsed())
}

/// A stretch of this thread's time, which ends when this is dropped.
pub struct Span<'a> {
    category: &'a str,
    name: &'a str,
    start: Duration,
}

impl<'a> Span<'a> {
    pub fn start(category: &'a str, name: &'a str) -> Option<Self> {
        now().map(|start| Self { category, name, start })
    }
}

impl Drop for Span<'_> {
    fn drop(&mut self) {
        let Self { category, name, start } = *self;
        let (ts, dur) = (micros(start), micros(now().unwrap_or(start).saturating_sub(start)));
        record(format_args!(r#""ph":"X","cat":"{category}","name":{},"ts":{ts},"dur":{dur}"#, Value::from(name)));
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
    let (id, name, device) = (COUNT.fetch_add(1, Ordering::Relaxed), Value::from(name), Value::from(device));
    let args = format!(r#""args":{{"device":{device},"size":{size:?}}}"#);
    for (phase, ts) in ["b", "e"].into_iter().zip(times.map(micros)) {
        record(format_args!(r#""ph":"{phase}","cat":"{category}","name":{name},"id":{id},"ts":{ts},{args}"#));
    }
}

fn record(fields: fmt::Arguments<'_>) {
    static OUTPUT: PerProcess<Lock<Option<Output>>> = PerProcess::new();
    let Some((path, _)) = &*SETTING else { return };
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
        self.file.write_all_at(text.as_bytes(), self.end)?;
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
