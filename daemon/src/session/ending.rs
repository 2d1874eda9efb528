//! How a session ends, and what its client is told.

use ferricl_proto::agent::v1::{Fault, Refusal};
use ferricl_proto::v1::report::Report;
use ferricl_proto::v1::{self, Completion, ReportBatch};
use opencl_sys::CL_OUT_OF_RESOURCES;
use tonic::Status;

pub enum Ending {
    /// The worker came to the end of its commands.
    Finished,
    /// The daemon killed the worker, for this reason.
    Stopped(Status),
    Fault(Fault),
    Refusal(Refusal),
    Died(String),
}

/// The last that a client hears of its session.
pub struct Closing {
    pub last_reports: Option<ReportBatch>,
    pub status: Status,
}

pub fn conclude(ending: Ending) -> Closing {
    // A status travels in a header, and a worker's text may have any length.
    let brief = |reason: &str| format!("{reason:.2200}");
    let status = match ending {
        Ending::Finished => Status::ok("its commands ended"),
        Ending::Stopped(status) => status,
        Ending::Refusal(refusal) if refusal.over_limit => Status::resource_exhausted(brief(&refusal.reason)),
        Ending::Refusal(refusal) => Status::invalid_argument(brief(&refusal.reason)),
        Ending::Died(reason) => Status::aborted(brief(&reason)),
        Ending::Fault(Fault { event, queue, reason, printed }) => {
            let reason = brief(&String::from_utf8_lossy(&reason));
            let completion =
                Completion { event, queue, status: CL_OUT_OF_RESOURCES, reason: reason.clone(), ..Default::default() };
            let reports =
                [(!printed.is_empty(), Report::Printed(printed)), (event != 0, Report::Completion(completion))];
            let reports = reports.into_iter().filter(|(wanted, _)| *wanted);
            let reports = reports.map(|(_, report)| v1::Report { report: Some(report) }).collect();
            let last_reports = Some(ReportBatch { reports, ..Default::default() });
            return Closing { last_reports, status: Status::aborted(reason) };
        }
    };
    Closing { last_reports: None, status }
}
