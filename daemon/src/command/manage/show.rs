//! The `Admin` service's answers, for people and as protobuf's canonical JSON.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use ferricl_proto::{DESCRIPTORS, v1};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};

use crate::command::table::{self, printable, size};

pub trait Show: Message + Sized {
    /// Its name in the `.proto` file.
    const NAME: &str;

    fn show(self) -> anyhow::Result<()>;
}

/// Fields with default values are printed too, so that an empty list is `[]`.
pub fn json<M: Show>(message: &M) -> anyhow::Result<()> {
    let descriptor = DescriptorPool::decode(DESCRIPTORS)?.get_message_by_name(M::NAME).context(M::NAME)?;
    let message = DynamicMessage::decode(descriptor, message.encode_to_vec().as_slice())?;
    let options = SerializeOptions::new().skip_default_fields(false);
    line(&message.serialize_with_options(serde_json::value::Serializer, &options)?.to_string())
}

fn line(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn time(time: Option<impl TryInto<SystemTime>>) -> String {
    // The format has no other years.
    let years = SystemTime::UNIX_EPOCH..SystemTime::UNIX_EPOCH + Duration::from_secs(250_000_000_000);
    let time = time.and_then(|time| time.try_into().ok()).filter(|time| years.contains(time));
    time.map(|time| humantime::format_rfc3339_seconds(time).to_string()).unwrap_or_default()
}

fn time_or(moment: Option<impl TryInto<SystemTime>>, absent: &str) -> String {
    if moment.is_some() { time(moment) } else { absent.into() }
}

impl Show for () {
    const NAME: &str = "google.protobuf.Empty";

    fn show(self) -> anyhow::Result<()> {
        Ok(())
    }
}

impl Show for v1::ListDevicesResponse {
    const NAME: &str = "ferricl.v1.ListDevicesResponse";

    fn show(self) -> anyhow::Result<()> {
        let row = |device: v1::DeviceStatus| {
            let state = device.state().as_str_name().to_lowercase();
            let (resident, memory) = (size(device.resident_bytes), size(device.memory_bytes));
            let about = if device.reason.is_empty() { device.display_name } else { device.reason };
            [device.id, state, device.sessions.to_string(), resident, memory, device.compute_units.to_string(), about]
        };
        table::print(
            ["ID", "STATE", "SESSIONS", "RESIDENT", "MEMORY", "UNITS", "ABOUT"],
            self.devices.into_iter().map(row),
        );
        Ok(())
    }
}

impl Show for v1::DeviceStatus {
    const NAME: &str = "ferricl.v1.DeviceStatus";

    fn show(self) -> anyhow::Result<()> {
        v1::ListDevicesResponse { devices: vec![self] }.show()
    }
}

impl Show for v1::ListSessionsResponse {
    const NAME: &str = "ferricl.v1.ListSessionsResponse";

    fn show(self) -> anyhow::Result<()> {
        let row = |session: v1::SessionStatus| {
            let cpu = session.cpu_time.and_then(|time| Duration::try_from(time).ok()).unwrap_or_default();
            let (cpu, resident) = (format!("{:.1} s", cpu.as_secs_f32()), size(session.resident_bytes));
            let buffers = format!("{} ({})", session.buffers, size(session.buffer_bytes));
            let kernel = if session.running_kernel.is_empty() { "-".into() } else { session.running_kernel };
            let peer = if session.disconnected { "disconnected".into() } else { session.peer };
            let v1::SessionStatus { id, device_id, user, client_name, create_time, queues, .. } = session;
            [
                id,
                device_id,
                user,
                peer,
                time(create_time),
                cpu,
                resident,
                queues.to_string(),
                buffers,
                kernel,
                client_name,
            ]
        };
        let headings =
            ["ID", "DEVICE", "USER", "PEER", "OPENED", "CPU", "RESIDENT", "QUEUES", "BUFFERS", "KERNEL", "PROGRAM"];
        let builds = self.builds.into_iter().map(|build| v1::SessionStatus { client_name: "(build)".into(), ..build });
        table::print(headings, self.sessions.into_iter().chain(builds).map(row));
        Ok(())
    }
}

impl Show for v1::CreateTokenResponse {
    const NAME: &str = "ferricl.v1.CreateTokenResponse";

    fn show(self) -> anyhow::Result<()> {
        line(&printable(&self.address))
    }
}

impl Show for v1::ListTokensResponse {
    const NAME: &str = "ferricl.v1.ListTokensResponse";

    fn show(self) -> anyhow::Result<()> {
        let row = |token: v1::Token| {
            let v1::Limits { devices, sessions, builds, memory_bytes, kernel_time, .. } =
                token.limits.unwrap_or_default();
            let devices = if devices.is_empty() { "all".into() } else { devices.join(",") };
            let memory = if memory_bytes == 0 { "all".into() } else { size(memory_bytes) };
            let role = if token.admin { "admin" } else { "user" }.into();
            let kernel_time = kernel_time.and_then(|time| time.try_into().ok()).map(humantime::format_duration);
            let kernel_time = kernel_time.map_or_else(|| "any".into(), |time| time.to_string());
            [
                token.name,
                role,
                time(token.create_time),
                devices,
                sessions.to_string(),
                builds.to_string(),
                memory,
                kernel_time,
                time_or(token.expire_time, "never"),
                time_or(token.last_use_time, "never"),
            ]
        };
        let headings = [
            "NAME",
            "ROLE",
            "CREATED",
            "DEVICES",
            "SESSIONS",
            "BUILDS",
            "MEMORY",
            "KERNEL TIME",
            "EXPIRES",
            "LAST USED",
        ];
        self.ignored_files.iter().for_each(|reason| eprintln!("ferricl: {}", printable(reason)));
        table::print(headings, self.tokens.into_iter().map(row));
        Ok(())
    }
}

impl Show for v1::Token {
    const NAME: &str = "ferricl.v1.Token";

    fn show(self) -> anyhow::Result<()> {
        v1::ListTokensResponse { tokens: vec![self], ignored_files: Vec::new() }.show()
    }
}

impl Show for v1::ListUsageResponse {
    const NAME: &str = "ferricl.v1.ListUsageResponse";

    fn show(self) -> anyhow::Result<()> {
        let row = |usage: v1::Usage| {
            let cpu = usage.cpu_time.and_then(|time| Duration::try_from(time).ok()).unwrap_or_default();
            [
                usage.user,
                usage.open_sessions.to_string(),
                usage.sessions.to_string(),
                usage.builds.to_string(),
                format!("{:.1} s", cpu.as_secs_f64()),
                size(usage.resident_bytes),
                size(usage.peak_resident_bytes),
                size(usage.received_bytes),
                size(usage.sent_bytes),
            ]
        };
        let headings = ["USER", "OPEN", "SESSIONS", "BUILDS", "CPU", "RESIDENT", "PEAK", "RECEIVED", "SENT"];
        table::print(headings, self.users.into_iter().map(row));
        Ok(())
    }
}

impl Show for v1::ReloadResponse {
    const NAME: &str = "ferricl.v1.ReloadResponse";

    fn show(self) -> anyhow::Result<()> {
        match self.needs_restart.join(", ").as_str() {
            "" => line("reloaded"),
            keys => line(&format!("reloaded, but only a restart can change: {}", printable(keys))),
        }
    }
}

impl Show for v1::AdminEvent {
    const NAME: &str = "ferricl.v1.AdminEvent";

    fn show(self) -> anyhow::Result<()> {
        let kind = self.kind().as_str_name().to_lowercase();
        let parts = [time(self.time), kind, self.subject, self.user, self.detail];
        line(&printable(&Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("  ")))
    }
}

impl Show for v1::CacheStatus {
    const NAME: &str = "ferricl.v1.CacheStatus";

    fn show(self) -> anyhow::Result<()> {
        let row = [self.entries.to_string(), size(self.size_bytes), size(self.limit_bytes)];
        table::print(["ENTRIES", "SIZE", "LIMIT"], [row]);
        Ok(())
    }
}

impl Show for v1::ListUnitsResponse {
    const NAME: &str = "ferricl.v1.ListUnitsResponse";

    fn show(self) -> anyhow::Result<()> {
        let row = |unit: v1::Unit| [unit.name, size(unit.size_bytes), unit.kernels.join(",")];
        table::print(["NAME", "SIZE", "KERNELS"], self.units.into_iter().map(row));
        Ok(())
    }
}

impl Show for v1::Unit {
    const NAME: &str = "ferricl.v1.Unit";

    fn show(self) -> anyhow::Result<()> {
        v1::ListUnitsResponse { units: vec![self] }.show()
    }
}
