//! The driver's programs and kernels.

use std::ffi::{CStr, CString, c_void};
use std::ptr;

use ferricl_core::Failure;
use opencl_sys as cl;

use super::context::{Answer, Context, Device, Result, check, create};
use super::memory::{Mem, Sampler};

owner!(Program, clReleaseProgram);
owner!(Kernel, clReleaseKernel);

/// How a build, a compilation or a link went.
pub struct Attempt {
    pub program: Result<Program>,
    pub log: String,
}

pub enum KernelArgument<'a> {
    /// Only for a parameter that is known to be a plain value: the driver would take any other's bytes for a handle.
    Value(&'a [u8]),
    Memory(Option<&'a Mem>),
    Local(usize),
    Sampler(&'a Sampler),
}

impl Context {
    pub fn build_source(self, source: &[u8], options: &CStr) -> Attempt {
        self.attempt(self.source(source), |program| self.build(program, options))
    }

    /// `binary` must be what this driver's compiler made.
    pub fn build_binary(self, binary: &[u8], options: &CStr) -> Attempt {
        // SAFETY: there is one device, and one binary of the length given.
        let program = create("clCreateProgramWithBinary", |status| unsafe {
            let (device, length, mut start) = (&self.device.handle, &binary.len(), binary.as_ptr());
            call!(
                self.handle,
                clCreateProgramWithBinary(self.handle, 1, device, length, &mut start, ptr::null_mut(), status)
            )
        });
        self.attempt(program.map(Program), |program| self.build(program, options))
    }

    pub fn compile(self, source: &[u8], options: &CStr) -> Attempt {
        self.attempt(self.source(source), |program| {
            let (device, options) = (&self.device.handle, options.as_ptr());
            // SAFETY: there is one device, and there are no headers and no callback.
            let status = unsafe {
                call!(
                    program.0,
                    clCompileProgram(
                        program.0,
                        1,
                        device,
                        options,
                        0,
                        ptr::null(),
                        ptr::null_mut(),
                        None,
                        ptr::null_mut()
                    )
                )
            };
            check(status, "clCompileProgram")
        })
    }

    pub fn link(self, inputs: &[&Program], options: &CStr) -> Attempt {
        let (inputs, mut status): (Vec<_>, _) = (inputs.iter().map(|input| input.0).collect(), cl::CL_SUCCESS);
        let (count, device) = (u32::try_from(inputs.len()).unwrap_or(0), &self.device.handle);
        // SAFETY: the lists have the lengths given, and there is no callback.
        let handle = unsafe {
            call!(
                self.handle,
                clLinkProgram(
                    self.handle,
                    1,
                    device,
                    options.as_ptr(),
                    count,
                    inputs.as_ptr(),
                    None,
                    ptr::null_mut(),
                    &mut status
                )
            )
        };
        // A link that fails may still give a program, for its log.
        let linked = check(status, "clLinkProgram");
        if handle.is_null() {
            let nothing = || Failure::new(cl::CL_LINK_PROGRAM_FAILURE, "the driver's clLinkProgram gave no program");
            return Attempt { program: Err(linked.err().unwrap_or_else(nothing)), log: String::new() };
        }
        self.attempt(Ok(Program(handle)), |_| linked)
    }

    fn source(self, source: &[u8]) -> Result<Program> {
        // A length of zero would mean a C string.
        let source = if source.is_empty() { b"\n" } else { source };
        // SAFETY: there is one string, of the length given.
        create("clCreateProgramWithSource", |status| unsafe {
            call!(
                self.handle,
                clCreateProgramWithSource(self.handle, 1, &mut source.as_ptr().cast(), &source.len(), status)
            )
        })
        .map(Program)
    }

    fn build(self, program: &Program, options: &CStr) -> Result {
        // SAFETY: there is one device, and no callback.
        let status = unsafe {
            call!(program.0, clBuildProgram(program.0, 1, &self.device.handle, options.as_ptr(), None, ptr::null_mut()))
        };
        check(status, "clBuildProgram")
    }

    fn attempt(self, program: Result<Program>, step: impl FnOnce(&Program) -> Result) -> Attempt {
        let mut log = String::new();
        let program = program.and_then(|program| {
            let outcome = step(&program);
            log = program.build_info(self.device, cl::CL_PROGRAM_BUILD_LOG).unwrap_or_default().text();
            outcome.map(|()| program)
        });
        Attempt { program, log }
    }
}

impl Program {
    pub fn build_info(&self, device: Device, name: cl::cl_program_build_info) -> Result<Answer> {
        // SAFETY: `Answer::of` passes valid pointers.
        Answer::of("clGetProgramBuildInfo", |size, value, size_out| unsafe {
            call!(self.0, clGetProgramBuildInfo(self.0, device.handle, name, size, value, size_out))
        })
    }

    pub fn kernel_names(&self) -> Result<Vec<String>> {
        if self.info(cl::CL_PROGRAM_NUM_KERNELS)?.number() == 0 {
            return Ok(Vec::new());
        }
        let names = self.info(cl::CL_PROGRAM_KERNEL_NAMES)?.text();
        Ok(names.split(';').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect())
    }

    pub fn binary(&self) -> Result<Vec<u8>> {
        let mut binary = vec![0_u8; ferricl_core::saturate(self.info(cl::CL_PROGRAM_BINARY_SIZES)?.number())];
        let mut start = binary.as_mut_ptr();
        let (size, list) = (size_of_val(&start), ptr::from_mut(&mut start).cast());
        // SAFETY: the list has one pointer for the one device, to as many bytes as the driver has just asked for.
        let status =
            unsafe { call!(self.0, clGetProgramInfo(self.0, cl::CL_PROGRAM_BINARIES, size, list, ptr::null_mut())) };
        check(status, "clGetProgramInfo").map(|()| binary)
    }

    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let name = CString::new(name).unwrap_or_default();
        // SAFETY: the name is a C string.
        create("clCreateKernel", |status| unsafe { call!(self.0, clCreateKernel(self.0, name.as_ptr(), status)) })
            .map(Kernel)
    }

    fn info(&self, name: cl::cl_program_info) -> Result<Answer> {
        // SAFETY: `Answer::of` passes valid pointers.
        Answer::of("clGetProgramInfo", |size, value, size_out| unsafe {
            call!(self.0, clGetProgramInfo(self.0, name, size, value, size_out))
        })
    }
}

impl Kernel {
    pub fn info(&self, name: cl::cl_kernel_info) -> Result<Answer> {
        // SAFETY: `Answer::of` passes valid pointers.
        Answer::of("clGetKernelInfo", |size, value, size_out| unsafe {
            call!(self.0, clGetKernelInfo(self.0, name, size, value, size_out))
        })
    }

    pub fn parameter_info(&self, index: u32, name: cl::cl_kernel_arg_info) -> Result<Answer> {
        // SAFETY: `Answer::of` passes valid pointers.
        Answer::of("clGetKernelArgInfo", |size, value, size_out| unsafe {
            call!(self.0, clGetKernelArgInfo(self.0, index, name, size, value, size_out))
        })
    }

    pub fn group_info(&self, device: Device, name: cl::cl_kernel_work_group_info) -> Result<Answer> {
        // SAFETY: `Answer::of` passes valid pointers.
        Answer::of("clGetKernelWorkGroupInfo", |size, value, size_out| unsafe {
            call!(self.0, clGetKernelWorkGroupInfo(self.0, device.handle, name, size, value, size_out))
        })
    }

    /// Only for a device that has sub-groups: an older driver's table ends before this function.
    pub fn sub_group_info(
        &self,
        device: Device,
        name: cl::cl_kernel_sub_group_info,
        input: &[usize],
        output: &mut [usize],
    ) -> Result {
        let (input_bytes, output_bytes) = (size_of_val(input), size_of_val(output));
        let (input, output) =
            (input.first().map_or(ptr::null(), |_| input.as_ptr()).cast(), output.as_mut_ptr().cast());
        // SAFETY: the input and the output have the sizes given.
        let status = unsafe {
            call!(
                self.0,
                clGetKernelSubGroupInfo(
                    self.0,
                    device.handle,
                    name,
                    input_bytes,
                    input,
                    output_bytes,
                    output,
                    ptr::null_mut()
                )
            )
        };
        check(status, "clGetKernelSubGroupInfo")
    }

    pub fn set(&self, index: u32, argument: KernelArgument<'_>) -> Result {
        const NULL: &cl::cl_mem = &ptr::null_mut();
        let handle = |handle: &*mut c_void| (size_of_val(handle), ptr::from_ref(handle).cast());
        let (size, value) = match argument {
            KernelArgument::Value(bytes) => (bytes.len(), bytes.as_ptr().cast()),
            KernelArgument::Memory(memory) => handle(memory.map_or(NULL, |memory| &memory.0)),
            KernelArgument::Local(bytes) => (bytes, ptr::null()),
            KernelArgument::Sampler(sampler) => handle(&sampler.0),
        };
        // SAFETY: the value has the size given, and any handle in it is live.
        check(unsafe { call!(self.0, clSetKernelArg(self.0, index, size, value)) }, "clSetKernelArg")
    }
}
