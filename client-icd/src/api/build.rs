//! Building, compiling and linking.

use std::sync::Arc;

use bstr::ByteSlice;
use bytes::Bytes;
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BinaryType, BuildInput, BuildJob, SourceFile};
use opencl_sys as cl;

use super::options;
use super::program::{devices_of, slot_of};
use crate::error::{Error, Result};
use crate::ffi::pointer::{In, Opaque};
use crate::object::callbacks::Callback;
use crate::object::handle::Handle;
use crate::object::{Context, Device, Origin, Program};

type Notify = Option<extern "C" fn(Handle<Program>, Opaque)>;

/// The arguments that all three calls have.
struct Request {
    devices: Vec<Handle<Device>>,
    options: Bytes,
    words: Vec<Bytes>,
    notify: Notify,
    user_data: Opaque,
}

impl Request {
    fn new(
        (count, devices): (u32, In<Handle<Device>>),
        options: In<u8>,
        bad_options: i32,
        notify: Notify,
        user_data: Opaque,
    ) -> Result<Self> {
        let devices = devices.optional_list(count, "device_list")?;
        ensure!(notify.is_some() || user_data.0 == 0, CL_INVALID_VALUE, "pfn_notify is NULL and user_data is not");
        let options = Bytes::copy_from_slice(options.c_string().unwrap_or_default());
        let unclosed = || Error::new(bad_options, format!("a quote is not closed in `{}`", options.as_bstr()));
        let words = options::split(&options).ok_or_else(unclosed)?;
        Ok(Self { devices, options, words, notify, user_data })
    }

    fn job(&self, output: BinaryType, inputs: Vec<BuildInput>, headers: &[SourceFile]) -> BuildJob {
        let (options, headers) = (self.words.clone(), headers.to_vec());
        BuildJob { options, output: output.into(), inputs, headers, ..BuildJob::default() }
    }

    /// Makes `output` from the program's own source or binary, for each device asked for.
    fn translate(&self, program: &Arc<Program>, output: BinaryType, headers: &[SourceFile]) -> Result {
        let mut slots = self.devices.iter().map(|&device| slot_of(program, device)).collect::<Result<Vec<_>>>()?;
        if slots.is_empty() {
            slots.extend(0..program.devices.len());
        }
        let job = |slot| {
            let input = program.input(slot).ok_or_else(|| error!(CL_INVALID_OPERATION, "the program came from a link"));
            Ok((slot, self.job(output, vec![input?], headers)))
        };
        self.run(program, slots.into_iter().map(job).collect::<Result<_>>()?)
    }

    fn run(&self, program: &Arc<Program>, jobs: Vec<(usize, BuildJob)>) -> Result {
        let (handle, user_data) = (Handle::of(program), self.user_data);
        let notify = self.notify.map(|notify| -> Callback { Box::new(move || notify(handle, user_data)) });
        program.build(jobs, &self.options, notify)
    }
}

pub fn build(
    program: Handle<Program>,
    count: u32,
    devices: In<Handle<Device>>,
    options: In<u8>,
    notify: Notify,
    user_data: Opaque,
) -> Result {
    let program = program.get()?;
    let request = Request::new((count, devices), options, cl::CL_INVALID_BUILD_OPTIONS, notify, user_data)?;
    request.translate(&program, BinaryType::Executable, &[])
}

pub fn compile(
    program: Handle<Program>,
    count: u32,
    devices: In<Handle<Device>>,
    options: In<u8>,
    header_count: u32,
    headers: In<Handle<Program>>,
    names: In<In<u8>>,
    notify: Notify,
    user_data: Opaque,
) -> Result {
    let program = program.get()?;
    let request = Request::new((count, devices), options, cl::CL_INVALID_COMPILER_OPTIONS, notify, user_data)?;
    let headers = match program.origin {
        Origin::Source(_) => embedded_headers(&program.context, header_count, headers, names)?,
        Origin::Il { .. } => Vec::new(),
        _ => bail!(CL_INVALID_OPERATION, "the program has no source or IL to compile"),
    };
    request.translate(&program, BinaryType::CompiledObject, &headers)
}

fn embedded_headers(
    context: &Arc<Context>,
    count: u32,
    headers: In<Handle<Program>>,
    names: In<In<u8>>,
) -> Result<Vec<SourceFile>> {
    let names = names.optional_list(count, "header_include_names")?;
    let mut files: Vec<SourceFile> = Vec::new();
    for (header, name) in headers.optional_list(count, "input_headers")?.into_iter().zip(names) {
        let header = header.get()?;
        context.check_owns("a header", &header.context)?;
        let path = name.c_string().map(Bytes::copy_from_slice);
        let path = path.ok_or_else(|| error!(CL_INVALID_VALUE, "an entry of header_include_names is NULL"))?;
        let Origin::Source(text) = &header.origin else {
            bail!(CL_INVALID_OPERATION, "the header {} has no source", path.as_bstr())
        };
        if files.iter().all(|earlier| earlier.path != path) {
            files.push(SourceFile { path, contents: Some(text.clone()) });
        }
    }
    Ok(files)
}

/// A link that began and failed still returns its program, which holds the log.
pub fn link(
    context: Handle<Context>,
    count: u32,
    devices: In<Handle<Device>>,
    options: In<u8>,
    input_count: u32,
    inputs: In<Handle<Program>>,
    notify: Notify,
    user_data: Opaque,
) -> Result<(Arc<Program>, Result)> {
    let context = context.get()?;
    let request = Request::new((count, devices), options, cl::CL_INVALID_LINKER_OPTIONS, notify, user_data)?;
    let inputs =
        inputs.list(input_count, "input_programs")?.into_iter().map(Handle::get).collect::<Result<Vec<_>>>()?;
    inputs.iter().try_for_each(|input| context.check_owns("an input program", &input.context))?;
    let devices =
        if request.devices.is_empty() { context.devices.clone() } else { devices_of(&context, &request.devices)? };
    let library = request.words.iter().any(|word| word == "-create-library");
    let output = if library { BinaryType::Library } else { BinaryType::Executable };
    let mut jobs = Vec::new();
    for (slot, device) in devices.iter().enumerate() {
        let objects =
            inputs.iter().filter_map(|input| linkable(input, device).transpose()).collect::<Result<Vec<_>>>()?;
        if !objects.is_empty() {
            ensure!(objects.len() == inputs.len(), CL_INVALID_OPERATION, "only some inputs are compiled for a device");
            jobs.push((slot, request.job(output, objects, &[])));
        }
    }
    ensure!(!jobs.is_empty(), CL_INVALID_OPERATION, "no input is a compiled object or a library");
    let program = Program::new(context, devices, Origin::Link);
    // The compiler cannot tell a link of one input from a build of a binary.
    let as_link = |error: Error| match error.code {
        cl::CL_BUILD_PROGRAM_FAILURE => Error { code: cl::CL_LINK_PROGRAM_FAILURE, ..error },
        cl::CL_INVALID_BUILD_OPTIONS => Error { code: cl::CL_INVALID_LINKER_OPTIONS, ..error },
        _ => error,
    };
    match request.run(&program, jobs).map_err(as_link) {
        Err(error) if error.code != cl::CL_LINK_PROGRAM_FAILURE => Err(error),
        outcome => Ok((program, outcome)),
    }
}

/// The compiled object or library that `program` has for `device`.
fn linkable(program: &Program, device: &Device) -> Result<Option<BuildInput>> {
    let builds = program.builds();
    let builds = || program.slots_of(device).map(|slot| &builds[slot]);
    ensure!(
        builds().all(|build| build.status != cl::CL_BUILD_IN_PROGRESS),
        CL_INVALID_OPERATION,
        "an input program is still being compiled"
    );
    let binary = builds().find_map(|build| build.binary.as_ref());
    let binary = binary.filter(|it| matches!(it.info.binary_type(), BinaryType::CompiledObject | BinaryType::Library));
    Ok(binary.map(|binary| BuildInput { input: Some(Input::Binary(binary.bytes.clone())) }))
}
