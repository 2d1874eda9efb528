//! What the library says on standard error, as `FERRICL_LOG` allows: `off`, `error` (the default) or `warn`.

use std::fmt::Display;
use std::sync::LazyLock;

use crate::host::stdio;

#[derive(PartialEq, PartialOrd)]
enum Level {
    Off,
    Error,
    Warn,
}

static LEVEL: LazyLock<Level> =
    LazyLock::new(|| match std::env::var("FERRICL_LOG").unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "off" => Level::Off,
        "warn" | "info" | "debug" | "trace" => Level::Warn,
        _ => Level::Error,
    });

/// Reports what no error code can explain: a missing server, a lost device, a kernel's fault.
pub fn error(message: impl Display) {
    write(&Level::Error, message);
}

/// Explains an error code that a call returned.
pub fn warn(message: impl Display) {
    write(&Level::Warn, message);
}

fn write(level: &Level, message: impl Display) {
    if *level <= *LEVEL {
        // The text may be a server's, which has no business steering the terminal.
        let text = message.to_string().replace(|c: char| c.is_control() && c != '\n', " ");
        stdio::write_error(format!("ferricl: {text}\n").as_bytes());
    }
}
