//! The commands that call the `Admin` service.

mod show;
mod target;
mod token;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use clap::{Args, Subcommand};
use ferricl_proto::MAX_MESSAGE_BYTES;
use ferricl_proto::v1::{self, DeviceRequest};
use tonic::Response;

use self::target::Target;
use crate::table::explain;

const TOP_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(Subcommand)]
pub enum Command {
    /// Add, list, change and revoke the tokens that clients connect with
    Token(Options<token::Action>),
    /// Show, drain, enable and reset a daemon's devices
    Device(Options<Device>),
    /// List and end a daemon's sessions
    Session(Options<Session>),
    /// Show and clear a daemon's cache of compiled programs
    Cache(Options<Cache>),
    /// Install and list a daemon's DSP units
    Unit(Options<Unit>),
    /// Show what each user has used since the daemon started
    Usage(Target),
    /// Have a daemon read its configuration, certificate and tokens again
    Reload(Target),
    /// Print what happens in a daemon, until interrupted
    Events(Target),
    /// Show a daemon's devices and sessions every second, until interrupted
    Top(Target),
}

#[derive(Args)]
pub struct Options<Action: Subcommand> {
    #[command(flatten)]
    target: Target,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
pub enum Device {
    /// List the devices, with their state and load
    List,
    /// Show one device
    Show { id: String },
    /// Stop offering it to new programs, and let the open ones go on
    Drain { id: String },
    /// Take new sessions again
    Enable { id: String },
    /// End its sessions, and check that a new worker starts
    Reset { id: String },
    /// Install the firmware of a board's core, and load it as soon as no session has the device
    Firmware {
        id: String,
        file: PathBuf,
        /// Which core, from 0, in the order of the configuration
        #[arg(long, value_name = "N", default_value_t = 0)]
        core: u32,
    },
}

#[derive(Subcommand)]
pub enum Session {
    /// List who is using which device
    List,
    /// Kill a session's worker, or those of all a user's sessions
    End {
        /// The session's id, or its start
        #[arg(required_unless_present = "user")]
        id: Option<String>,
        /// As `session list` shows it
        #[arg(long)]
        user: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum Cache {
    /// Show its size
    Show,
    /// Remove every entry
    Clear,
}

#[derive(Subcommand)]
pub enum Unit {
    /// List the units and their kernels
    List,
    /// Install what `ferricl compile` wrote, named after its file
    Install { file: PathBuf },
}

pub async fn manage(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Token(Options { target, action }) => token::run(&target, action).await?,
        Command::Device(Options { target, action }) => device(&target, action).await?,
        Command::Session(Options { target, action: Session::List }) => {
            target.print(target.connect().await?.list_sessions(v1::ListSessionsRequest {}).await)?;
        }
        Command::Session(Options { target, action: Session::End { id, user } }) => {
            let request = v1::EndSessionRequest { id: id.unwrap_or_default(), user: user.unwrap_or_default() };
            target.print(target.connect().await?.end_session(request).await)?;
        }
        Command::Usage(target) => target.print(target.connect().await?.list_usage(v1::ListUsageRequest {}).await)?,
        Command::Reload(target) => target.print(target.connect().await?.reload(v1::ReloadRequest {}).await)?,
        Command::Cache(Options { target, action: Cache::Show }) => {
            target.print(target.connect().await?.get_cache(v1::GetCacheRequest {}).await)?;
        }
        Command::Cache(Options { target, action: Cache::Clear }) => {
            target.print(target.connect().await?.clear_cache(v1::ClearCacheRequest {}).await)?;
        }
        Command::Unit(Options { target, action: Unit::List }) => {
            target.print(target.connect().await?.list_units(v1::ListUnitsRequest {}).await)?;
        }
        Command::Unit(Options { target, action: Unit::Install { file } }) => install(&target, file).await?,
        Command::Top(target) => top(&target).await?,
        Command::Events(target) => {
            let call = target.connect().await?.watch_events(v1::WatchEventsRequest {}).await;
            let mut events = call.map_err(explain)?.into_inner();
            while let Some(event) = events.message().await.map_err(explain)? {
                target.print(Ok(Response::new(event)))?;
            }
        }
    }
    Ok(())
}

async fn device(target: &Target, action: Device) -> anyhow::Result<()> {
    let mut admin = target.connect().await?;
    match action {
        Device::List => target.print(admin.list_devices(v1::ListDevicesRequest {}).await),
        Device::Show { id } => target.print(admin.get_device(DeviceRequest { id }).await),
        Device::Drain { id } => target.print(admin.drain_device(DeviceRequest { id }).await),
        Device::Enable { id } => target.print(admin.enable_device(DeviceRequest { id }).await),
        Device::Reset { id } => target.print(admin.reset_device(DeviceRequest { id }).await),
        Device::Firmware { id, file, core } => {
            target.print(admin.install_firmware(v1::InstallFirmwareRequest { id, core, image: read(&file)? }).await)
        }
    }
}

async fn top(target: &Target) -> anyhow::Result<()> {
    let mut admin = target.connect().await?;
    let (start, gap) = match (target.json, io::stdout().is_terminal()) {
        (true, _) => ("", ""),
        (false, true) => (CLEAR_SCREEN, "\n"),
        (false, false) => ("\n", "\n"),
    };
    loop {
        let devices = admin.list_devices(v1::ListDevicesRequest {}).await;
        let sessions = admin.list_sessions(v1::ListSessionsRequest {}).await;
        write!(io::stdout(), "{start}")?;
        target.print(devices)?;
        write!(io::stdout(), "{gap}")?;
        target.print(sessions)?;
        tokio::time::sleep(TOP_INTERVAL).await;
    }
}

async fn install(target: &Target, file: PathBuf) -> anyhow::Result<()> {
    let (name, binary) = (file.file_stem().unwrap_or_default().to_string_lossy().into_owned(), read(&file)?);
    target.print(target.connect().await?.install_unit(v1::InstallUnitRequest { name, binary }).await)
}

/// A file that must fit in one message.
fn read(file: &Path) -> anyhow::Result<Bytes> {
    let mut bytes = Vec::new();
    let read = File::open(file).and_then(|file| file.take(MAX_MESSAGE_BYTES as u64).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(bytes.len() < MAX_MESSAGE_BYTES, "{} is larger than {} MiB", file.display(), MAX_MESSAGE_BYTES >> 20);
    Ok(bytes.into())
}
