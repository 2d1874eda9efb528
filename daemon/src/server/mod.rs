//! Puts a daemon together: a private one for a single command, or a server that runs until it is stopped.

mod parts;
mod reload;
mod serve;
mod settings;

pub use self::parts::serve_privately;
pub use self::serve::serve;
pub use self::settings::Settings;
