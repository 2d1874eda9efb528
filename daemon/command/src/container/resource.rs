//! One device's shares as a Kubernetes resource, served to the kubelet on a socket of its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use ferricl_net::address::Address;
use ferricl_net::connect::channel;
use futures_util::stream::{BoxStream, unfold};
use tokio::net::UnixListener;
use tokio::sync::{oneshot, watch};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use self::kubelet::device_plugin_server::{DevicePlugin, DevicePluginServer};
use self::kubelet::registration_client::RegistrationClient;
use self::kubelet::{
    AllocateRequest, AllocateResponse, ContainerAllocateRequest, ContainerAllocateResponse, DevicePluginOptions, Empty,
    ListAndWatchResponse, RegisterRequest,
};
use super::mounts::{Mount, VENDOR, short_name, socket};
use crate::options::ask;

mod kubelet {
    tonic::include_proto!("v1beta1");
}

const API_VERSION: &str = "v1beta1";
const KUBELET_SOCKET: &str = "kubelet.sock";

#[derive(Clone, Default, PartialEq)]
pub struct Offer {
    /// Whether the device takes new sessions.
    pub healthy: bool,
    /// Each one's name, and the directory of its socket.
    pub shares: BTreeMap<String, PathBuf>,
}

pub struct Resource {
    name: String,
    socket: PathBuf,
    service: Service,
    /// Dropping it stops the server.
    registration: Option<oneshot::Sender<()>>,
}

#[derive(Clone)]
struct Service {
    device_id: String,
    driver: [Mount; 2],
    offer: watch::Sender<Offer>,
}

impl Resource {
    pub fn new(device_id: &str, kubelet_dir: &Path, driver: &[Mount; 2]) -> Self {
        Self {
            name: format!("{VENDOR}/{}", short_name(device_id)),
            socket: kubelet_dir.join(format!("ferricl-{device_id}.sock")),
            service: Service { device_id: device_id.into(), driver: driver.clone(), offer: watch::Sender::default() },
            registration: None,
        }
    }

    /// With no offer the shares stay, unhealthy, so that a daemon's restart does not change the node's capacity.
    pub fn offer(&self, offer: Option<Offer>) {
        self.service.offer.send_if_modified(|current| {
            let offer = offer.unwrap_or_else(|| Offer { healthy: false, ..current.clone() });
            std::mem::replace(current, offer) != *current
        });
    }

    /// Does nothing while the kubelet knows of it. A kubelet that starts deletes every plugin's socket.
    pub async fn register(&mut self) -> anyhow::Result<()> {
        if self.registration.is_some() && self.socket.exists() {
            return Ok(());
        }
        self.registration = None;
        drop(fs::remove_file(&self.socket));
        let listener = UnixListener::bind(&self.socket);
        let listener = listener.with_context(|| format!("cannot listen on {}", self.socket.display()))?;
        let (registration, ended) = oneshot::channel();
        let (service, connections) = (DevicePluginServer::new(self.service.clone()), UnixListenerStream::new(listener));
        tokio::spawn(Server::builder().serve_with_incoming_shutdown(service, connections, async { drop(ended.await) }));

        let kubelet = Address::Unix(self.socket.with_file_name(KUBELET_SOCKET));
        let endpoint = self.socket.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let request = RegisterRequest { version: API_VERSION.into(), endpoint, resource_name: self.name.clone() };
        let mut client = RegistrationClient::new(channel(&kubelet, |_| ()));
        let registered = ask(&format!("the kubelet at {kubelet}"), client.register(request)).await;
        registered.with_context(|| format!("cannot register {}", self.name))?;
        tracing::info!(resource = self.name, "registered");
        self.registration = Some(registration);
        Ok(())
    }
}

impl Drop for Resource {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.socket));
    }
}

impl Service {
    /// A container has one socket for a device. Further shares only keep other containers away.
    fn supply(&self, ContainerAllocateRequest { ids }: ContainerAllocateRequest) -> Result<Vec<Mount>, Status> {
        let offer = self.offer.borrow();
        let find = |id: &String| {
            offer.shares.get(id).ok_or_else(|| Status::not_found(format!("{} has no share {id:.100?}", self.device_id)))
        };
        let dirs: Vec<_> = ids.iter().map(find).collect::<Result<_, _>>()?;
        let first = dirs.first().ok_or_else(|| Status::invalid_argument("a container's request names no share"))?;
        tracing::info!(shares = ?ids, "allocated");
        Ok(self.driver.iter().cloned().chain([socket(first.to_path_buf(), &self.device_id)]).collect())
    }
}

#[tonic::async_trait]
impl DevicePlugin for Service {
    type ListAndWatchStream = BoxStream<'static, Result<ListAndWatchResponse, Status>>;

    async fn get_device_plugin_options(&self, _: Request<Empty>) -> Result<Response<DevicePluginOptions>, Status> {
        Ok(Response::new(DevicePluginOptions {}))
    }

    async fn list_and_watch(&self, _: Request<Empty>) -> Result<Response<Self::ListAndWatchStream>, Status> {
        let mut offers = self.offer.subscribe();
        offers.mark_changed();
        Ok(Response::new(Box::pin(unfold(offers, async |mut offers| {
            offers.changed().await.ok()?;
            let Offer { healthy, shares } = offers.borrow_and_update().clone();
            let health = if healthy { "Healthy" } else { "Unhealthy" };
            let devices = shares.into_keys().map(|id| kubelet::Device { id, health: health.into() }).collect();
            Some((Ok(ListAndWatchResponse { devices }), offers))
        }))))
    }

    async fn allocate(&self, request: Request<AllocateRequest>) -> Result<Response<AllocateResponse>, Status> {
        let describe = |Mount { host, inside }| kubelet::Mount {
            container_path: inside.display().to_string(),
            host_path: host.display().to_string(),
            read_only: true,
        };
        let answer = |request| {
            Ok(ContainerAllocateResponse { mounts: self.supply(request)?.into_iter().map(describe).collect() })
        };
        let containers = request.into_inner().containers.into_iter().map(answer).collect::<Result<_, Status>>()?;
        Ok(Response::new(AllocateResponse { containers }))
    }
}
