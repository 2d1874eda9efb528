//! Puts a session's kernels and transfers into the trace, at the times that the device reports.

use std::time::Duration;

use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{Completion, Region, Release, Triple};
use rustc_hash::FxHashMap;

use crate::trace::DeviceSpan;

#[derive(Default)]
pub struct Timeline {
    /// The time in the trace, which the caller keeps up to date. `None` if there is no trace.
    pub now: Option<Duration>,
    kernel_names: FxHashMap<u64, String>,
    /// By event.
    unfinished: FxHashMap<u64, DeviceSpan>,
    /// Our clock minus the device's, in nanoseconds, estimated from the report that arrived soonest.
    skew: Option<i128>,
}

impl Timeline {
    /// While there is a trace, has the device time its commands and report them.
    pub fn note(&mut self, command: &mut Command) {
        let Some(now) = self.now else { return };
        match command {
            Command::CreateQueue(queue) => queue.profiling = true,
            Command::CreateKernel(kernel) => drop(self.kernel_names.insert(kernel.kernel, kernel.name.clone())),
            Command::Release(Release { object: Some(Object::Kernel(id)) }) => drop(self.kernel_names.remove(id)),
            Command::Enqueue(enqueue) => {
                let transfer =
                    |name, region: &Option<Region>| ("transfer", name, region.as_ref().and_then(|it| it.size));
                let (category, name, size) = match &enqueue.operation {
                    Some(Operation::Launch(launch)) => {
                        ("kernel", self.kernel_names.get(&launch.kernel).map_or("", String::as_str), launch.global_size)
                    }
                    Some(Operation::Write(write)) => transfer("write", &write.target),
                    Some(Operation::Read(read)) => transfer("read", &read.source),
                    Some(Operation::AcquireHostAccess(it)) => transfer("copy in shared memory", &it.region),
                    Some(Operation::Copy(copy)) => transfer("copy", &copy.source),
                    Some(Operation::Fill(fill)) => transfer("fill", &fill.target),
                    Some(Operation::Replay(_)) => ("kernel", "command buffer", None),
                    Some(Operation::QuerySubGroups(_) | Operation::QueryLocalSize(_) | Operation::QueryAddress(_)) => {
                        return;
                    }
                    Some(Operation::Marker(_)) | None => return,
                };
                let Triple { x, y, z } = size.unwrap_or_default();
                let span = DeviceSpan { category, name: name.into(), size: [x, y, z], times: [now; 2] };
                self.unfinished.insert(enqueue.event, span);
                enqueue.report = true;
            }
            _ => {}
        }
    }

    /// A command with no times of its own lasts from when it was sent until now.
    pub fn complete(&mut self, completion: &Completion) -> Option<DeviceSpan> {
        let (now, span) = (self.now?, self.unfinished.remove(&completion.event)?);
        let sent = span.times[0];
        let times = completion.times.filter(|_| completion.status == 0).map_or([sent, now], |times| {
            let seen = now.as_nanos().cast_signed() - i128::from(times.ended);
            let skew = *self.skew.insert(self.skew.map_or(seen, |least| least.min(seen)));
            [times.started.min(times.ended), times.ended]
                .map(|time| Duration::from_nanos((i128::from(time) + skew).try_into().unwrap_or(0)).clamp(sent, now))
        });
        Some(DeviceSpan { times, ..span })
    }
}
