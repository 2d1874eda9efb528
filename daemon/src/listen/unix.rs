//! The Unix sockets. Linux says who each caller is, so none needs a token.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use ferricl_net::address::{ADMIN_SOCKET, COMPUTE_SOCKET};
use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::net::{UnixListener, UnixStream};

use super::http2::{self, Accepted, Connection};
use crate::auth::{Caller, UnixUsers, User};
use crate::rpc::layers::authentication::{Identity, Peer};
use crate::rpc::router::Router;
use crate::session;

/// Finds the user behind a caller's uid.
type Identify = Box<dyn Fn(u32) -> Arc<User>>;

/// Its file is removed when this is dropped.
pub struct UnixSocket {
    listener: UnixListener,
    pub path: PathBuf,
    identify: Identify,
    /// While the runtime directory is locked, no other daemon takes the socket for a stale one.
    dir: File,
}

impl UnixSocket {
    /// Makes `compute.sock`.
    pub fn bind(runtime_dir: &Path, users: Arc<UnixUsers>) -> anyhow::Result<Self> {
        let path = std::path::absolute(runtime_dir)?.join(COMPUTE_SOCKET);
        let bind = || {
            fs::create_dir_all(runtime_dir)?;
            let dir = File::open(runtime_dir)?;
            match dir.try_lock() {
                Err(TryLockError::WouldBlock) => bail!("another daemon serves it: stop that one, or use --runtime-dir"),
                other => other?,
            }
            drop(fs::remove_file(&path));
            let identify = Box::new(move |uid| users.get(uid));
            Ok(Self { listener: UnixListener::bind(&path)?, path: path.clone(), identify, dir })
        };
        bind().with_context(|| format!("cannot listen on {}", path.display()))
    }

    /// Makes `admin.sock` beside this socket.
    pub fn bind_admin(&self, users: Arc<UnixUsers>) -> anyhow::Result<Self> {
        // The file's mode is not enough, because it is set only after the socket has been made.
        let identify = move |uid| match [0, rustix::process::geteuid().as_raw()].contains(&uid) {
            true => User::new(format!("uid:{uid}"), true, Default::default()),
            false => users.get(uid),
        };
        self.bind_another(self.path.with_file_name(ADMIN_SOCKET), 0o600, Box::new(identify))
    }

    pub(super) fn bind_another(&self, path: PathBuf, mode: u32, identify: Identify) -> anyhow::Result<Self> {
        let bind = || {
            drop(fs::remove_file(&path));
            let listener = UnixListener::bind(&path)?;
            fs::set_permissions(&path, PermissionsExt::from_mode(mode))?;
            anyhow::Ok(Self { listener, path: path.clone(), identify, dir: self.dir.try_clone()? })
        };
        bind().with_context(|| format!("cannot listen on {}", path.display()))
    }

    pub(crate) async fn serve(self, router: &Router) -> anyhow::Error {
        let admit = |(stream, _): (UnixStream, _), accepted| {
            let credentials = stream.peer_cred()?;
            let peer = format!("pid:{}", credentials.pid().unwrap_or(0)).into();
            let caller = Caller { user: (self.identify)(credentials.uid()), peer };
            tokio::spawn(choose_protocol(stream, caller, Arc::clone(&router.sessions), accepted));
            Ok(())
        };
        http2::serve(router, async || self.listener.accept().await, admit).await
    }
}

impl Drop for UnixSocket {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.path));
    }
}

/// A request for a worker's ring starts with a zero byte, and HTTP/2 never does.
async fn choose_protocol(stream: UnixStream, caller: Caller, sessions: Arc<session::Sessions>, accepted: Accepted) {
    let mut first = [1];
    let peek = || Ok(rustix::net::recv(&stream, &mut first, RecvFlags::PEEK)?.0);
    if stream.async_io(Interest::READABLE, peek).await.is_ok() && first == [0] {
        session::attach(&sessions, caller, stream).await;
    } else {
        let peer = Peer { name: caller.peer, identity: Identity::Known(caller.user) };
        drop(accepted.send(Connection::local(stream, peer)));
    }
}
