//! Turns OpenCL C into LLVM IR.
//!
//! The IR is for nvptx64, or nvptx for the DSP, which serves only as a neutral ABI: it keeps address spaces, and passes
//! vectors and structures as they are. It is not optimised, and calls built-ins by mangled name.

mod clang;
mod files;

use std::collections::BTreeSet;
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use bytes::Bytes;
use ferricl_abi::{dsp, language};
use ferricl_llvm::Module;
use ferricl_proto::v1::SourceFile;

use crate::options::{Options, PARTIAL_VERSION};
pub use files::as_path;
use files::{Files, normalise};

/// What diagnostics and line tables call the program's source.
const SOURCE_PATH: &str = "program.cl";
const BUILT_IN_DIR: &str = "/<built-in>";
const BASE_HEADER: (&str, &str) = (
    "opencl-c-base.h",
    concat!(
        include_str!(concat!(env!("CLANG_HEADERS"), "/opencl-c-base.h")),
        // Intel's compiler needs no pragma for halves, so programs such as OpenCV leave it out.
        "#ifdef cl_khr_fp16\n#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n#endif\n",
    ),
);
const INTEL_HEADER: (&str, &str) = ("intel_sub_groups.h", include_str!("intel_sub_groups.h"));

const COMMON_ARGUMENTS: &[&str] = &[
    "-O2",
    "-disable-llvm-passes",
    "-disable-llvm-verifier",
    "-discard-value-names",
    "-nostdsysteminc",
    "-nobuiltininc",
    "-disable-pragma-debug-crash",
    "-Wno-unknown-warning-option",
    "-ferror-limit",
    "50",
    "-isystem",
    BUILT_IN_DIR,
];

const OPENCL_ARGUMENTS: &[&str] = &[
    "-xcl",
    "-cl-kernel-arg-info",
    "-fdeclare-opencl-builtins",
    // It would say that `inline` on a kernel is ignored.
    "-Wno-cuda-compat",
    "-dwarf-version=4",
    "-fdebug-compilation-dir=.",
    "-U__NVPTX__",
    "-U__PTX__",
    "-U__CUDA_ARCH__",
    "-include",
    "/<built-in>/opencl-c-base.h",
];

/// How some extensions' functions start. A source that has its own use for such a name, as an FFT has for a table
/// `bit_reverse`, is read without that extension.
const UNRESERVED_NAMES: &[(&str, &str)] = &[
    ("bit_reverse", "cl_khr_extended_bit_ops"),
    ("bitfield_", "cl_khr_extended_bit_ops"),
    ("clock_read_", "cl_khr_kernel_clock"),
    // In OpenCL C 1.2, this extension is what brings the plain sub-group functions.
    ("get_sub_group_", "cl_intel_subgroups"),
    ("sub_group_", "cl_intel_subgroups"),
];

/// The device that a source is for, and how strictly it is read.
#[derive(Clone, Copy)]
pub enum Dialect<'a> {
    Cpu,
    Dsp,
    /// What TI's compiler accepts beyond OpenCL C 1.2: casts between address spaces, `size_t` for a
    /// kernel's parameter, and calls of these C functions with no declaration.
    Ti(&'a BTreeSet<String>),
}

/// Returns the module, unless the source has errors, and the build log. An `#include` finds
/// `headers` first, and otherwise asks `client`.
pub fn compile(
    source: Bytes,
    options: &Options,
    dialect: Dialect,
    headers: &[SourceFile],
    client: &mut dyn FnMut(&Path) -> Option<Bytes>,
) -> (Option<Module>, String) {
    let path = if options.debug { language::debug_source_name(&source) } else { SOURCE_PATH.into() };
    let leniency = leniency(dialect);
    let mut built_in = vec![BASE_HEADER, INTEL_HEADER];
    if !matches!(dialect, Dialect::Cpu) {
        built_in.extend(ferricl_dsp_monitor::HEADERS.iter().copied().chain([("leniency.h", leniency.as_str())]));
    }
    let source = SourceFile { path: path.into(), contents: Some(source) };
    let mut arguments = arguments(options, dialect, !headers.is_empty());
    let (mut module, mut log) = run(arguments.clone(), &source, headers, &built_in, client);
    // Its hundreds of declarations would slow every build, so only a source that misses them gets them.
    if module.is_none() && matches!(dialect, Dialect::Cpu) && log.contains("'intel_sub_group_") {
        arguments.extend(["-include".into(), format!("{BUILT_IN_DIR}/{}", INTEL_HEADER.0).into()]);
        (module, log) = run(arguments.clone(), &source, headers, &built_in, client);
    }
    let clashing = UNRESERVED_NAMES.iter().filter(|(start, _)| module.is_none() && log.contains(&format!("'{start}")));
    let hidden = Vec::from_iter(clashing.map(|(_, extension)| OsString::from(format!("-U{extension}"))));
    if hidden.is_empty() {
        return (module, log);
    }
    match run([arguments, hidden].concat(), &source, headers, &built_in, client) {
        (None, _) => (None, log),
        built => built,
    }
}

/// Runs clang on a source of any language.
pub fn run(
    arguments: Vec<OsString>,
    source: &SourceFile,
    headers: &[SourceFile],
    built_in: &[(&str, &str)],
    client: &mut dyn FnMut(&Path) -> Option<Bytes>,
) -> (Option<Module>, String) {
    let mut files = Files::new(source, headers, client);
    let mut read = |path: &Path| match normalise(path).strip_prefix(BUILT_IN_DIR) {
        Ok(name) => {
            built_in.iter().find(|header| name == header.0).map(|header| Bytes::copy_from_slice(header.1.as_bytes()))
        }
        Err(_) => files.open(path),
    };
    // A path must not pass for an option.
    let directory = if matches!(source.path.first(), Some(b'-' | b'@')) { "." } else { "" };
    let path = Path::new(directory).join(as_path(&source.path)).into();
    let words = COMMON_ARGUMENTS.iter().map(OsString::from).chain(arguments).chain(["-I.".into(), path]);
    match words.map(|word| CString::new(word.into_vec())).collect::<Result<Vec<_>, _>>() {
        Ok(words) => clang::run(&words, &mut read),
        Err(_) => (None, "error: a file's name holds a NUL character\n".into()),
    }
}

fn arguments(options: &Options, dialect: Dialect, has_headers: bool) -> Vec<OsString> {
    let mut arguments: Vec<String> = OPENCL_ARGUMENTS.iter().map(|&argument| argument.into()).collect();
    let mut add = |words: &[&str]| arguments.extend(words.iter().map(|&word| word.to_owned()));
    let (mut version, extensions, features) = match dialect {
        Dialect::Cpu => {
            add(&["-triple=nvptx64", "-D__IMAGE_SUPPORT__=1", "-D__OPENCL_VERSION__=310", "-DCL_VERSION_3_1=310"]);
            // Clang has this extension's attribute, but not its name.
            add(&["-Dcl_intel_required_subgroup_size"]);
            (options.version, language::EXTENSIONS, language::FEATURES)
        }
        Dialect::Dsp | Dialect::Ti(_) => {
            add(&[
                "-triple=nvptx",
                "-D__OPENCL_VERSION__=120",
                "-include",
                "/<built-in>/dsp.h",
                "-include",
                "/<built-in>/leniency.h",
            ]);
            (
                options.version,
                dsp::EXTENSIONS,
                &["__opencl_c_fp64", "__opencl_c_generic_address_space", "__opencl_c_int64"][..],
            )
        }
    };
    let variadic = if let Dialect::Ti(_) = dialect { ",+__cl_clang_variadic_functions" } else { "" };
    if let Dialect::Ti(_) = dialect {
        version = (3, 0);
    } else if version == PARTIAL_VERSION || version > (3, 0) {
        // Version 3.0 is 2.0 with its parts made optional, so this leaves out just what the device lacks. Version 3.1,
        // which Clang does not know, adds only the functions of extensions that the device has.
        let number = 100 * version.0 + 10 * version.1;
        arguments.extend(["-U__OPENCL_C_VERSION__".into(), format!("-D__OPENCL_C_VERSION__={number}")]);
        version = (3, 0);
    }
    arguments.push(format!("-cl-std=CL{}.{}", version.0, version.1));
    arguments.push(format!("-cl-ext=-all,+{}{variadic}", extensions.join(",+")));
    if version.0 >= 3 {
        arguments.push(format!("-cl-ext=+{}", features.join(",+")));
        let limit = language::MAX_VARIABLE_BYTES;
        arguments.push(format!("-DCL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE={limit}"));
    }
    if let Dialect::Cpu = dialect {
        arguments.extend(language::early_macros().map(|name| format!("-D{name}")));
        // Line tables let a fault name its line.
        let detail = if options.debug { "standalone" } else { "line-tables-only" };
        arguments.push(format!("-debug-info-kind={detail}"));
    }
    if !options.for_clang.iter().any(|option| option == "-Werror") {
        // Programs were written for compilers that only warn of these.
        arguments.extend(["incompatible-pointer-types", "int-conversion"].map(|name| format!("-Wno-error={name}")));
    }
    if has_headers {
        arguments.push("-I.".into());
    }
    arguments.into_iter().map(OsString::from).chain(options.for_clang.iter().cloned()).collect()
}

/// The text that comes before a source in TI's dialect.
fn leniency(dialect: Dialect) -> String {
    let Dialect::Ti(functions) = dialect else { return String::new() };
    let is_identifier = |name: &&String| name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    let declare = |name| format!("__attribute__((overloadable)) int {name}(...) __asm__(\"{name}\");\n");
    let declarations: String = functions.iter().filter(is_identifier).map(declare).collect();
    format!("#define size_t uint\n#pragma OPENCL EXTENSION __cl_clang_variadic_functions : enable\n{declarations}")
}
