//! The private daemon that the library starts for a program which has no server.
//!
//! Its standard input is a socket. It writes its address there, and ends when the program, and every fork of it, has
//! closed the other end.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use ferricl_daemon::server::serve_privately;
use ferricl_net::address::DEVICE_VARIABLE;
use ferricl_net::on_demand::{READY, SUBCOMMAND};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};

use crate::private;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    pub detached: bool,
}

/// Leaves the daemon to a new process. That is no child of the program, which may wait for all of its own.
pub fn detach() -> io::Result<()> {
    Command::new(std::env::current_exe()?).args([SUBCOMMAND, "--detached"]).spawn().map(drop)
}

pub async fn serve() -> anyhow::Result<()> {
    let (mut program, dir) = (UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?), private::scratch_dir()?);
    let (wanted, mut terminate) =
        (std::env::var(DEVICE_VARIABLE).unwrap_or_default(), signal(SignalKind::terminate())?);
    serve_privately(dir.path(), &wanted, None, async |address, _| {
        program.write_all(format!("{READY}{address}\n").as_bytes())?;
        program.set_nonblocking(true)?;
        let mut program = tokio::net::UnixStream::from_std(program)?;
        tokio::select! {
            _ = program.read_u8() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    })
    .await?
}
