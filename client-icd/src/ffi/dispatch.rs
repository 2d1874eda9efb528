//! The dispatch table: which function answers each OpenCL call. A loader calls through a slot without checking it,
//! so every slot is filled.

use std::sync::LazyLock;

use opencl_sys as cl;
use opencl_sys::cl_icd::cl_icd_dispatch;

use super::adapters::{Absent, Create, Enqueue, Query, Record};
use super::entry::{Call, Name};
use super::pointer::{In, Opaque};
use crate::api::{
    absent, argument, buffer, build, command_buffer, context, device, event, image, image_transfer, kernel, launch,
    map, memory, partition, platform, program, queue, reference, sampler, sub_group, svm, ti, transfer, usm,
};
use crate::error::Result;
use crate::object::handle::{self, Handle};
use crate::object::{CommandBuffer, Context, Event, Kernel, Memory, Platform, Program, Queue, Sampler};

macro_rules! table {
    (
        call { $($call:ident: $caller:expr,)+ }
        query { $($query:ident: $answerer:expr,)+ }
        enqueue { $($enqueue:ident($command:ident): $enqueuer:expr,)+ }
        create { $($create:ident: $creator:expr,)+ }
        absent { $($absent:ident)+ }
    ) => {
        cl_icd_dispatch {
            $($call: table!(@slot $call Call::call::<Slot>, $caller),)+
            $($query: table!(@slot $query Query::query::<Slot>, $answerer),)+
            $($enqueue: table!(@slot $enqueue Enqueue::<{ opencl_sys::$command }, _, _>::enqueue::<Slot>, $enqueuer),)+
            $($create: table!(@slot $create Create::create::<Slot>, $creator),)+
            $($absent: table!(@slot $absent Absent::absent::<Slot>),)+
        }
    };
    (@slot $name:ident $fill:expr $(, $function:expr)?) => {{
        struct Slot;
        impl Name for Slot {
            const NAME: &'static str = stringify!($name);
        }
        $fill($($function)?)
    }};
}

/// The table. Every entry into the library has passed through here, since no handle exists before it.
pub fn table() -> &'static cl_icd_dispatch {
    static TABLE: LazyLock<cl_icd_dispatch> = LazyLock::new(fill);
    handle::set_dispatch(std::ptr::from_ref(&*TABLE).expose_provenance());
    &TABLE
}

/// The address of an extension's function, or null.
fn extension_function(name: In<u8>) -> Result<Opaque> {
    let table = table();
    let address = match name.c_string().unwrap_or_default() {
        b"clIcdGetPlatformIDsKHR" => table.clGetPlatformIDs.map(|function| function as usize),
        // ocl-icd looks this one up as if it were an extension.
        b"clGetPlatformInfo" => table.clGetPlatformInfo.map(|function| function as usize),
        b"clCreateProgramWithILKHR" => table.clCreateProgramWithIL.map(|function| function as usize),
        b"clGetKernelSubGroupInfoKHR" => table.clGetKernelSubGroupInfoKHR.map(|function| function as usize),
        b"clGetKernelSuggestedLocalWorkSizeKHR" => {
            table.clGetKernelSuggestedLocalWorkSize.map(|function| function as usize)
        }
        b"clCreateCommandQueueWithPropertiesKHR" => {
            table.clCreateCommandQueueWithProperties.map(|function| function as usize)
        }
        name => outside_table(name),
    };
    Ok(Opaque(address.unwrap_or(0)))
}

/// Finds an extension's function that has no slot in the table. Each is given with its C type, and the kind of its slot.
macro_rules! extensions {
    ($wanted:expr; $($name:ident: $type:ty = $kind:ident$(($command:ident))? $function:path,)+) => {{
        $(if $wanted == stringify!($name).as_bytes() {
            let function: $type = extensions!(@slot $name $kind $($command)?, $function);
            return function.map(|function| function as usize);
        })+
        None
    }};
    (@slot $name:ident call, $function:expr) => { table!(@slot $name Call::call::<Slot>, $function) };
    (@slot $name:ident query, $function:expr) => { table!(@slot $name Query::query::<Slot>, $function) };
    (@slot $name:ident create, $function:expr) => { table!(@slot $name Create::create::<Slot>, $function) };
    (@slot $name:ident record, $function:expr) => { table!(@slot $name Record::record::<Slot>, $function) };
    (@slot $name:ident enqueue $command:ident, $function:expr) => {
        table!(@slot $name Enqueue::<{ cl::$command }, _, _>::enqueue::<Slot>, $function)
    };
}

fn outside_table(name: &[u8]) -> Option<usize> {
    type SetTimeout = Option<unsafe extern "C" fn(cl::cl_kernel, u32) -> i32>;
    extensions! { name;
        __ti_set_kernel_timeout_ms: SetTimeout = call ti::set_kernel_timeout,

        clHostMemAllocINTEL: cl::clHostMemAllocINTEL_t = create usm::alloc_host,
        clDeviceMemAllocINTEL: cl::clDeviceMemAllocINTEL_t = create usm::alloc_device,
        clSharedMemAllocINTEL: cl::clSharedMemAllocINTEL_t = create usm::alloc_shared,
        clMemFreeINTEL: cl::clMemFreeINTEL_t = call usm::free,
        clMemBlockingFreeINTEL: cl::clMemBlockingFreeINTEL_t = call usm::free_blocking,
        clGetMemAllocInfoINTEL: cl::clGetMemAllocInfoINTEL_t = query usm::get_info,
        clSetKernelArgMemPointerINTEL: cl::clSetKernelArgMemPointerINTEL_t = call argument::set_pointer,
        clEnqueueMemcpyINTEL: cl::clEnqueueMemcpyINTEL_t = enqueue(CL_COMMAND_MEMCPY_INTEL) usm::enqueue_memcpy,
        clEnqueueMemFillINTEL: cl::clEnqueueMemFillINTEL_t = enqueue(CL_COMMAND_MEMFILL_INTEL) usm::enqueue_fill,
        clEnqueueMemsetINTEL: cl::clEnqueueMemsetINTEL_t = enqueue(CL_COMMAND_MEMFILL_INTEL) usm::enqueue_memset,
        clEnqueueMigrateMemINTEL: cl::clEnqueueMigrateMemINTEL_t =
            enqueue(CL_COMMAND_MIGRATEMEM_INTEL) usm::enqueue_migrate,
        clEnqueueMemAdviseINTEL: cl::clEnqueueMemAdviseINTEL_t =
            enqueue(CL_COMMAND_MEMADVISE_INTEL) usm::enqueue_advise,

        clCreateCommandBufferKHR: cl::clCreateCommandBufferKHR_t = create command_buffer::create,
        clRetainCommandBufferKHR: cl::clRetainCommandBufferKHR_t = call Handle::<CommandBuffer>::retain,
        clReleaseCommandBufferKHR: cl::clReleaseCommandBufferKHR_t = call Handle::<CommandBuffer>::release,
        clFinalizeCommandBufferKHR: cl::clFinalizeCommandBufferKHR_t = call command_buffer::finalize,
        clEnqueueCommandBufferKHR: cl::clEnqueueCommandBufferKHR_t = call command_buffer::enqueue,
        clGetCommandBufferInfoKHR: cl::clGetCommandBufferInfoKHR_t = query command_buffer::get_info,
        clCommandBarrierWithWaitListKHR: cl::clCommandBarrierWithWaitListKHR_t =
            record queue::enqueue_barrier_with_wait_list,
        clCommandCopyBufferKHR: cl::clCommandCopyBufferKHR_t = record transfer::enqueue_copy,
        clCommandCopyBufferRectKHR: cl::clCommandCopyBufferRectKHR_t = record transfer::enqueue_copy_rect,
        clCommandFillBufferKHR: cl::clCommandFillBufferKHR_t = record transfer::enqueue_fill,
        clCommandCopyImageKHR: cl::clCommandCopyImageKHR_t = record image_transfer::enqueue_copy,
        clCommandCopyImageToBufferKHR: cl::clCommandCopyImageToBufferKHR_t =
            record image_transfer::enqueue_copy_to_buffer,
        clCommandCopyBufferToImageKHR: cl::clCommandCopyBufferToImageKHR_t =
            record image_transfer::enqueue_copy_from_buffer,
        clCommandFillImageKHR: cl::clCommandFillImageKHR_t = record image_transfer::enqueue_fill,
        clCommandSVMMemcpyKHR: cl::clCommandSVMMemcpyKHR_t = record command_buffer::record_svm_memcpy,
        clCommandSVMMemFillKHR: cl::clCommandSVMMemFillKHR_t = record svm::enqueue_fill,
        clCommandNDRangeKernelKHR: cl::clCommandNDRangeKernelKHR_t = record launch::enqueue_nd_range,
    }
}

fn extension_function_for(platform: Handle<Platform>, name: In<u8>) -> Result<Opaque> {
    platform.get().and_then(|_| extension_function(name))
}

fn fill() -> cl_icd_dispatch {
    table! {
        call {
            clGetPlatformIDs: platform::get_ids,
            clGetExtensionFunctionAddress: extension_function,
            clGetExtensionFunctionAddressForPlatform: extension_function_for,
            clUnloadCompiler: platform::unload_compiler,
            clUnloadPlatformCompiler: platform::unload_compiler_of,

            clGetDeviceIDs: device::get_ids,
            clGetDeviceAndHostTimer: device::get_device_and_host_timer,
            clGetHostTimer: device::get_host_timer,
            clCreateSubDevices: partition::create_sub_devices,
            clRetainDevice: reference::retain_device,
            clReleaseDevice: reference::release_device,

            clRetainContext: Handle::<Context>::retain,
            clReleaseContext: Handle::<Context>::release,
            clSetContextDestructorCallback: context::set_destructor_callback,

            clRetainCommandQueue: Handle::<Queue>::retain,
            clReleaseCommandQueue: reference::release_queue,
            clFlush: queue::flush,
            clFinish: queue::finish,
            clEnqueueMarker: queue::enqueue_marker,
            clEnqueueBarrier: queue::enqueue_barrier,
            clEnqueueWaitForEvents: queue::enqueue_wait_for_events,

            clRetainMemObject: Handle::<Memory>::retain,
            clReleaseMemObject: Handle::<Memory>::release,
            clSetMemObjectDestructorCallback: memory::set_destructor_callback,

            clGetSupportedImageFormats: image::get_supported_formats,

            clSVMAlloc: svm::alloc,
            clSVMFree: svm::free,

            clRetainSampler: Handle::<Sampler>::retain,
            clReleaseSampler: Handle::<Sampler>::release,

            clRetainProgram: Handle::<Program>::retain,
            clReleaseProgram: Handle::<Program>::release,
            clGetProgramInfo: program::get_info,
            clSetProgramSpecializationConstant: program::set_specialization_constant,
            clBuildProgram: build::build,
            clCompileProgram: build::compile,

            clCreateKernelsInProgram: kernel::create_all,
            clRetainKernel: Handle::<Kernel>::retain,
            clReleaseKernel: Handle::<Kernel>::release,
            clGetKernelSubGroupInfo: sub_group::get_info,
            clGetKernelSubGroupInfoKHR: sub_group::get_info,
            clGetKernelSuggestedLocalWorkSize: launch::get_suggested_local_size,
            clSetKernelArg: argument::set,
            clSetKernelArgSVMPointer: argument::set_pointer,
            clSetKernelExecInfo: argument::set_exec_info,

            clRetainEvent: Handle::<Event>::retain,
            clReleaseEvent: Handle::<Event>::release,
            clWaitForEvents: event::wait,
            clSetEventCallback: event::set_callback,
            clSetUserEventStatus: event::set_user_status,

            clGetPipeInfo: absent::get_pipe_info,
            clSetCommandQueueProperty: absent::set_queue_property,
            clSetDefaultDeviceCommandQueue: absent::set_default_device_queue,
            clSetProgramReleaseCallback: absent::set_program_release_callback,
        }
        query {
            clGetPlatformInfo: platform::get_info,
            clGetDeviceInfo: device::get_info,
            clGetContextInfo: context::get_info,
            clGetCommandQueueInfo: queue::get_info,
            clGetMemObjectInfo: memory::get_info,
            clGetImageInfo: image::get_info,
            clGetSamplerInfo: sampler::get_info,
            clGetProgramBuildInfo: program::get_build_info,
            clGetKernelInfo: kernel::get_info,
            clGetKernelWorkGroupInfo: kernel::get_work_group_info,
            clGetKernelArgInfo: argument::get_info,
            clGetEventInfo: event::get_info,
            clGetEventProfilingInfo: event::get_profiling_info,
        }
        enqueue {
            clEnqueueMarkerWithWaitList(CL_COMMAND_MARKER): queue::enqueue_marker_with_wait_list,
            clEnqueueBarrierWithWaitList(CL_COMMAND_BARRIER): queue::enqueue_barrier_with_wait_list,
            clEnqueueMigrateMemObjects(CL_COMMAND_MIGRATE_MEM_OBJECTS): memory::enqueue_migrate,
            clEnqueueUnmapMemObject(CL_COMMAND_UNMAP_MEM_OBJECT): map::enqueue_unmap,
            clEnqueueReadBuffer(CL_COMMAND_READ_BUFFER): transfer::enqueue_read_or_write,
            clEnqueueWriteBuffer(CL_COMMAND_WRITE_BUFFER): transfer::enqueue_read_or_write,
            clEnqueueCopyBuffer(CL_COMMAND_COPY_BUFFER): transfer::enqueue_copy,
            clEnqueueFillBuffer(CL_COMMAND_FILL_BUFFER): transfer::enqueue_fill,
            clEnqueueReadBufferRect(CL_COMMAND_READ_BUFFER_RECT): transfer::enqueue_read_or_write_rect,
            clEnqueueWriteBufferRect(CL_COMMAND_WRITE_BUFFER_RECT): transfer::enqueue_read_or_write_rect,
            clEnqueueCopyBufferRect(CL_COMMAND_COPY_BUFFER_RECT): transfer::enqueue_copy_rect,
            clEnqueueReadImage(CL_COMMAND_READ_IMAGE): image_transfer::enqueue_read_or_write,
            clEnqueueWriteImage(CL_COMMAND_WRITE_IMAGE): image_transfer::enqueue_read_or_write,
            clEnqueueCopyImage(CL_COMMAND_COPY_IMAGE): image_transfer::enqueue_copy,
            clEnqueueFillImage(CL_COMMAND_FILL_IMAGE): image_transfer::enqueue_fill,
            clEnqueueCopyImageToBuffer(CL_COMMAND_COPY_IMAGE_TO_BUFFER): image_transfer::enqueue_copy_to_buffer,
            clEnqueueCopyBufferToImage(CL_COMMAND_COPY_BUFFER_TO_IMAGE): image_transfer::enqueue_copy_from_buffer,
            clEnqueueSVMFree(CL_COMMAND_SVM_FREE): svm::enqueue_free,
            clEnqueueSVMMemcpy(CL_COMMAND_SVM_MEMCPY): svm::enqueue_memcpy,
            clEnqueueSVMMemFill(CL_COMMAND_SVM_MEMFILL): svm::enqueue_fill,
            clEnqueueSVMMap(CL_COMMAND_SVM_MAP): svm::enqueue_map,
            clEnqueueSVMUnmap(CL_COMMAND_SVM_UNMAP): svm::enqueue_unmap,
            clEnqueueSVMMigrateMem(CL_COMMAND_SVM_MIGRATE_MEM): svm::enqueue_migrate,
            clEnqueueNDRangeKernel(CL_COMMAND_NDRANGE_KERNEL): launch::enqueue_nd_range,
            clEnqueueTask(CL_COMMAND_TASK): launch::enqueue_task,
            clEnqueueNativeKernel(CL_COMMAND_NATIVE_KERNEL): absent::enqueue_native_kernel,
        }
        create {
            clCreateContext: context::create,
            clCreateContextFromType: context::create_from_type,
            clCreateCommandQueue: queue::create,
            clCreateCommandQueueWithProperties: queue::create_with_properties,
            clCreateBuffer: buffer::create,
            clCreateBufferWithProperties: buffer::create_with_properties,
            clCreateSubBuffer: buffer::create_sub_buffer,
            clCreateImage: image::create,
            clCreateImageWithProperties: image::create_with_properties,
            clCreateImage2D: image::create_2d,
            clCreateImage3D: image::create_3d,
            clEnqueueMapBuffer: map::enqueue_map_buffer,
            clEnqueueMapImage: map::enqueue_map_image,
            clCreateSampler: sampler::create,
            clCreateSamplerWithProperties: sampler::create_with_properties,
            clCreateProgramWithSource: program::create_with_source,
            clCreateProgramWithIL: program::create_with_il,
            clCreateProgramWithBinary: program::create_with_binary,
            clLinkProgram: build::link,
            clCreateKernel: kernel::create,
            clCloneKernel: kernel::clone,
            clCreateUserEvent: event::create_user,
            clCreatePipe: absent::create_pipe,
            clCreateProgramWithBuiltInKernels: ti::create_program_with_built_in_kernels,
        }
        absent {
            clCreateSubDevicesEXT clRetainDeviceEXT clReleaseDeviceEXT

            clCreateFromGLBuffer clCreateFromGLTexture clCreateFromGLTexture2D clCreateFromGLTexture3D
            clCreateFromGLRenderbuffer clGetGLObjectInfo clGetGLTextureInfo clGetGLContextInfoKHR
            clEnqueueAcquireGLObjects clEnqueueReleaseGLObjects clCreateEventFromGLsyncKHR

            clCreateFromEGLImageKHR clEnqueueAcquireEGLObjectsKHR clEnqueueReleaseEGLObjectsKHR
            clCreateEventFromEGLSyncKHR

            clGetDeviceIDsFromD3D10KHR clCreateFromD3D10BufferKHR clCreateFromD3D10Texture2DKHR
            clCreateFromD3D10Texture3DKHR clEnqueueAcquireD3D10ObjectsKHR clEnqueueReleaseD3D10ObjectsKHR

            clGetDeviceIDsFromD3D11KHR clCreateFromD3D11BufferKHR clCreateFromD3D11Texture2DKHR
            clCreateFromD3D11Texture3DKHR clEnqueueAcquireD3D11ObjectsKHR clEnqueueReleaseD3D11ObjectsKHR

            clGetDeviceIDsFromDX9MediaAdapterKHR clCreateFromDX9MediaSurfaceKHR
            clEnqueueAcquireDX9MediaSurfacesKHR clEnqueueReleaseDX9MediaSurfacesKHR
        }
    }
}
