//! The driver's programs and kernels.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{self, null, null_mut};

use ferricl_core::{Failure, saturate};
use ferricl_proto::v1::SpirvModule;
use opencl_sys as cl;

use super::context::{Answer, Context, Device, Result, check};
use super::memory::{Mem, Sampler, SvmAllocation};

owner!(Program, clReleaseProgram);
owner!(Kernel, clReleaseKernel);

/// The result of a build, a compilation or a link.
pub struct Attempt {
    pub program: Result<Program>,
    pub log: String,
}

pub enum KernelArgument<'a> {
    /// Only for a parameter that is known to be a plain value: the driver would take any other's bytes for a handle.
    Value(&'a [u8]),
    Memory(Option<&'a Mem>),
    /// At this offset in an allocation.
    Pointer(&'a SvmAllocation, usize),
    Local(usize),
    Sampler(&'a Sampler),
}

impl Context {
    pub fn build_source(self, source: &[u8], options: &CStr) -> Attempt {
        self.attempt(self.source(source), |program| self.build(program, options))
    }

    /// `binary` must be what this driver's compiler made.
    pub fn build_binary(self, binary: &[u8], options: &CStr) -> Attempt {
        let (device, length, start) = (&self.device.handle, &binary.len(), &mut binary.as_ptr());
        // SAFETY: there is one device, and one binary of the length given.
        let program = unsafe { create!(self.handle, clCreateProgramWithBinary(1, device, length, start, null_mut())) };
        self.attempt(program.map(Program), |program| self.build(program, options))
    }

    pub fn compile_source(self, source: &[u8], options: &CStr) -> Attempt {
        self.attempt(self.source(source), |program| self.compile(program, options))
    }

    /// Only for a device that reads SPIR-V: an older driver's table ends before these functions.
    pub fn build_module(self, module: &SpirvModule, options: &CStr) -> Attempt {
        self.attempt(self.module(module), |program| self.build(program, options))
    }

    /// The same.
    pub fn compile_module(self, module: &SpirvModule, options: &CStr) -> Attempt {
        self.attempt(self.module(module), |program| self.compile(program, options))
    }

    pub fn link(self, inputs: &[&Program], options: &CStr) -> Attempt {
        let (inputs, mut status): (Vec<_>, _) = (inputs.iter().map(|input| input.0).collect(), cl::CL_SUCCESS);
        let (context, device, options) = (self.handle, &self.device.handle, options.as_ptr());
        let (count, inputs) = (u32::try_from(inputs.len()).unwrap_or(0), inputs.as_ptr());
        // SAFETY: the lists have the lengths given, and there is no callback.
        let handle = unsafe {
            dispatch!(context, clLinkProgram(context, 1, device, options, count, inputs, None, null_mut(), &mut status))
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
        let (start, length) = (&mut source.as_ptr().cast(), &source.len());
        // SAFETY: there is one string, of the length given.
        unsafe { create!(self.handle, clCreateProgramWithSource(1, start, length)) }.map(Program)
    }

    fn module(self, SpirvModule { words, constants }: &SpirvModule) -> Result<Program> {
        // A driver may read it as words, so it must be aligned.
        let words = Vec::from_iter(words.as_chunks().0.iter().copied().map(u32::from_ne_bytes));
        // SAFETY: the module and each constant have the sizes given, and the driver copies them.
        unsafe {
            let program =
                Program(create!(self.handle, clCreateProgramWithIL(words.as_ptr().cast(), size_of_val(&*words)))?);
            for (&id, value) in constants {
                call!(program.0, clSetProgramSpecializationConstant(id, value.len(), value.as_ptr().cast()))?;
            }
            Ok(program)
        }
    }

    fn compile(self, program: &Program, options: &CStr) -> Result {
        let (device, options) = (&self.device.handle, options.as_ptr());
        // SAFETY: there is one device, and there are no headers and no callback.
        unsafe { call!(program.0, clCompileProgram(1, device, options, 0, null(), null_mut(), None, null_mut())) }
    }

    fn build(self, program: &Program, options: &CStr) -> Result {
        // SAFETY: there is one device, and no callback.
        unsafe { call!(program.0, clBuildProgram(1, &self.device.handle, options.as_ptr(), None, null_mut())) }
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
        // SAFETY: the program is live.
        unsafe { query!(self.0, clGetProgramBuildInfo(device.handle, name)) }
    }

    pub fn kernel_names(&self) -> Result<Vec<String>> {
        if self.info(cl::CL_PROGRAM_NUM_KERNELS)?.number() == 0 {
            return Ok(Vec::new());
        }
        let names = self.info(cl::CL_PROGRAM_KERNEL_NAMES)?.text();
        Ok(names.split(';').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect())
    }

    pub fn binary(&self) -> Result<Vec<u8>> {
        let mut binary = vec![0_u8; saturate(self.info(cl::CL_PROGRAM_BINARY_SIZES)?.number())];
        let mut start = binary.as_mut_ptr();
        let (size, list) = (size_of_val(&start), ptr::from_mut(&mut start).cast());
        // SAFETY: the list has one pointer for the one device, to as many bytes as the driver has just asked for.
        unsafe { call!(self.0, clGetProgramInfo(cl::CL_PROGRAM_BINARIES, size, list, null_mut())) }.map(|()| binary)
    }

    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let name = CString::new(name).unwrap_or_default();
        // SAFETY: the name is a C string.
        unsafe { create!(self.0, clCreateKernel(name.as_ptr())) }.map(Kernel)
    }

    fn info(&self, name: cl::cl_program_info) -> Result<Answer> {
        // SAFETY: the program is live.
        unsafe { query!(self.0, clGetProgramInfo(name)) }
    }
}

impl Kernel {
    pub fn info(&self, name: cl::cl_kernel_info) -> Result<Answer> {
        // SAFETY: the kernel is live.
        unsafe { query!(self.0, clGetKernelInfo(name)) }
    }

    pub fn parameter_info(&self, index: u32, name: cl::cl_kernel_arg_info) -> Result<Answer> {
        // SAFETY: the kernel is live.
        unsafe { query!(self.0, clGetKernelArgInfo(index, name)) }
    }

    pub fn group_info(&self, device: Device, name: cl::cl_kernel_work_group_info) -> Result<Answer> {
        // SAFETY: the kernel is live.
        unsafe { query!(self.0, clGetKernelWorkGroupInfo(device.handle, name)) }
    }

    /// Only for a device that has sub-groups: an older driver's table ends before this function.
    pub fn sub_group_info(&self, device: Device, name: u32, input: &[usize], output: &mut [usize]) -> Result {
        let (given, wanted, device) = (size_of_val(input), size_of_val(output), device.handle);
        let (input, output) = (input.first().map_or(null(), |_| input.as_ptr()).cast(), output.as_mut_ptr().cast());
        // SAFETY: the input and the output have the sizes given.
        unsafe { call!(self.0, clGetKernelSubGroupInfo(device, name, given, input, wanted, output, null_mut())) }
    }

    /// Lets the kernel follow stored pointers into these allocations, which must be live at each launch.
    pub fn set_reachable<'a>(&self, allocations: impl Iterator<Item = &'a SvmAllocation>) -> Result {
        let list = Vec::from_iter(allocations.filter_map(|allocation| allocation.pointer(0)));
        let (name, size) = (cl::CL_KERNEL_EXEC_INFO_SVM_PTRS, size_of_val(&*list));
        // SAFETY: the list has the size given, and the driver copies it.
        unsafe { call!(self.0, clSetKernelExecInfo(name, size, list.as_ptr().cast())) }
    }

    pub fn set(&self, index: u32, argument: KernelArgument<'_>) -> Result {
        const NULL: &cl::cl_mem = &null_mut();
        let handle = |handle: &*mut c_void| (size_of_val(handle), ptr::from_ref(handle).cast());
        let (size, value) = match argument {
            KernelArgument::Value(bytes) => (bytes.len(), bytes.as_ptr().cast()),
            KernelArgument::Memory(memory) => handle(memory.map_or(NULL, |memory| &memory.0)),
            KernelArgument::Pointer(allocation, offset) => {
                let outside = || Failure::new(cl::CL_INVALID_ARG_VALUE, "it points outside its allocation");
                let pointer = allocation.pointer(offset).ok_or_else(outside)?;
                // SAFETY: it points into a live allocation of the driver's.
                return unsafe { call!(self.0, clSetKernelArgSVMPointer(index, pointer)) };
            }
            KernelArgument::Local(bytes) => (bytes, null()),
            KernelArgument::Sampler(sampler) => handle(&sampler.0),
        };
        // SAFETY: the value has the size given, and any handle in it is live.
        unsafe { call!(self.0, clSetKernelArg(index, size, value)) }
    }
}
