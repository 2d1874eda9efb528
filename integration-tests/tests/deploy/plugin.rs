//! The device plugin, against a stand-in for the kubelet. `deploy/check/kubernetes` uses a real one.

use std::convert::Infallible;
use std::fs;
use std::path::{Path, PathBuf};

use ferricl_integration_tests::{Running, built};
use ferricl_net::address::Address;
use ferricl_net::connect::channel;
use prost::Message;
use tokio::net::UnixListener;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::{PATIENCE, aimed_at, enter, open, output, serve};

#[derive(Message)]
struct Registration {
    #[prost(string, tag = "1")]
    version: String,
    #[prost(string, tag = "2")]
    endpoint: String,
    #[prost(string, tag = "3")]
    resource: String,
}

/// Several of the protocol's messages are only a list.
#[derive(Message)]
#[prost(skip_debug)]
struct List<T: Message + Default> {
    #[prost(message, repeated, tag = "1")]
    items: Vec<T>,
}

#[derive(Message)]
struct Share {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    health: String,
}

#[derive(Message)]
struct Supply {
    #[prost(message, repeated, tag = "2")]
    mounts: Vec<Mount>,
}

#[derive(Message)]
struct Mount {
    #[prost(string, tag = "1")]
    inside: String,
    #[prost(string, tag = "2")]
    host: String,
    #[prost(bool, tag = "3")]
    read_only: bool,
}

/// Starts as the kubelet does, by deleting every socket, and gives the plugin's once it has registered.
async fn start_kubelet(dir: &Path) -> PathBuf {
    // Its own goes first, or the plugin might register with the last kubelet. The plugin deletes its own too.
    drop(fs::remove_file(dir.join("kubelet.sock")));
    dir.read_dir().unwrap().for_each(|entry| drop(fs::remove_file(entry.unwrap().path())));
    let (sender, mut registrations) = mpsc::unbounded_channel();
    let kubelet = service_fn(move |request: tonic::codegen::http::Request<tonic::body::Body>| {
        assert_eq!(request.uri().path(), "/v1beta1.Registration/Register");
        let sender = sender.clone();
        let register = service_fn(move |request: Request<Registration>| {
            drop(sender.send(request.into_inner()));
            std::future::ready(Ok(Response::new(())))
        });
        async { Ok::<_, Infallible>(tonic::server::Grpc::new(ProstCodec::default()).unary(register, request).await) }
    });
    let connections = UnixListenerStream::new(UnixListener::bind(dir.join("kubelet.sock")).unwrap());
    tokio::spawn(Server::builder().serve_with_incoming(kubelet, connections));
    loop {
        let Registration { version, endpoint, resource } =
            timeout(PATIENCE, registrations.recv()).await.unwrap().unwrap();
        assert_eq!([version, resource], ["v1beta1", "ferricl.io/cpu"]);
        // A try that was under way names a socket that has just been deleted.
        if dir.join(&endpoint).exists() {
            return dir.join(endpoint);
        }
    }
}

async fn call<T: Message + Default + 'static>(
    plugin: &Path,
    method: &str,
    request: impl Message + 'static,
) -> Result<Streaming<List<T>>, Status> {
    let mut client = tonic::client::Grpc::new(channel(&Address::Unix(plugin.into()), |_| ()));
    client.ready().await.unwrap();
    let path = format!("/v1beta1.DevicePlugin/{method}").parse().unwrap();
    Ok(client.server_streaming(Request::new(request), path, ProstCodec::default()).await?.into_inner())
}

async fn next<T: Message + Default>(stream: &mut Streaming<List<T>>) -> Vec<T> {
    timeout(PATIENCE, stream.message()).await.unwrap().unwrap().unwrap().items
}

/// Waits for both shares to have this health.
async fn until(stream: &mut Streaming<List<Share>>, health: &str) {
    let wanted = ["cpu0-0", "cpu0-1"].map(|id| format!("{id} {health}"));
    while Vec::from_iter(next(stream).await.iter().map(|share| format!("{} {}", share.id, share.health))) != wanted {}
}

async fn allocate(plugin: &Path, share: &str) -> Result<Vec<Mount>, Status> {
    // A `String` is a message with that text as its first field.
    let mut answer = call::<Supply>(plugin, "Allocate", List { items: vec![share.to_owned()] }).await?;
    Ok(next(&mut answer).await.remove(0).mounts)
}

fn start_plugin(runtime_dir: &Path, kubelet_dir: &Path) -> Running {
    Running::start(aimed_at(runtime_dir, "device-plugin").arg("--kubelet-dir").arg(kubelet_dir))
}

#[tokio::test]
async fn each_share_is_one_device_under_limits_of_its_own() {
    let (dir, kubelet) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let config = dir.path().join("config.toml");
    fs::write(&config, "shares = 2\n[limits]\ndevices = ['cpu0']\nsessions = 1\nmemory = '64MiB'").unwrap();
    let _daemon = serve(dir.path(), &["--config", config.to_str().unwrap()]);
    let _plugin = start_plugin(dir.path(), kubelet.path());
    let plugin = start_kubelet(kubelet.path()).await;
    assert_eq!(allocate(&plugin, "../devices/dsp0").await.unwrap_err().code(), Code::NotFound);

    let mut sessions = Vec::new();
    for share in ["cpu0-0", "cpu0-1"] {
        let [library, icd_file, socket] = <[Mount; 3]>::try_from(allocate(&plugin, share).await.unwrap()).unwrap();
        assert!(library.read_only && icd_file.read_only && socket.read_only);
        assert!(fs::read(library.host).unwrap() == fs::read(built("libferricl.so")).unwrap());
        assert_eq!(fs::read_to_string(icd_file.host).unwrap().trim(), library.inside);
        assert_eq!(socket.inside, "/run/ferricl/devices/cpu0");

        let mut pod = enter(Path::new(&socket.host)).await;
        assert_eq!(Vec::from_iter(pod.hello.devices.iter().map(|device| device.global_memory_bytes)), [64 << 20]);
        sessions.push(open(&mut pod.client, "cpu0").await.unwrap());
        let mut another_process = enter(Path::new(&socket.host)).await;
        assert_eq!(open(&mut another_process.client, "cpu0").await.err().unwrap().code(), Code::ResourceExhausted);
    }
}

#[tokio::test]
async fn it_follows_the_daemon_and_the_kubelet_through_restarts() {
    let (dir, kubelet) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let options = ["--agents", "cpu", "--shares", "2"];
    let _plugin = start_plugin(dir.path(), kubelet.path());
    let daemon = serve(dir.path(), &["--agents", "cpu", "--shares", "3"]);
    let mut shares = call(&start_kubelet(kubelet.path()).await, "ListAndWatch", ()).await.unwrap();
    assert_eq!(next(&mut shares).await.len(), 3);

    drop(daemon);
    let daemon = serve(dir.path(), &options);
    until(&mut shares, "Healthy").await;
    output(&mut aimed_at(dir.path(), "device drain cpu0"));
    until(&mut shares, "Unhealthy").await;
    output(&mut aimed_at(dir.path(), "device enable cpu0"));
    until(&mut shares, "Healthy").await;

    let mut shares = call(&start_kubelet(kubelet.path()).await, "ListAndWatch", ()).await.unwrap();
    until(&mut shares, "Healthy").await;
    drop(daemon);
    until(&mut shares, "Unhealthy").await;
}
