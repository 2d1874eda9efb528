//! `ferricl serve`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::ensure;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::listen::{TcpSocket, UnixSocket};
use crate::paths;
use crate::service::Daemon;

#[derive(clap::Args)]
pub struct Options {
    /// Serve on TCP too. Port 0 takes any free port
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Allow TCP with no encryption and no authentication
    #[arg(long)]
    insecure: bool,
    /// Where compute.sock goes [default: $XDG_RUNTIME_DIR/ferricl, or /run/ferricl for root]
    #[arg(long, value_name = "DIR")]
    runtime_dir: Option<PathBuf>,
    /// Where compiled programs are cached [default: ~/.local/state/ferricl, or /var/lib/ferricl for root]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

pub async fn serve(options: Options) -> anyhow::Result<ExitCode> {
    ensure!(
        options.listen.is_none() || options.insecure,
        "--listen needs --insecure: TCP is not encrypted, and anyone who can reach the port may run kernels"
    );
    let runtime_dir = options.runtime_dir.map_or_else(paths::default_runtime_dir, Ok)?;
    let state_dir = options.state_dir.map_or_else(paths::default_state_dir, Ok)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Each session takes about six descriptors.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    let unix = UnixSocket::bind(&runtime_dir)?;
    let tcp = match &options.listen {
        Some(host_and_port) => Some(TcpSocket::bind(host_and_port).await?),
        None => None,
    };
    let daemon = Daemon::start(Some(&state_dir)).await?;
    for address in [Some(unix.address()), tcp.as_ref().map(TcpSocket::address).transpose()?].into_iter().flatten() {
        drop(writeln!(std::io::stdout(), "listening on {address}"));
    }

    tokio::select! {
        error = unix.serve(Arc::clone(&daemon)) => return Err(error),
        Some(error) = async { Some(tcp?.serve(daemon).await) } => return Err(error),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    Ok(ExitCode::SUCCESS)
}
