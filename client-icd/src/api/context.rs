//! Contexts.

use std::ffi::{CString, c_char};
use std::sync::Arc;

use opencl_sys as cl;

use super::{count, device, properties};
use crate::error::Result;
use crate::ffi::info::Info;
use crate::ffi::pointer::{In, Opaque};
use crate::object::handle::Handle;
use crate::object::{Context, Device, Notify, Platform};

type ErrorCallback = Option<extern "C" fn(*const c_char, Opaque, usize, Opaque)>;

pub fn create(
    properties: In<isize>,
    device_count: u32,
    devices: In<Handle<Device>>,
    notify: ErrorCallback,
    user_data: Opaque,
) -> Result<Arc<Context>> {
    let properties = check_properties(properties)?;
    let listed = devices.list(device_count, "devices")?;
    let notify = check_notify(notify, user_data)?;
    let mut devices: Vec<Arc<Device>> = Vec::new();
    for device in listed {
        let device = device.get()?;
        if !devices.iter().any(|known| Arc::ptr_eq(known, &device)) {
            devices.push(device);
        }
    }
    Context::new(devices, properties, notify)
}

pub fn create_from_type(
    properties: In<isize>,
    device_type: cl::cl_device_type,
    notify: ErrorCallback,
    user_data: Opaque,
) -> Result<Arc<Context>> {
    let properties = check_properties(properties)?;
    let notify = check_notify(notify, user_data)?;
    Context::new(device::of_type(&*Platform::resolve(Handle::NULL)?, device_type)?, properties, notify)
}

fn check_properties(list: In<isize>) -> Result<Vec<isize>> {
    let list = list.properties();
    for &[name, value] in properties::pairs(&list, cl::CL_INVALID_PROPERTY)? {
        match name {
            cl::CL_CONTEXT_PLATFORM => drop(Handle::<Platform>::at(value.cast_unsigned()).get()?),
            cl::CL_CONTEXT_INTEROP_USER_SYNC => {
                ensure!(matches!(value, 0 | 1), CL_INVALID_PROPERTY, "CL_CONTEXT_INTEROP_USER_SYNC is not a cl_bool");
            }
            _ => bail!(CL_INVALID_PROPERTY, "{name:#x} is not a context property that ferricl supports"),
        }
    }
    Ok(list)
}

fn check_notify(notify: ErrorCallback, user_data: Opaque) -> Result<Option<Notify>> {
    ensure!(notify.is_some() || user_data.0 == 0, CL_INVALID_VALUE, "pfn_notify is NULL and user_data is not");
    Ok(notify.map(|notify| -> Notify {
        Box::new(move |message| {
            let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
            notify(message.as_ptr(), Opaque(0), 0, user_data);
        })
    }))
}

pub fn get_info(handle: Handle<Context>, name: u32) -> Result<Info> {
    let context = handle.get()?;
    Ok(match name {
        cl::CL_CONTEXT_REFERENCE_COUNT => Info::of(handle.references()),
        cl::CL_CONTEXT_NUM_DEVICES => Info::of(count(context.devices.len())),
        cl::CL_CONTEXT_DEVICES => Info::list(&device::handles(&context.devices)),
        cl::CL_CONTEXT_PROPERTIES => Info::list(&context.properties),
        _ => return Err(Info::unknown(name)),
    })
}

pub fn set_destructor_callback(
    handle: Handle<Context>,
    notify: Option<extern "C" fn(Handle<Context>, Opaque)>,
    user_data: Opaque,
) -> Result {
    let context = handle.get()?;
    let notify = notify.ok_or_else(|| error!(CL_INVALID_VALUE, "pfn_notify is NULL"))?;
    context.destructors.push(move || notify(handle, user_data));
    Ok(())
}
