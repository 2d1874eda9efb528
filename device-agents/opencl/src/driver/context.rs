//! The driver's library, devices and contexts, and how its errors become failures.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use ferricl_core::Failure;
use opencl_sys as cl;

pub(super) type Result<T = ()> = std::result::Result<T, Failure>;

pub(super) fn check(status: cl::cl_int, function: &str) -> Result {
    match status {
        cl::CL_SUCCESS => Ok(()),
        ..0 => Err(Failure::new(status, format!("the driver's {function} failed with error {status}"))),
        _ => Err(Failure::new(cl::CL_OUT_OF_RESOURCES, format!("the driver's {function} returned {status}"))),
    }
}

/// Makes an object with a function that returns its status through a pointer.
pub(super) fn create(function: &str, make: impl FnOnce(*mut cl::cl_int) -> *mut c_void) -> Result<*mut c_void> {
    let mut status = cl::CL_SUCCESS;
    let handle = make(&mut status);
    check(if handle.is_null() && status == cl::CL_SUCCESS { cl::CL_OUT_OF_RESOURCES } else { status }, function)?;
    Ok(handle)
}

/// What a `clGet*Info` function gave.
#[derive(Default)]
pub struct Answer(pub Vec<u8>);

impl Answer {
    /// `get` is given the function's last three arguments.
    pub(super) fn of(get: impl Fn(usize, *mut c_void, *mut usize) -> Result) -> Result<Self> {
        let mut size = 0;
        get(0, ptr::null_mut(), &mut size)?;
        let mut bytes = vec![0; size];
        if size > 0 {
            get(size, bytes.as_mut_ptr().cast(), ptr::null_mut())?;
        }
        Ok(Self(bytes))
    }

    /// A number of 32 or 64 bits.
    pub fn number(&self) -> u64 {
        match self.0[..].try_into() {
            Ok(long) => u64::from_ne_bytes(long),
            Err(_) => self.word().into(),
        }
    }

    pub fn word(&self) -> u32 {
        self.0.first_chunk().map_or(0, |word| u32::from_ne_bytes(*word))
    }

    pub fn sizes(&self) -> Vec<u64> {
        self.0.as_chunks().0.iter().map(|size| usize::from_ne_bytes(*size) as u64).collect()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.0.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
    }
}

/// A driver's platforms. Its library is never unloaded.
pub struct Platforms(Vec<cl::cl_platform_id>);

impl Platforms {
    pub fn load(library: &Path) -> std::result::Result<Self, Box<dyn std::error::Error>> {
        type Find = unsafe extern "C" fn(*const std::ffi::c_char) -> *mut c_void;
        type List = unsafe extern "C" fn(cl::cl_uint, *mut cl::cl_platform_id, *mut cl::cl_uint) -> cl::cl_int;
        let (path, mut count) = (CString::new(library.as_os_str().as_bytes())?, 0);
        // SAFETY: the operator has installed this library as a driver, so these symbols have the types of `cl_khr_icd`.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
            if library.is_null() {
                return Err(
                    format!("cannot load the driver: {}", CStr::from_ptr(libc::dlerror()).to_string_lossy()).into()
                );
            }
            let find = std::mem::transmute::<*mut c_void, Option<Find>>(libc::dlsym(
                library,
                c"clGetExtensionFunctionAddress".as_ptr(),
            ));
            let list = find.and_then(|find| {
                std::mem::transmute::<*mut c_void, Option<List>>(find(c"clIcdGetPlatformIDsKHR".as_ptr()))
            });
            let list = list.ok_or("the library is not an OpenCL driver: it lacks clIcdGetPlatformIDsKHR")?;
            check(list(0, ptr::null_mut(), &mut count), "clIcdGetPlatformIDsKHR")?;
            let mut platforms = vec![ptr::null_mut(); count as usize];
            check(list(count, platforms.as_mut_ptr(), ptr::null_mut()), "clIcdGetPlatformIDsKHR")?;
            Ok(Self(platforms))
        }
    }

    pub fn devices(&self) -> Vec<Device> {
        let of = |&platform: &cl::cl_platform_id| {
            let (mut handles, mut count) = ([ptr::null_mut(); 255], 0);
            // SAFETY: the platform is the driver's, and the array has the length given.
            let listed = unsafe {
                call!(platform, clGetDeviceIDs(cl::CL_DEVICE_TYPE_ALL, 255, handles.as_mut_ptr(), &mut count))
            };
            let found = listed.map_or(0, |()| count as usize);
            handles.into_iter().take(found).map(move |handle| Device { handle, platform })
        };
        self.0.iter().flat_map(of).collect()
    }
}

#[derive(Clone, Copy)]
pub struct Device {
    pub(super) handle: cl::cl_device_id,
    platform: cl::cl_platform_id,
}

impl Device {
    pub fn info(self, name: cl::cl_device_info) -> Result<Answer> {
        // SAFETY: a root device is always live.
        unsafe { query!(self.handle, clGetDeviceInfo(name)) }
    }

    pub fn platform_info(self, name: cl::cl_platform_info) -> Result<Answer> {
        // SAFETY: a platform is always live.
        unsafe { query!(self.platform, clGetPlatformInfo(name)) }
    }
}

/// A context of one device. It lasts as long as the process.
#[derive(Clone, Copy)]
pub struct Context {
    pub(super) handle: cl::cl_context,
    pub device: Device,
}

impl Context {
    pub fn new(device: Device) -> Result<Self> {
        let properties = [cl::CL_CONTEXT_PLATFORM, device.platform.expose_provenance().cast_signed(), 0];
        // SAFETY: the properties end with a zero, and there is one device.
        let handle = create("clCreateContext", |status| unsafe {
            dispatch!(
                device.handle,
                clCreateContext(properties.as_ptr(), 1, &device.handle, None, ptr::null_mut(), status)
            )
        })?;
        Ok(Self { handle, device })
    }
}
