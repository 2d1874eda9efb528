//! The `Admin` service's answers, for people and as protobuf's canonical JSON.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use ferricl_proto::{DESCRIPTORS, v1};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};

use crate::table::{self, printable, size};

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

fn seconds(time: Option<impl TryInto<Duration>>) -> String {
    format!("{:.1} s", time.and_then(|time| time.try_into().ok()).unwrap_or_default().as_secs_f64())
}

/// A table of `rows`, with a heading and a cell's value for each column.
macro_rules! table {
    ($rows:expr, |$row:pat_param| $($heading:literal => $cell:expr,)*) => {{
        table::print([$($heading),*], $rows.into_iter().map(|$row| [$($cell.to_string()),*]));
        Ok(())
    }};
}

macro_rules! show {
    ($($message:ident: |$it:ident| $body:expr;)*) => {$(
        impl Show for v1::$message {
            const NAME: &str = concat!("ferricl.v1.", stringify!($message));

            fn show(self) -> anyhow::Result<()> {
                let $it = self;
                $body
            }
        }
    )*};
}

impl Show for () {
    const NAME: &str = "google.protobuf.Empty";

    fn show(self) -> anyhow::Result<()> {
        Ok(())
    }
}

show! {
    ListDevicesResponse: |list| table!(list.devices, |it|
        "ID" => it.id,
        "STATE" => it.state().as_str_name().to_lowercase(),
        "SESSIONS" => it.sessions,
        "RESIDENT" => size(it.resident_bytes),
        "MEMORY" => size(it.memory_bytes),
        "UNITS" => it.compute_units,
        "ABOUT" => if it.reason.is_empty() { &it.display_name } else { &it.reason },
    );
    ListSessionsResponse: |list| {
        let builds = list.builds.into_iter().map(|build| v1::SessionStatus { client_name: "(build)".into(), ..build });
        table!(list.sessions.into_iter().chain(builds), |it|
            "ID" => it.id,
            "DEVICE" => it.device_id,
            "USER" => it.user,
            "PEER" => if it.disconnected { "disconnected" } else { &it.peer },
            "OPENED" => time(it.create_time),
            "CPU" => seconds(it.cpu_time),
            "RESIDENT" => size(it.resident_bytes),
            "QUEUES" => it.queues,
            "BUFFERS" => format!("{} ({})", it.buffers, size(it.buffer_bytes)),
            "KERNEL" => if it.running_kernel.is_empty() { "-" } else { &it.running_kernel },
            "PROGRAM" => it.client_name,
        )
    };
    ListTokensResponse: |list| {
        list.ignored_files.iter().for_each(|reason| eprintln!("ferricl: {}", printable(reason)));
        table!(list.tokens.into_iter().map(|mut token| (token.limits.take().unwrap_or_default(), token)), |(limits, it)|
            "NAME" => it.name,
            "ROLE" => if it.admin { "admin" } else { "user" },
            "CREATED" => time(it.create_time),
            "DEVICES" => if limits.devices.is_empty() { "all".into() } else { limits.devices.join(",") },
            "OWN CODE" => if limits.own_code.is_empty() { "-".into() } else { limits.own_code.join(",") },
            "SESSIONS" => limits.sessions,
            "BUILDS" => limits.builds,
            "MEMORY" => if limits.memory_bytes == 0 { "all".into() } else { size(limits.memory_bytes) },
            "KERNEL TIME" => match limits.kernel_time.map(TryInto::try_into) {
                Some(Ok(time)) => humantime::format_duration(time).to_string(),
                _ => "any".into(),
            },
            "EXPIRES" => time_or(it.expire_time, "never"),
            "LAST USED" => time_or(it.last_use_time, "never"),
        )
    };
    ListUsageResponse: |list| table!(list.users, |it|
        "USER" => it.user,
        "OPEN" => it.open_sessions,
        "SESSIONS" => it.sessions,
        "BUILDS" => it.builds,
        "CPU" => seconds(it.cpu_time),
        "RESIDENT" => size(it.resident_bytes),
        "PEAK" => size(it.peak_resident_bytes),
        "RECEIVED" => size(it.received_bytes),
        "SENT" => size(it.sent_bytes),
    );
    ListUnitsResponse: |list| table!(list.units, |it|
        "NAME" => it.name, "SIZE" => size(it.size_bytes), "KERNELS" => it.kernels.join(","),
    );
    CacheStatus: |cache| table!([cache], |it|
        "ENTRIES" => it.entries, "SIZE" => size(it.size_bytes), "LIMIT" => size(it.limit_bytes),
    );
    DeviceStatus: |device| v1::ListDevicesResponse { devices: vec![device] }.show();
    Token: |token| v1::ListTokensResponse { tokens: vec![token], ignored_files: Vec::new() }.show();
    Unit: |unit| v1::ListUnitsResponse { units: vec![unit] }.show();
    CreateTokenResponse: |created| line(&printable(&created.address));
    ReloadResponse: |reload| match reload.needs_restart.join(", ").as_str() {
        "" => line("reloaded"),
        keys => line(&format!("reloaded, but only a restart can change: {}", printable(keys))),
    };
    AdminEvent: |event| {
        let kind = event.kind().as_str_name().to_lowercase();
        let parts = [time(event.time), kind, event.subject, event.user, event.detail];
        line(&printable(&Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("  ")))
    };
}
