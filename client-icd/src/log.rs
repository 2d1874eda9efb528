//! What the library says on standard error, as `FERRICL_LOG` allows: `off`, `error` (the default) or `warn`.

use std::fmt::Display;
use std::sync::LazyLock;

use crate::host::os;

#[derive(PartialEq, PartialOrd)]
enum Level {
    Off,
    Error,
    Warn,
}

/// `None` if the variable holds a mistake.
static LEVEL: LazyLock<Option<Level>> = LazyLock::new(|| {
    let setting = std::env::var_os("FERRICL_LOG").unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    // The `ferricl` command takes a list such as `ferricl=debug,h2=trace` too, and passes it on to programs.
    let own = setting.split(',').map(str::trim).find_map(|part| match part.split_once('=') {
        Some((target, level)) => (target == "ferricl").then_some(level),
        None => Some(part),
    });
    match own.unwrap_or_default() {
        "off" | "0" => Some(Level::Off),
        "" | "error" | "1" => Some(Level::Error),
        "warn" | "info" | "debug" | "trace" | "2" | "3" | "4" | "5" => Some(Level::Warn),
        _ => None,
    }
});

/// Says so if the variable holds a mistake.
pub fn check_setting() {
    if LEVEL.is_none() {
        let setting = std::env::var_os("FERRICL_LOG").unwrap_or_default();
        error(format_args!("FERRICL_LOG is {setting:?}, not off, error, warn, info, debug or trace"));
    }
}

pub fn is_verbose() -> bool {
    *LEVEL == Some(Level::Warn)
}

/// Reports what no error code can explain: a missing server, a lost device, a kernel's fault.
pub fn error(message: impl Display) {
    write(&Level::Error, message);
}

/// Explains an error code that a call returned.
pub fn warn(message: impl Display) {
    write(&Level::Warn, message);
}

fn write(level: &Level, message: impl Display) {
    if level <= LEVEL.as_ref().unwrap_or(&Level::Error) {
        // The text may be a server's, which has no business steering the terminal.
        let text = message.to_string().replace(|c: char| c.is_control() && c != '\n', " ");
        os::write_error(format!("ferricl: {text}\n").as_bytes());
    }
}
