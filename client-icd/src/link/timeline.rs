//! Puts a session's kernels and transfers into the trace, at the times that the device reports.

use std::time::Duration;

use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{Completion, Region, Release, Triple};
use rustc_hash::FxHashMap;

use crate::trace;

#[derive(Default)]
pub struct Timeline {
    kernel_names: FxHashMap<u64, String>,
    /// By event.
    under_way: FxHashMap<u64, Traced>,
    /// Our clock less the device's, in nanoseconds, judged by the report that came soonest.
    skew: Option<i128>,
}

struct Traced {
    category: &'static str,
    name: String,
    size: Triple,
    sent: Duration,
}

impl Timeline {
    /// While there is a trace, has the device time its commands and report them.
    pub fn note(&mut self, command: &mut Command) {
        let Some(sent) = trace::now() else { return };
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
                    Some(Operation::AcquireHostAccess(visit)) => transfer("copy in shared memory", &visit.region),
                    Some(Operation::Copy(copy)) => transfer("copy", &copy.source),
                    Some(Operation::Fill(fill)) => transfer("fill", &fill.target),
                    Some(Operation::Marker(_) | Operation::QuerySubGroups(_)) | None => return,
                };
                let traced = Traced { category, name: name.into(), size: size.unwrap_or_default(), sent };
                self.under_way.insert(enqueue.event, traced);
                enqueue.report = true;
            }
            _ => {}
        }
    }

    /// A command with no times of its own lasts from when it was sent until now.
    pub fn complete(&mut self, completion: &Completion, device: &str) {
        let Some(now) = trace::now() else { return };
        let Some(Traced { category, name, size, sent }) = self.under_way.remove(&completion.event) else { return };
        let [start, end] = completion.times.filter(|_| completion.status == 0).map_or([sent, now], |times| {
            let seen = now.as_nanos().cast_signed() - i128::from(times.ended);
            let skew = *self.skew.insert(self.skew.map_or(seen, |least| least.min(seen)));
            [times.started.min(times.ended), times.ended]
                .map(|time| Duration::from_nanos((i128::from(time) + skew).try_into().unwrap_or(0)).clamp(sent, now))
        });
        trace::device_span(category, &name, device, [size.x, size.y, size.z], start, end);
    }
}
