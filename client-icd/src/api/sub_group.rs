//! What sub-groups a kernel would have.

use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::{KernelInfo, QuerySubGroups};
use opencl_sys as cl;

use super::kernel::function_on;
use super::{count, host_size, query};
use crate::error::Result;
use crate::ffi::info::Info;
use crate::ffi::pointer::{In, Out};
use crate::object::handle::Handle;
use crate::object::{Device, Kernel};

pub fn get_info(
    kernel: Handle<Kernel>,
    device: Handle<Device>,
    name: u32,
    input_size: usize,
    input: In<usize>,
    size: usize,
    value: Out<u8>,
    size_ret: Out<usize>,
) -> Result {
    let kernel = kernel.get()?;
    let (device, binary, index) = function_on(&kernel, device)?;
    let (built, context) = (&binary.kernels()[index], &kernel.program.context);
    ensure!(built.sub_group_size > 0, CL_INVALID_OPERATION, "the device has no sub-groups");
    let sizes = |most: usize| {
        let given = input_size / size_of::<usize>();
        ensure!(
            !input.is_null() && input_size.is_multiple_of(size_of::<usize>()) && (1..=most).contains(&given),
            CL_INVALID_VALUE,
            "input_value must hold from 1 to {most} sizes"
        );
        Ok(Vec::from_iter(input.items().take(given)))
    };
    let (input, outputs) = match name {
        cl::CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE | cl::CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE => (sizes(3)?, 1),
        cl::CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT if value.is_null() => (sizes(1)?, 3),
        cl::CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT => (sizes(1)?, (size / size_of::<usize>()).clamp(1, 3)),
        cl::CL_KERNEL_MAX_NUM_SUB_GROUPS | cl::CL_KERNEL_COMPILE_NUM_SUB_GROUPS => (Vec::new(), 1),
        cl::CL_KERNEL_COMPILE_SUB_GROUP_SIZE_INTEL
            if device.property(cl::CL_DEVICE_SUB_GROUP_SIZES_INTEL).is_some() =>
        {
            return Info::of(built.required_sub_group_size as usize).give(size, value, size_ret);
        }
        _ => return Err(Info::unknown(name)),
    };
    let answer = match context.session_of(&device).filter(|_| device.description().answers_sub_group_queries) {
        Some(session) => {
            let (kernel, input) = (binary.kernel_on(index, session), input.iter().map(|&size| size as u64).collect());
            let query = Operation::QuerySubGroups(QuerySubGroups { kernel, name, input, outputs: count(outputs) });
            query::ask(context, session, query, outputs)?
        }
        None => work_out(built, name, &input, outputs),
    };
    Info::list(&answer).give(size, value, size_ret)
}

/// For a device that cuts a group's items, in the order of their linear ids, into sub-groups of one size.
fn work_out(kernel: &KernelInfo, name: u32, input: &[usize], outputs: usize) -> Vec<usize> {
    let (width, most) = (host_size(kernel.sub_group_size), host_size(kernel.max_work_group_size));
    let product = |sizes: &[usize]| sizes.iter().copied().fold(1, usize::saturating_mul);
    let required = Vec::from_iter(kernel.required_local_size.iter().copied().map(host_size));
    match name {
        cl::CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE if kernel.required_sub_group_size > 0 => vec![width],
        cl::CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE => vec![product(input).min(width)],
        cl::CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE => vec![product(input).div_ceil(width)],
        cl::CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT => {
            let items = product(input).saturating_mul(width);
            let local = if required.is_empty() { vec![items, 1, 1] } else { required };
            let shown = local.get(..outputs).filter(|shown| (1..=most).contains(&items) && product(shown) == items);
            shown.filter(|_| product(&local) == items).map_or(vec![0; outputs], <[usize]>::to_vec)
        }
        cl::CL_KERNEL_MAX_NUM_SUB_GROUPS if required.is_empty() => vec![(most / width).max(1)],
        cl::CL_KERNEL_MAX_NUM_SUB_GROUPS => vec![product(&required).div_ceil(width)],
        _ => vec![0],
    }
}
