//! Units are programs that are installed on the daemon. Their agent keeps them, and the daemon passes requests on.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use bytes::Bytes;
use ferricl_abi::binary::{self, Binary};
use ferricl_proto::agent::v1::agent_query::Query;
use ferricl_proto::agent::v1::unit_request::Action;
use ferricl_proto::agent::v1::{UnitReply, UnitRequest};
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BinaryType, BuildInput, BuildJob, Device, InstallUnitRequest, Property, Unit, property};
use opencl_sys::CL_DEVICE_BUILT_IN_KERNELS;
use tokio::sync::Mutex;
use tonic::Status;

use super::agent::Agent;
use super::choice::{AgentName, Choice};
use super::query::query;
use crate::host::child::Program;
use crate::host::files;

/// A list of units' names is never longer.
const LONGEST_LIST: usize = 1 << 20;

/// How many programs made of units are remembered. A client whose program has been forgotten must make it again.
const MOST_APPROVED: usize = 1 << 16;

/// Each file's inode, size and time of change.
type Stamp = Vec<(u64, u64, i64, i64)>;

pub struct Units {
    program: Program,
    dir: Bytes,
    /// The last list, and the directory as it then was. Holding the lock also keeps clients to one query at a time.
    listed: Mutex<(Stamp, Vec<Unit>)>,
    /// The hashes of the binaries that have been made of the installed units alone.
    approved: parking_lot::Mutex<HashSet<blake3::Hash>>,
}

impl Units {
    pub fn of(agent: &Agent) -> Option<Self> {
        let dir = agent.description.units_dir.clone();
        let (listed, approved) = Default::default();
        (!dir.is_empty()).then(|| Self { program: agent.program.clone(), dir, listed, approved })
    }

    /// Those of the first agent that takes units. An administrator may install them while it is not served.
    pub async fn find(choice: &Choice) -> Result<Self, Status> {
        for name in choice.agents().into_iter().chain(AgentName::defaults()) {
            if let Some(units) = Agent::describe(&name, choice, false).await.ok().as_ref().and_then(Self::of) {
                return Ok(units);
            }
        }
        Err(Status::failed_precondition("no agent of this daemon takes units"))
    }

    /// Every `Hello` calls this, so the agent is asked only when its directory has changed.
    pub async fn list(&self) -> Result<Vec<Unit>, Status> {
        let mut listed = self.listed.lock().await;
        let files = fs::read_dir(OsStr::from_bytes(&self.dir)).into_iter().flatten().flatten();
        let files = files.filter_map(|file| fs::metadata(file.path()).ok());
        let stamp: Stamp = files.map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec())).collect();
        if listed.0 != stamp {
            // A unit that has been removed or replaced must not live on in a client's copy.
            if listed.0.iter().any(|file| !stamp.contains(file)) {
                self.approved.lock().clear();
            }
            *listed = (stamp, self.ask(None, Bytes::new()).await?.units);
        }
        Ok(listed.1.clone())
    }

    pub async fn install(&self, request: InstallUnitRequest) -> Result<Unit, Status> {
        files::check_name(&request.name)?;
        Ok(self.ask(Some(Action::Install(request)), Bytes::new()).await?.units.pop().unwrap_or_default())
    }

    /// Notes that `binary` has been made of installed units, and of nothing that a client sent.
    pub fn approve(&self, binary: &[u8]) {
        let mut approved = self.approved.lock();
        if approved.len() >= MOST_APPROVED {
            approved.clear();
        }
        approved.insert(blake3::hash(binary));
    }

    pub async fn is_approved(&self, binary: &[u8]) -> bool {
        self.list().await.is_ok() && self.approved.lock().contains(&blake3::hash(binary))
    }

    /// Lists the units' kernels as the device's built-in kernels.
    pub async fn advertise(&self, device: &mut Device, resident_unit: &Bytes) {
        let units = self.list().await.inspect_err(|status| tracing::warn!("cannot list units: {}", status.message()));
        let resident = Binary::read(resident_unit).into_iter().flat_map(|it| it.info.kernels).map(|it| it.name);
        let names: Vec<_> = resident.chain(units.into_iter().flatten().flat_map(|unit| unit.kernels)).collect();
        let value = Some(property::Value::Text(names.join(";")));
        device.properties.insert(CL_DEVICE_BUILT_IN_KERNELS, Property { value });
    }

    /// If a job's binary is text that names units, turns the job into a link of those units, and says so.
    pub async fn resolve(&self, job: &mut BuildJob, resident_unit: &Bytes) -> Result<bool, Status> {
        let [BuildInput { input: Some(Input::Binary(text)) }] = &job.inputs[..] else { return Ok(false) };
        if text.len() > LONGEST_LIST || Binary::read(text) != Err(binary::Error::Foreign) {
            return Ok(false);
        }
        let _alone = self.listed.lock().await;
        let binaries = self.ask(Some(Action::Resolve(text.clone())), resident_unit.clone()).await?.binaries;
        if binaries.is_empty() {
            return Ok(false);
        }
        job.inputs = binaries.into_iter().map(|binary| BuildInput { input: Some(Input::Binary(binary)) }).collect();
        job.set_output(BinaryType::Executable);
        Ok(true)
    }

    async fn ask(&self, action: Option<Action>, resident_unit: Bytes) -> Result<UnitReply, Status> {
        let request = UnitRequest { dir: self.dir.clone(), action, resident_unit };
        let reply = query(self.program.clone(), Query::Units(request)).await;
        let reply = reply.map_err(|error| Status::internal(format!("{error:#}")))?;
        reply.units.ok_or_else(|| Status::invalid_argument(reply.refusal))
    }
}
