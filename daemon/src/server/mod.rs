//! Puts a daemon together: a private one for a single command, or a server that runs until it is stopped.
//!
//! Both are boxed futures. A future is otherwise compiled in the crate that awaits it, and the command's is hardly optimised.

mod parts;
mod reload;
mod serve;
mod settings;

pub use self::parts::serve_privately;
pub use self::serve::serve;
pub use self::settings::Settings;
