//! The parts that every daemon has, and the private daemon, which has no others.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ferricl_net::address::Address;
use futures_util::future::LocalBoxFuture;

use crate::agents::choice::Choice;
use crate::compiler::cache::{Cache, DEFAULT_LIMIT_BYTES};
use crate::devices::{self, Devices};
use crate::host::{machine, paths};
use crate::listen::unix::UnixSocket;
use crate::parcels::Peers;
use crate::rpc::compute::Compute;
use crate::rpc::router::Router;
use crate::session::{Sessions, Streams};
use crate::sharing::Budget;

/// Starts the devices, and the `Compute` service over them. `listen` is the daemon's TCP address, or empty.
pub async fn start(choice: &Choice, cache: &Arc<Cache>, memory_bytes: u64, listen: &str) -> anyhow::Result<Compute> {
    let budget = Budget::new(memory_bytes);
    let sessions = Arc::new(Sessions::new(devices::start(choice, cache, budget.most_for_buffers()).await?, budget));
    let streams = Arc::new(Streams::new(Arc::clone(&sessions), listen));
    Ok(Compute { sessions, streams, peers: Arc::new(Peers::new()), debug_sources: None })
}

/// Serves on a socket in `dir` for as long as `work` takes. It starts only the agents that may have the `wanted`
/// devices, as `--device` lists them, and fails if one of those is missing.
pub async fn serve_privately<T>(
    dir: &Path,
    wanted: &str,
    debug_sources: Option<PathBuf>,
    work: impl AsyncFnOnce(Address, &Devices) -> T,
) -> anyhow::Result<T> {
    let Private { address, sessions, serving } = start_privately(dir, wanted, debug_sources).await?;
    tokio::select! {
        error = serving => Err(error),
        result = work(address, &sessions.devices) => Ok(result),
    }
}

struct Private {
    address: Address,
    sessions: Arc<Sessions>,
    serving: LocalBoxFuture<'static, anyhow::Error>,
}

fn start_privately<'a>(
    dir: &'a Path,
    wanted: &'a str,
    debug_sources: Option<PathBuf>,
) -> LocalBoxFuture<'a, anyhow::Result<Private>> {
    Box::pin(async move {
        let (socket, choice) =
            (UnixSocket::bind(dir, Arc::default())?, Choice::for_program(wanted, paths::user_cache_dir()));
        let cache = Arc::new(Cache::new(choice.state_dir.as_deref(), DEFAULT_LIMIT_BYTES));
        let compute = Compute { debug_sources, ..start(&choice, &cache, machine::default_budget(), "").await? };
        let (router, address) = (Router::new(compute, Default::default()), Address::Unix(socket.path.clone()));
        router.sessions.devices.require(wanted)?;
        let sessions = Arc::clone(&router.sessions);
        Ok(Private { address, sessions, serving: Box::pin(async move { socket.serve(&router).await }) })
    })
}
