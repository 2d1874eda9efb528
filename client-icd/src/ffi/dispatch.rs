//! The dispatch table: which function answers each OpenCL call. A loader jumps through any slot unchecked, so each is
//! filled.

use std::sync::LazyLock;

use opencl_sys::cl_icd::cl_icd_dispatch;

use super::entry::{Absent, Call, Create, Name};
use crate::api::{
    absent, argument, buffer, build, context, device, event, image, image_transfer, kernel, launch, map, memory,
    partition, platform, program, queue, reference, sampler, sub_group, svm, ti, transfer,
};
use crate::object::handle;
use crate::object::{Context, Event, Kernel, Memory, Program, Queue, Sampler};

macro_rules! table {
    (
        call { $($call:ident: $caller:expr,)+ }
        create { $($create:ident: $creator:expr,)+ }
        absent { $($absent:ident)+ }
    ) => {
        cl_icd_dispatch {
            $($call: table!(@slot $call Call::call $caller),)+
            $($create: table!(@slot $create Create::create $creator),)+
            $($absent: table!(@slot $absent Absent::absent),)+
        }
    };
    (@slot $name:ident $kind:ident :: $fill:ident $($function:expr)?) => {{
        struct Slot;
        impl Name for Slot {
            const NAME: &'static str = stringify!($name);
        }
        $kind::$fill::<Slot>($($function)?)
    }};
}

/// The table. Every entry into the library has passed through here, since no handle exists before it.
pub fn table() -> &'static cl_icd_dispatch {
    static TABLE: LazyLock<cl_icd_dispatch> = LazyLock::new(fill);
    handle::set_dispatch(std::ptr::from_ref(&*TABLE).expose_provenance());
    &TABLE
}

/// The address of an extension's function, or zero.
pub fn extension_function(name: &[u8]) -> usize {
    let table = table();
    let address = match name {
        b"clIcdGetPlatformIDsKHR" => table.clGetPlatformIDs.map(|function| function as usize),
        // ocl-icd looks this one up as if it were an extension.
        b"clGetPlatformInfo" => table.clGetPlatformInfo.map(|function| function as usize),
        b"clCreateProgramWithILKHR" => table.clCreateProgramWithIL.map(|function| function as usize),
        b"clGetKernelSubGroupInfoKHR" => table.clGetKernelSubGroupInfoKHR.map(|function| function as usize),
        b"clCreateCommandQueueWithPropertiesKHR" => {
            table.clCreateCommandQueueWithProperties.map(|function| function as usize)
        }
        b"__ti_set_kernel_timeout_ms" => {
            let function: Option<unsafe extern "C" fn(opencl_sys::cl_kernel, u32) -> i32> =
                table!(@slot __ti_set_kernel_timeout_ms Call::call ti::set_kernel_timeout);
            function.map(|function| function as usize)
        }
        _ => None,
    };
    address.unwrap_or(0)
}

fn fill() -> cl_icd_dispatch {
    table! {
        call {
            clGetPlatformIDs: platform::get_ids,
            clGetPlatformInfo: platform::get_info,
            clGetExtensionFunctionAddress: platform::get_extension_function,
            clGetExtensionFunctionAddressForPlatform: platform::get_extension_function_for,
            clUnloadCompiler: platform::unload_compiler,
            clUnloadPlatformCompiler: platform::unload_compiler_of,

            clGetDeviceIDs: device::get_ids,
            clGetDeviceInfo: device::get_info,
            clGetDeviceAndHostTimer: device::get_device_and_host_timer,
            clGetHostTimer: device::get_host_timer,
            clCreateSubDevices: partition::create_sub_devices,
            clRetainDevice: reference::retain_device,
            clReleaseDevice: reference::release_device,

            clRetainContext: reference::retain::<Context>,
            clReleaseContext: reference::release::<Context>,
            clGetContextInfo: context::get_info,
            clSetContextDestructorCallback: context::set_destructor_callback,

            clRetainCommandQueue: reference::retain::<Queue>,
            clReleaseCommandQueue: reference::release_queue,
            clGetCommandQueueInfo: queue::get_info,
            clFlush: queue::flush,
            clFinish: queue::finish,
            clEnqueueMarker: queue::enqueue_marker,
            clEnqueueMarkerWithWaitList: queue::enqueue_marker_with_wait_list,
            clEnqueueBarrier: queue::enqueue_barrier,
            clEnqueueBarrierWithWaitList: queue::enqueue_barrier_with_wait_list,
            clEnqueueWaitForEvents: queue::enqueue_wait_for_events,

            clRetainMemObject: reference::retain::<Memory>,
            clReleaseMemObject: reference::release::<Memory>,
            clGetMemObjectInfo: memory::get_info,
            clSetMemObjectDestructorCallback: memory::set_destructor_callback,
            clEnqueueMigrateMemObjects: memory::enqueue_migrate,
            clEnqueueUnmapMemObject: map::enqueue_unmap,

            clEnqueueReadBuffer: transfer::enqueue_read,
            clEnqueueWriteBuffer: transfer::enqueue_write,
            clEnqueueCopyBuffer: transfer::enqueue_copy,
            clEnqueueFillBuffer: transfer::enqueue_fill,
            clEnqueueReadBufferRect: transfer::enqueue_read_rect,
            clEnqueueWriteBufferRect: transfer::enqueue_write_rect,
            clEnqueueCopyBufferRect: transfer::enqueue_copy_rect,

            clGetSupportedImageFormats: image::get_supported_formats,
            clGetImageInfo: image::get_info,
            clEnqueueReadImage: image_transfer::enqueue_read,
            clEnqueueWriteImage: image_transfer::enqueue_write,
            clEnqueueCopyImage: image_transfer::enqueue_copy,
            clEnqueueFillImage: image_transfer::enqueue_fill,
            clEnqueueCopyImageToBuffer: image_transfer::enqueue_copy_to_buffer,
            clEnqueueCopyBufferToImage: image_transfer::enqueue_copy_from_buffer,

            clSVMAlloc: svm::alloc,
            clSVMFree: svm::free,
            clEnqueueSVMFree: svm::enqueue_free,
            clEnqueueSVMMemcpy: svm::enqueue_memcpy,
            clEnqueueSVMMemFill: svm::enqueue_fill,
            clEnqueueSVMMap: svm::enqueue_map,
            clEnqueueSVMUnmap: svm::enqueue_unmap,
            clEnqueueSVMMigrateMem: svm::enqueue_migrate,

            clRetainSampler: reference::retain::<Sampler>,
            clReleaseSampler: reference::release::<Sampler>,
            clGetSamplerInfo: sampler::get_info,

            clRetainProgram: reference::retain::<Program>,
            clReleaseProgram: reference::release::<Program>,
            clGetProgramInfo: program::get_info,
            clGetProgramBuildInfo: program::get_build_info,
            clSetProgramSpecializationConstant: program::set_specialization_constant,
            clBuildProgram: build::build,
            clCompileProgram: build::compile,

            clCreateKernelsInProgram: kernel::create_all,
            clRetainKernel: reference::retain::<Kernel>,
            clReleaseKernel: reference::release::<Kernel>,
            clGetKernelInfo: kernel::get_info,
            clGetKernelWorkGroupInfo: kernel::get_work_group_info,
            clGetKernelSubGroupInfo: sub_group::get_info,
            clGetKernelSubGroupInfoKHR: sub_group::get_info,
            clGetKernelArgInfo: argument::get_info,
            clSetKernelArg: argument::set,
            clSetKernelArgSVMPointer: argument::set_svm_pointer,
            clSetKernelExecInfo: argument::set_exec_info,
            clEnqueueNDRangeKernel: launch::enqueue_nd_range,
            clEnqueueTask: launch::enqueue_task,

            clRetainEvent: reference::retain::<Event>,
            clReleaseEvent: reference::release::<Event>,
            clWaitForEvents: event::wait,
            clGetEventInfo: event::get_info,
            clGetEventProfilingInfo: event::get_profiling_info,
            clSetEventCallback: event::set_callback,
            clSetUserEventStatus: event::set_user_status,

            clGetPipeInfo: absent::get_pipe_info,
            clSetCommandQueueProperty: absent::set_queue_property,
            clSetDefaultDeviceCommandQueue: absent::set_default_device_queue,
            clSetProgramReleaseCallback: absent::set_program_release_callback,
            clEnqueueNativeKernel: absent::enqueue_native_kernel,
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
            clCreateSubDevicesEXT clRetainDeviceEXT clReleaseDeviceEXT clGetKernelSuggestedLocalWorkSize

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
