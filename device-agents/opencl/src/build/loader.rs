//! Makes the driver's program in a worker, from what a builder has left in the daemon's cache.

use std::ffi::CString;
use std::path::Path;

use ferricl_core::Failure;
use ferricl_proto::v1::{Device, DeviceKind, ProgramInfo};

use super::builder::Builder;
use super::format::{Executable, SourceBundle};
use super::jit_cache::JitCache;
use super::kernels;
use crate::driver::{Attempt, Context, Program};

/// Up to this many kernels, PoCL's binary costs about as much as a second build does.
const MOST_EAGER_KERNELS: usize = 8;

/// Whether a worker builds the program again from its sources, and gets no binary.
///
/// To give a binary, PoCL compiles every kernel, which for a library of them can take minutes. It otherwise compiles only
/// those that are launched. On a CPU the sources gain nothing by reaching the worker, where their kernels run anyway.
pub fn builds_again(device: &Device, info: &ProgramInfo) -> bool {
    let is_pocl = device.platform_version.to_lowercase().contains("pocl");
    is_pocl && device.kind() == DeviceKind::Cpu && info.kernels.len() > MOST_EAGER_KERNELS
}

pub struct Loader {
    builder: Builder,
    jit_cache: JitCache,
}

impl Loader {
    pub fn new(context: Context, device: &Device, home: &Path) -> Self {
        Self { builder: Builder::new(context, device.clone(), home), jit_cache: JitCache::in_home(home) }
    }

    pub fn load(&self, sources: &SourceBundle, executable: &Executable) -> Result<Program, Failure> {
        let (Executable { binary, options, info, cached }, builder) = (executable, &self.builder);
        let Attempt { program, log } = if builds_again(&builder.device, info) {
            let mut log = String::new();
            let program = kernels::make(builder, sources, &mut log).map(|(program, _)| program);
            builder.remove_included_files();
            Attempt { program, log }
        } else {
            let options = CString::new(options.as_str()).unwrap_or_default();
            self.jit_cache.with(cached, || builder.context.build_binary(binary, &options))
        };
        program.map_err(|failure| Failure::new(failure.status, format!("{failure}: {:.2000}", log.trim())))
    }
}
