//! A program, its builds, and the binaries that they make.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bstr::ByteSlice;
use bytes::Bytes;
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::release::Object;
use ferricl_proto::v1::{
    BinaryType, BuildInput, BuildJob, BuildResult, CreateKernel, CreateProgram, KernelInfo, ProgramInfo, SpirvModule,
};
use opencl_sys as cl;
use tokio::sync::Notify;

use super::handle::{Identity, object};
use super::replica::Replicas;
use super::{Context, Device, callbacks};
use crate::error::{Error, Result};
use crate::link::{self, Session};
use crate::lock::Lock;

pub struct Program {
    identity: Identity,
    pub origin: Origin,
    pub devices: Vec<Arc<Device>>,
    state: Lock<State>,
    build_ended: Notify,
    pub context: Arc<Context>,
}

object!(Program, "program", CL_INVALID_PROGRAM);

pub enum Origin {
    Source(Bytes),
    Il {
        module: Bytes,
        constant_sizes: BTreeMap<u32, usize>,
    },
    /// One for each device.
    Binaries(Vec<Arc<Binary>>),
    Link,
}

struct State {
    /// One for each device.
    builds: Vec<Build>,
    constants: BTreeMap<u32, Bytes>,
    /// Its other clones are held, through `Executables`, by the kernel objects.
    kernels: Arc<()>,
}

#[derive(Clone)]
pub struct Build {
    pub status: cl::cl_build_status,
    pub options: Bytes,
    pub log: String,
    pub binary: Option<Arc<Binary>>,
}

/// What a build made. All kernel objects of one name share one kernel on the device.
pub struct Binary {
    pub bytes: Bytes,
    pub info: ProgramInfo,
    kernels: Vec<Replicas>,
    program: Replicas,
}

impl Binary {
    pub fn new(bytes: Bytes, info: ProgramInfo) -> Arc<Self> {
        let kernels = info.kernels.iter().map(|_| Replicas::new(Object::Kernel)).collect();
        Arc::new(Self { bytes, info, kernels, program: Replicas::new(Object::Program) })
    }

    pub fn kernels(&self) -> &[KernelInfo] {
        &self.info.kernels
    }

    /// The id of the kernel `index` on `session`.
    pub fn kernel_on(&self, index: usize, session: &Arc<Session>) -> u64 {
        self.kernels[index].ensure(session, |kernel| {
            let load = |program| Command::CreateProgram(CreateProgram { program, binary: self.bytes.clone() });
            let program = self.program.ensure(session, load);
            Command::CreateKernel(CreateKernel { kernel, program, name: self.kernels()[index].name.clone() })
        })
    }
}

/// What kernel objects are made from.
pub struct Executables {
    /// One for each of the program's devices.
    pub(super) binaries: Vec<Option<Arc<Binary>>>,
    /// False for a source that was built without `-cl-kernel-arg-info`.
    pub describes_arguments: bool,
    /// Prevents another build for as long as it lives.
    _attachment: Arc<()>,
}

impl Executables {
    /// The kernels of any device, each named once.
    pub fn kernel_names(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        let kernels = self.binaries.iter().flatten().flat_map(|binary| binary.kernels());
        kernels.map(|kernel| kernel.name.as_str()).filter(|name| seen.insert(*name)).collect()
    }
}

impl Build {
    /// A loaded executable counts before it is built, as other platforms allow and programs rely on.
    fn executable(&self) -> Option<&Arc<Binary>> {
        let built = matches!(self.status, cl::CL_BUILD_SUCCESS | cl::CL_BUILD_NONE);
        self.binary.as_ref().filter(|binary| built && binary.info.binary_type() == BinaryType::Executable)
    }
}

impl Program {
    pub fn new(context: Arc<Context>, devices: Vec<Arc<Device>>, origin: Origin) -> Arc<Self> {
        let build = |index: usize| Build {
            status: cl::CL_BUILD_NONE,
            options: Bytes::new(),
            log: String::new(),
            binary: if let Origin::Binaries(binaries) = &origin { Some(binaries[index].clone()) } else { None },
        };
        let builds = (0..devices.len()).map(build).collect();
        let state = Lock::new(State { builds, constants: BTreeMap::new(), kernels: Arc::default() });
        Arc::new(Self { identity: Identity::default(), origin, devices, state, build_ended: Notify::new(), context })
    }

    /// The indices of `device` and its ancestors among the program's devices, nearest first.
    pub fn slots_of<'a>(&'a self, device: &'a Device) -> impl Iterator<Item = usize> + 'a {
        device.lineage().filter_map(|device| self.devices.iter().position(|own| std::ptr::eq(&**own, device)))
    }

    pub fn builds(&self) -> Vec<Build> {
        self.state.lock().builds.clone()
    }

    pub fn set_constant(&self, id: u32, value: Bytes) {
        self.state.lock().constants.insert(id, value);
    }

    /// What the compiler reads to build the program for the device `slot`.
    pub fn input(&self, slot: usize) -> Option<BuildInput> {
        let input = match &self.origin {
            Origin::Source(text) => Input::Source(text.clone()),
            Origin::Il { module, .. } => {
                Input::Spirv(SpirvModule { words: module.clone(), constants: self.state.lock().constants.clone() })
            }
            Origin::Binaries(binaries) => Input::Binary(binaries[slot].bytes.clone()),
            Origin::Link => return None,
        };
        Some(BuildInput { input: Some(input) })
    }

    /// It waits for a build that is under way: many programs pass a callback and yet do not wait for it.
    pub fn executables(&self) -> Result<Arc<Executables>> {
        let mut state = self.state.lock();
        loop {
            let ended = self.build_ended.notified();
            if state.builds.iter().all(|build| build.status != cl::CL_BUILD_IN_PROGRESS) {
                break;
            }
            drop(state);
            self.context.event_loop().wait(ended);
            state = self.state.lock();
        }
        let executables: Vec<_> = state.builds.iter().map(|build| build.executable().cloned()).collect();
        ensure!(
            executables.iter().any(Option::is_some),
            CL_INVALID_PROGRAM_EXECUTABLE,
            "the program has not been built into an executable"
        );
        let asked = state.builds.iter().any(|build| build.options.contains_str("-cl-kernel-arg-info"));
        let describes_arguments = asked || !matches!(self.origin, Origin::Source(_));
        Ok(Arc::new(Executables { binaries: executables, describes_arguments, _attachment: state.kernels.clone() }))
    }

    /// Runs each job for its device's slot, all at once. With `notify` it returns as soon as they have started.
    pub fn build(
        self: &Arc<Self>,
        mut jobs: Vec<(usize, BuildJob)>,
        options: &Bytes,
        notify: Option<callbacks::Callback>,
    ) -> Result {
        self.begin(&jobs, options)?;
        jobs.retain(|(slot, job)| !self.reuse_binary(*slot, job));
        if jobs.is_empty() && notify.is_none() {
            return Ok(());
        }
        if !matches!(self.origin, Origin::Binaries(_)) {
            crate::stats::ask();
        }
        let (program, event_loop) = (self.clone(), self.context.event_loop());
        let Some(notify) = notify else { return event_loop.run(async move { program.run(jobs).await })? };
        event_loop.spawn(async move {
            // The callback finds the outcome in the build's status.
            program.run(jobs).await.ok();
            callbacks::post(move || {
                notify();
                drop(program);
            });
        });
        event_loop.hand_over();
        Ok(())
    }

    /// Ends the build of a loaded executable, if `job` could only give it back. The daemon checked it as it was loaded.
    fn reuse_binary(&self, slot: usize, job: &BuildJob) -> bool {
        let Origin::Binaries(binaries) = &self.origin else { return false };
        let Binary { bytes, info, .. } = &*binaries[slot];
        let is_finished = [job.output(), info.binary_type()] == [BinaryType::Executable; 2];
        let built = || BuildResult { binary: bytes.clone(), info: Some(info.clone()), ..BuildResult::default() };
        is_finished && bear_only_on_source(&job.options) && self.record(&[slot], Ok(built())).is_ok()
    }

    fn begin(&self, jobs: &[(usize, BuildJob)], options: &Bytes) -> Result {
        let mut state = self.state.lock();
        ensure!(
            jobs.iter().all(|(slot, _)| state.builds[*slot].status != cl::CL_BUILD_IN_PROGRESS),
            CL_INVALID_OPERATION,
            "an earlier build of the program has not finished"
        );
        ensure!(Arc::strong_count(&state.kernels) == 1, CL_INVALID_OPERATION, "the program has kernel objects");
        for (slot, _) in jobs {
            let build = &mut state.builds[*slot];
            (build.status, build.options, build.log) = (cl::CL_BUILD_IN_PROGRESS, options.clone(), String::new());
        }
        Ok(())
    }

    async fn run(&self, jobs: Vec<(usize, BuildJob)>) -> Result {
        // Sub-devices of one device share one build.
        let mut groups: Vec<(Vec<usize>, BuildJob)> = Vec::new();
        for (slot, job) in jobs {
            let remote = |slot: usize| std::ptr::from_ref(self.devices[slot].remote);
            match groups.iter_mut().find(|(slots, other)| remote(slots[0]) == remote(slot) && *other == job) {
                Some((slots, _)) => slots.push(slot),
                None => groups.push((vec![slot], job)),
            }
        }
        let start =
            |(slots, job): (Vec<usize>, _)| (tokio::spawn(link::build(self.devices[slots[0]].remote, job)), slots);
        let mut outcome = Ok(());
        for (task, slots) in groups.into_iter().map(start).collect::<Vec<_>>() {
            let result = task.await.unwrap_or_else(|panic| Err(error!(CL_OUT_OF_HOST_MEMORY, "{panic}")));
            outcome = outcome.and(self.record(&slots, result));
        }
        outcome
    }

    fn record(&self, slots: &[usize], result: Result<BuildResult>) -> Result {
        let BuildResult { status, log, binary, info, .. } = result.unwrap_or_else(|error| {
            crate::log::error(&error.reason);
            BuildResult { status: error.code, log: error.reason, ..BuildResult::default() }
        });
        let built = (status == cl::CL_SUCCESS).then(|| Binary::new(binary, info.unwrap_or_default()));
        let mut state = self.state.lock();
        for &slot in slots {
            let build = &mut state.builds[slot];
            build.status = if built.is_some() { cl::CL_BUILD_SUCCESS } else { cl::CL_BUILD_ERROR };
            build.log.clone_from(&log);
            if built.is_some() || !matches!(self.origin, Origin::Binaries(_)) {
                build.binary.clone_from(&built);
            }
        }
        drop(state);
        self.build_ended.notify_waiters();
        built.map(drop).ok_or_else(|| Error::new(status, format!("the log says:\n{}", log.trim_end())))
    }
}

/// Whether these are all valid options that mean nothing once a program has been compiled.
fn bear_only_on_source(options: &[Bytes]) -> bool {
    const STANDARD: [&str; 15] = [
        "-cl-fast-relaxed-math",
        "-cl-finite-math-only",
        "-cl-fp32-correctly-rounded-divide-sqrt",
        "-cl-kernel-arg-info",
        "-cl-mad-enable",
        "-cl-no-signed-zeros",
        "-cl-single-precision-constant",
        "-cl-std=CL1.1",
        "-cl-std=CL1.2",
        "-cl-std=CL3.0",
        "-cl-strict-aliasing",
        "-cl-uniform-work-group-size",
        "-cl-unsafe-math-optimizations",
        "-w",
        "-Werror",
    ];
    let mut options = options.iter();
    while let Some(option) = options.next() {
        let is_idle = match &**option {
            b"-D" | b"-I" => options.next().is_some_and(|value| !value.is_empty()),
            [b'-', b'D' | b'I', ..] => true,
            _ => STANDARD.iter().any(|known| option == known),
        };
        if !is_idle {
            return false;
        }
    }
    true
}
