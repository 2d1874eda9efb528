//! Confines a process that will handle untrusted code.
//!
//! There are three layers. A seccomp allow-list, which is required, leaves the process its memory,
//! its threads and the descriptors that it holds. Landlock and empty namespaces stand behind that
//! where the kernel has them. A vendor's driver needs more, which `driver` lists.

mod confine;
mod driver;
mod gpus;
mod installation;
mod root;
mod seccomp;
mod secrets;
mod trace;
mod zygote;

pub use confine::{Error, confine_emulator, confine_worker, control_socket};
pub use driver::{Allowed, CALLS_VARIABLE, DriverSandbox, PATHS_VARIABLE, confine_driver, readable_paths};
pub use gpus::Gpus;
pub use installation::driver_files;
pub use trace::{Trace, trace};
pub use zygote::{ClientFiles, Compiler, run_job, serve_compiler};
