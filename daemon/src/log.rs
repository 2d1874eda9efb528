//! The log, on standard error. A thread of its own writes it, so a reader that stalls never holds up the daemon.

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// How many lines may wait. Later ones are dropped, and counted.
const BACKLOG: usize = 4096;

/// How long the last lines may delay an exit.
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

static QUEUE: OnceLock<SyncSender<Vec<u8>>> = OnceLock::new();
static UNWRITTEN: AtomicU64 = AtomicU64::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

/// `FERRICL_LOG` is a level, or a list such as `ferricl=debug,h2=trace`.
pub fn start(default: LevelFilter) -> anyhow::Result<()> {
    let setting = std::env::var_os("FERRICL_LOG").unwrap_or_default();
    let targets = targets(setting.to_string_lossy().trim(), default).ok().with_context(|| {
        format!("FERRICL_LOG is {setting:?}, not off, error, warn, info, debug or trace, nor a list of TARGET=LEVEL")
    })?;
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Queued).with_ansi(io::stderr().is_terminal());
    tracing_subscriber::registry().with(lines.with_target(false)).with(targets).init();
    Ok(())
}

fn targets(setting: &str, default: LevelFilter) -> anyhow::Result<Targets> {
    if let Ok(level) = if setting.is_empty() { Ok(default) } else { setting.parse() } {
        return Ok(Targets::new().with_target("ferricl", level));
    }
    // `Targets` would take a misspelt level for a target's name, and so log nothing.
    let parts: Vec<_> = setting.split(',').map(str::trim).filter(|part| !part.is_empty()).collect();
    ensure!(parts.iter().all(|part| part.contains('=') || part.parse::<LevelFilter>().is_ok()));
    Ok(parts.join(",").parse()?)
}

/// Waits, but not for long, until every line has been written.
pub fn flush() {
    let start = Instant::now();
    while UNWRITTEN.load(Ordering::Acquire) > 0 && start.elapsed() < FLUSH_LIMIT {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Writes a line whatever the level, behind those that wait.
pub fn say(line: &str) {
    drop(Queued.write(format!("{line}\n").as_bytes()));
}

/// Each write is a whole line.
struct Queued;

impl Write for Queued {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let queue = QUEUE.get_or_init(|| {
            let (queue, lines) = mpsc::sync_channel(BACKLOG);
            drop(std::thread::Builder::new().name("log".into()).spawn(|| write_out(lines)));
            queue
        });
        UNWRITTEN.fetch_add(1, Ordering::Relaxed);
        if queue.try_send(line.to_vec()).is_err() {
            UNWRITTEN.fetch_sub(1, Ordering::Relaxed);
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_out(lines: Receiver<Vec<u8>>) {
    for line in lines {
        drop(io::stderr().write_all(&line));
        if UNWRITTEN.load(Ordering::Relaxed) == 1
            && let count @ 1.. = DROPPED.swap(0, Ordering::Relaxed)
        {
            drop(writeln!(io::stderr(), "ferricl: {count} lines of the log were dropped, because nothing read them"));
        }
        UNWRITTEN.fetch_sub(1, Ordering::Release);
    }
}

/// Bounds the lines that clients can cause, so that a flood fills no disk. It holds when the current window started,
/// and how many lines have been tried in it.
#[derive(Default)]
pub struct Throttle(Mutex<(Option<Instant>, u32)>);

impl Throttle {
    const LINES: u32 = 100;
    const WINDOW: Duration = Duration::from_secs(60);

    /// Whether another line may be logged.
    pub fn allows(&self) -> bool {
        let (start, lines) = &mut *self.0.lock();
        if start.is_none_or(|start| start.elapsed() >= Self::WINDOW) {
            (*start, *lines) = (Some(Instant::now()), 0);
        }
        *lines = lines.saturating_add(1);
        if *lines == Self::LINES + 1 {
            tracing::info!("too many refusals: more of this kind go unlogged for up to a minute");
        }
        *lines <= Self::LINES
    }
}
