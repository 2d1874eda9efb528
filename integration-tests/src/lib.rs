//! The harness of the integration tests. Run `cargo build` first: they use what it leaves.
//!
//! Most tests start with [`Cl::new`], which reaches a daemon shared by the test program through the
//! system's ICD loader. `FERRICL_TEST_TRANSPORT=tcp` makes that a TCP connection, and
//! `FERRICL_TEST_SERVER=ADDRESS` names a daemon that is already running. The loader reads
//! its settings once in a process, so a test that needs a daemon of its own starts a [`Daemon`],
//! and runs its OpenCL calls in a child: see [`rerun_as`].

mod cl;
mod daemon;
mod old_kernel;
mod process;

pub use cl::{Arg, Buffer, Cl, another_client, connect, device, platform};
pub use daemon::{Daemon, Transport};
pub use old_kernel::ferricl_on_an_old_kernel;
pub use opencl3;
pub use process::{
    HASTY, PATIENT, Running, assert_fails, await_rest, built, children_of, device_id, eventually, ferricl, is_alive,
    output, peak_memory, pocl, python, rerun_as, role, use_a_vendors_driver, vendors_dir, vendors_driver,
};
