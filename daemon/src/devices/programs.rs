//! Which programs a user may build for a device, and run on it.
//!
//! On a device with no memory protection, a user without the grant `own_code` may run only installed units of C. A
//! session takes any bytes as a program, so the daemon remembers the binaries that it has made of units, and a worker asks.

use bytes::Bytes;
use ferricl_abi::binary::Binary;
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BinaryType, BuildInput, BuildJob, BuildResult};
use opencl_sys::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BINARY};
use tonic::Status;

use super::served::Served;
use crate::auth::{Caller, User};
use crate::compiler::{BuildClient, Requester, failed_build};
use crate::config::limits;

pub async fn build(
    served: &Served,
    mut job: BuildJob,
    client: &mut BuildClient,
    requester: Requester<'_>,
) -> Result<BuildResult, Status> {
    let (resident_unit, mut named_units) = (served.workers.resident_unit(), None);
    if let Some(units) = &served.units {
        match units.resolve(&mut job, &resident_unit).await {
            Ok(names_units) => named_units = names_units.then_some(units),
            Err(refusal) => return Ok(failed_build(CL_INVALID_BINARY, refusal.message())),
        }
    }
    let (given, permission) = (only_binary(&job), served.check_own_code(&requester.caller.user));
    if let Some(bytes) = given
        && (*bytes == resident_unit || (permission.is_err() && is_installed(served, bytes).await))
        && let Ok(binary) = Binary::read(bytes)
    {
        return Ok(BuildResult { binary: bytes.clone(), info: Some(binary.info), ..BuildResult::default() });
    }
    let Some(units) = named_units.filter(|_| served.spec.is_unprotected) else {
        let status = if given.is_some() { CL_INVALID_BINARY } else { CL_BUILD_PROGRAM_FAILURE };
        return match permission {
            Ok(()) => served.compiler.build(job, client, requester).await,
            Err(reason) => {
                tracing::info!(user = requester.caller.user.name, method = "Build", reason, "refused");
                Ok(failed_build(status, &reason))
            }
        };
    };
    // Nothing of the client's may bear on the result: neither its options, which can name files, nor a compiler's
    // process or an entry in the cache that one of its sources has been through.
    let BuildJob { device_id, architecture, inputs, .. } = job;
    let job = BuildJob { device_id, architecture, inputs, output: BinaryType::Executable.into(), ..Default::default() };
    let user = User::new(format!("units:{}", served.device.id), false, limits::built_in());
    let caller = Caller { user, peer: requester.caller.peer.clone() };
    // This notices any change in the units now, so that it does not cancel the approval later.
    units.list().await?;
    let result = served.compiler.build(job, client, Requester { caller: &caller, ..requester }).await?;
    // A client chooses the range of an OpenCL C kernel, and so the addresses that it writes to. Only the result tells
    // whether there is one, since a unit that has not been linked holds no kernel's machine code.
    let is_only_c = Binary::read(&result.binary).is_ok_and(|it| it.dsp.is_some_and(|code| code.kernels.is_empty()));
    match permission {
        _ if result.status != 0 => {}
        _ if is_only_c => units.approve(&result.binary),
        Ok(()) => {}
        Err(reason) => {
            return Ok(failed_build(CL_INVALID_BINARY, &format!("the unit has OpenCL C kernels, and {reason}")));
        }
    }
    Ok(result)
}

/// Whether this user's session may load `binary`.
pub async fn check(served: &Served, user: &User, binary: &Bytes) -> Result<(), String> {
    match served.check_own_code(user) {
        Err(_) if is_installed(served, binary).await => Ok(()),
        permission => permission,
    }
}

async fn is_installed(served: &Served, binary: &Bytes) -> bool {
    let Some(units) = &served.units else { return false };
    !binary.is_empty() && (*binary == served.workers.resident_unit() || units.is_approved(binary).await)
}

fn only_binary(job: &BuildJob) -> Option<&Bytes> {
    let [BuildInput { input: Some(Input::Binary(bytes)) }] = &job.inputs[..] else { return None };
    Some(bytes)
}
