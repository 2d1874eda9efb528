//! Learns what a parameter that is passed by value really is.
//!
//! The driver gives only its type's name, and a `typedef` can give any name to a sampler, whose bytes the driver would
//! take for a handle. It does not give a structure's size at all.

use std::collections::BTreeMap;
use std::ffi::CString;

use ferricl_core::{Failure, require, saturate};
use ferricl_proto::v1::{Device, ParameterKind};
use opencl_sys as cl;

use super::builder::Builder;
use super::format::SourceBundle;
use super::options;
use crate::describe;
use crate::driver::{Kernel, KernelArgument, Program};

const HANDLE_BYTES: usize = size_of::<cl::cl_sampler>();

/// A driver may allow any size of arguments, and each size up to this is tried.
const MOST_BYTES: usize = 32 << 10;

/// A type's kind, and its size if it is a value.
type Meaning = (ParameterKind, u32);

/// The size of a parameter, if it can be known for a plain value without another build.
pub fn plain_size(
    builder: &Builder,
    bundle: &SourceBundle,
    kernel: &Kernel,
    index: u32,
    type_name: &str,
) -> Option<u32> {
    if let Some(size) = built_in_size(&builder.device, type_name) {
        return takes_value(kernel, index, size).then(|| size.try_into().ok())?;
    }
    let is_safe = |&size: &u32| {
        size as usize != HANDLE_BYTES || bundle.units.iter().all(|unit| checks_handles(builder, &unit.options))
    };
    only_size(&builder.device, kernel, index).filter(is_safe)
}

/// The specification has a driver refuse a size that is not the parameter's.
pub fn only_size(device: &Device, kernel: &Kernel, index: u32) -> Option<u32> {
    let most = saturate(describe::number(device, cl::CL_DEVICE_MAX_PARAMETER_SIZE)).min(MOST_BYTES);
    let mut taken = (1..=most).filter(|&size| takes_value(kernel, index, size));
    taken.next().filter(|_| taken.next().is_none())?.try_into().ok()
}

/// The specification has a driver refuse zeros for a sampler or a queue, and take no value at all only for a pointer.
pub fn takes_value(kernel: &Kernel, index: u32, size: usize) -> bool {
    static ZEROS: [u8; MOST_BYTES] = [0; MOST_BYTES];
    let takes = |argument| kernel.set(index, argument).is_ok();
    (1..=MOST_BYTES).contains(&size)
        && takes(KernelArgument::Value(&ZEROS[..size]))
        && !takes(KernelArgument::Local(size))
}

/// Whether the driver does as the specification says for handles under other names. One small build finds out.
fn checks_handles(builder: &Builder, options: &str) -> bool {
    const SOURCE: &[u8] = b"
        typedef sampler_t first;
        #if __OPENCL_C_VERSION__ == 200 || defined(__opencl_c_device_enqueue)
        typedef queue_t second;
        #else
        typedef sampler_t second;
        #endif
        kernel void k(first a, second b) {}";
    let language = options::language(options).unwrap_or_default();
    *builder.checks_handles.borrow_mut().entry(language.to_owned()).or_insert_with(|| {
        let options = CString::new(format!("{language} {}", options::DESCRIBE_PARAMETERS).trim()).unwrap_or_default();
        let kernel = builder.context.build_source(SOURCE, &options).program.and_then(|program| program.kernel("k"));
        kernel.is_ok_and(|kernel| (0..2).all(|index| !takes_value(&kernel, index, HANDLE_BYTES)))
    })
}

/// The names of `half` and `double` vectors are free for a `typedef` on a device that lacks those types.
fn built_in_size(device: &Device, name: &str) -> Option<usize> {
    let has = |extension| device.extensions.iter().any(|known| known.name == extension);
    let scalar = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let bytes = match scalar {
        "char" | "uchar" => 1,
        "short" | "ushort" => 2,
        "half" if has("cl_khr_fp16") => 2,
        "int" | "uint" | "float" => 4,
        "long" | "ulong" => 8,
        "double" if has("cl_khr_fp64") => 8,
        _ => return None,
    };
    let components = [("", 1), ("2", 2), ("3", 4), ("4", 4), ("8", 8), ("16", 16)];
    components.iter().find(|(suffix, _)| *suffix == &name[scalar.len()..]).map(|(_, components)| bytes * components)
}

/// For a driver that takes any size for a value. Builds the program again, with kernels added whose required work-group sizes spell out the answers.
pub fn ask_compiler(
    builder: &Builder,
    bundle: &SourceBundle,
    names: &[String],
) -> Result<BTreeMap<String, Meaning>, Failure> {
    let mut answers = BTreeMap::new();
    // A unit that lacks a type fails to compile when asked about it. So with several units, each type is asked alone.
    let at_once = if bundle.units.len() == 1 { names.len().max(1) } else { 1 };
    let sources = (0..bundle.units.len()).filter(|&unit| bundle.units[unit].module.is_none());
    for (unit, names) in sources.flat_map(|unit| names.chunks(at_once).map(move |names| (unit, names))) {
        let mut asking = bundle.clone();
        let questions: String = names.iter().enumerate().map(|(number, name)| question(number, name)).collect();
        asking.units[unit].texts[0] = [&bundle.units[unit].texts[0], questions.as_bytes()].concat().into();
        asking.units[unit].options += " -w";
        let Ok(program) = builder.make(&asking, &mut String::new()) else { continue };
        for (number, name) in names.iter().enumerate() {
            let meaning = answer(builder, &program, number)?;
            require!(
                *answers.entry(name.clone()).or_insert(meaning) == meaning,
                cl::CL_LINK_PROGRAM_FAILURE,
                "a kernel's parameter has the type `{name}`, which the linked sources define differently"
            );
        }
    }
    match names.iter().find(|name| !answers.contains_key(*name)) {
        None => Ok(answers),
        Some(name) => {
            let reason = format!(
                "cannot learn the size of a kernel's parameter of type `{name}`: give the type a name at file scope"
            );
            Err(Failure::new(cl::CL_BUILD_PROGRAM_FAILURE, reason))
        }
    }
}

/// No group has over 256 items, which some compilers would refuse.
fn question(number: usize, name: &str) -> String {
    let is = |other| format!("__builtin_types_compatible_p({name}, {other})");
    let kernel = |part, sizes: String| {
        format!(
            "__kernel __attribute__((reqd_work_group_size({sizes}, 1))) void ferricl_{part}_{number}(int ferricl_unused) {{}}\n"
        )
    };
    let with_queues = kernel("kind", format!("1 + {}, 1 + {}", is("sampler_t"), is("queue_t")));
    let without = kernel("kind", format!("1 + {}, 1", is("sampler_t")));
    let low = kernel("low", format!("1 + sizeof({name}) % 16, 1 + sizeof({name}) / 16 % 16"));
    let high = kernel("high", format!("1 + sizeof({name}) / 256, 1"));
    // The source's macros must not change the question.
    let words =
        [&with_queues, &without, &low, &high].map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    let words = words.into_iter().flatten().filter(|word| word.starts_with(|c: char| !c.is_ascii_digit()));
    let undefine: String = words.map(|word| format!("#undef {word}\n")).collect();
    format!(
        "\n\n{undefine}#if __OPENCL_C_VERSION__ == 200 || defined(__opencl_c_device_enqueue)\n{with_queues}#else\n{without}#endif\n{low}{high}"
    )
}

fn answer(builder: &Builder, program: &Program, number: usize) -> Result<Meaning, Failure> {
    let digits = |part| {
        let kernel = program.kernel(&format!("ferricl_{part}_{number}"))?;
        match kernel.group_info(builder.context.device, cl::CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?.sizes()[..] {
            [x, y, _] if x > 0 && y > 0 => Ok((x - 1, y - 1)),
            _ => {
                Err(Failure::new(cl::CL_BUILD_PROGRAM_FAILURE, "the driver does not report required work-group sizes"))
            }
        }
    };
    let ((ones, sixteens), (high, _)) = (digits("low")?, digits("high")?);
    Ok(match (digits("kind")?, u32::try_from(ones + 16 * sixteens + 256 * high)) {
        ((0, 0), Ok(size)) => (ParameterKind::Value, size),
        ((1, 0), _) => (ParameterKind::Sampler, 0),
        _ => (ParameterKind::Unspecified, 0),
    })
}
