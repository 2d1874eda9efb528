//! Samplers.

use std::sync::Arc;

use ferricl_proto::v1;
use opencl_sys as cl;

use super::properties;
use crate::error::Result;
use crate::ffi::info::Info;
use crate::ffi::pointer::In;
use crate::object::handle::Handle;
use crate::object::{Context, Device, Sampler};

pub fn create(context: Handle<Context>, normalized: u32, addressing: u32, filter: u32) -> Result<Arc<Sampler>> {
    make(context.get()?, [normalized, addressing, filter], Vec::new())
}

pub fn create_with_properties(context: Handle<Context>, list: In<u64>) -> Result<Arc<Sampler>> {
    let (context, list) = (context.get()?, list.properties());
    let mut settings = [cl::CL_TRUE, cl::CL_ADDRESS_CLAMP, cl::CL_FILTER_NEAREST];
    for &[name, value] in properties::pairs(&list, cl::CL_INVALID_VALUE)? {
        let index = match u32::try_from(name) {
            Ok(cl::CL_SAMPLER_NORMALIZED_COORDS) => 0,
            Ok(cl::CL_SAMPLER_ADDRESSING_MODE) => 1,
            Ok(cl::CL_SAMPLER_FILTER_MODE) => 2,
            _ => bail!(CL_INVALID_VALUE, "{name:#x} is not a sampler property"),
        };
        settings[index] = u32::try_from(value).unwrap_or(u32::MAX);
    }
    make(context, settings, list)
}

fn make(
    context: Arc<Context>,
    [normalized, addressing_mode, filter_mode]: [u32; 3],
    list: Vec<u64>,
) -> Result<Arc<Sampler>> {
    ensure!(context.any_device(Device::has_images), CL_INVALID_OPERATION, "no device of the context has images");
    ensure!(normalized <= cl::CL_TRUE, CL_INVALID_VALUE, "normalized_coords is {normalized}, not a cl_bool");
    ensure!(
        (cl::CL_ADDRESS_NONE..=cl::CL_ADDRESS_MIRRORED_REPEAT).contains(&addressing_mode),
        CL_INVALID_VALUE,
        "{addressing_mode:#x} is not an addressing mode"
    );
    ensure!(
        matches!(filter_mode, cl::CL_FILTER_NEAREST | cl::CL_FILTER_LINEAR),
        CL_INVALID_VALUE,
        "{filter_mode:#x} is not a filter mode"
    );
    let settings = v1::Sampler { normalized_coords: normalized == cl::CL_TRUE, addressing_mode, filter_mode };
    Ok(Sampler::new(context, settings, list))
}

pub fn get_info(handle: Handle<Sampler>, name: u32) -> Result<Info> {
    let sampler = handle.get()?;
    Ok(match name {
        cl::CL_SAMPLER_REFERENCE_COUNT => Info::of(handle.references()),
        cl::CL_SAMPLER_CONTEXT => Info::of(Handle::of(&sampler.context)),
        cl::CL_SAMPLER_NORMALIZED_COORDS => Info::of(sampler.settings.normalized_coords),
        cl::CL_SAMPLER_ADDRESSING_MODE => Info::of(sampler.settings.addressing_mode),
        cl::CL_SAMPLER_FILTER_MODE => Info::of(sampler.settings.filter_mode),
        cl::CL_SAMPLER_PROPERTIES => Info::list(&sampler.properties),
        _ => return Err(Info::unknown(name)),
    })
}
