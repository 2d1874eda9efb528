//! The platform.

use ferricl_proto::v1::{Device, NameVersion};
use opencl_sys as cl;

use super::device::{extension_names, extensions};
use super::version::minor_of_platform;
use crate::error::Result;
use crate::ffi::info::Info;
use crate::ffi::pointer::Out;
use crate::object::Platform;
use crate::object::handle::Handle;

pub fn get_ids(entries: u32, platforms: Out<Handle<Platform>>, count: Out<u32>) -> Result {
    ensure!(entries > 0 || platforms.is_null(), CL_INVALID_VALUE, "num_entries is 0 and platforms is not NULL");
    ensure!(!platforms.is_null() || !count.is_null(), CL_INVALID_VALUE, "platforms and num_platforms are both NULL");
    let platform = Platform::get();
    count.set(platform.is_some().into());
    platforms.set(Handle::of(platform.ok_or_else(|| error!(CL_PLATFORM_NOT_FOUND_KHR, "there is no device"))?));
    Ok(())
}

pub fn get_info(platform: Handle<Platform>, name: u32) -> Result<Info> {
    let platform = Platform::resolve(platform)?;
    Ok(match name {
        cl::CL_PLATFORM_PROFILE => Info::text("FULL_PROFILE"),
        cl::CL_PLATFORM_VERSION => {
            // A program that finds its vendor may look here for the driver's release, which follows `OpenCL x.y`.
            let release = common(&platform, |it| &it.platform_version).and_then(|it| it.splitn(3, ' ').nth(2));
            let release = release.map(|it| format!("{}, through ", it.trim())).unwrap_or_default();
            Info::text(format!("OpenCL 3.{} {release}ferricl {}", minor_of_platform(), env!("CARGO_PKG_VERSION")))
        }
        cl::CL_PLATFORM_NUMERIC_VERSION => Info::of(cl::make_version(3, minor_of_platform(), 0)),
        cl::CL_PLATFORM_NAME => Info::text("ferricl"),
        // Programs choose their options and workarounds by it.
        cl::CL_PLATFORM_VENDOR => Info::text(common(&platform, |it| &it.platform_vendor).unwrap_or("ferricl")),
        cl::CL_PLATFORM_ICD_SUFFIX_KHR => Info::text("FERRICL"),
        cl::CL_PLATFORM_EXTENSIONS => Info::text(extension_names(&common_extensions(&platform))),
        cl::CL_PLATFORM_EXTENSIONS_WITH_VERSION => Info::list(&common_extensions(&platform)),
        cl::CL_PLATFORM_HOST_TIMER_RESOLUTION => Info::of(1_u64),
        _ => return Err(Info::unknown(name)),
    })
}

/// A text that all the devices have, and that is not empty.
fn common(platform: &Platform, text: impl Fn(&Device) -> &String) -> Option<&str> {
    let mut texts = platform.devices.iter().map(|device| text(device.description()).as_str());
    texts.next().filter(|first| !first.is_empty() && texts.all(|other| other == *first))
}

/// The extensions that every device has.
fn common_extensions(platform: &Platform) -> Vec<NameVersion> {
    let mut lists = platform.devices.iter().map(|device| extensions(device));
    let mut common = lists.next().unwrap_or_default();
    lists.for_each(|list| common.retain(|extension| list.contains(extension)));
    common
}

/// The compiler is the daemon's, so there is nothing here to unload.
pub fn unload_compiler() -> Result {
    Ok(())
}

pub fn unload_compiler_of(platform: Handle<Platform>) -> Result {
    platform.get().map(drop)
}
