//! Turns OpenCL C into LLVM IR.
//!
//! The IR is for nvptx64, which serves only as a neutral ABI: it keeps address spaces, and passes
//! vectors and structures as they are. It is not optimised, and calls built-ins by mangled name.

mod clang;

use std::collections::HashMap;
use std::ffi::CString;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use ferricl_abi::language;
use ferricl_llvm::Module;
use ferricl_proto::v1::SourceFile;

use crate::options::Options;

/// What diagnostics and line tables call the program's source.
const SOURCE_PATH: &str = "program.cl";
const BASE_HEADER_PATH: &str = "/<built-in>/opencl-c-base.h";
const BASE_HEADER: &[u8] = include_bytes!(concat!(env!("CLANG_HEADERS"), "/opencl-c-base.h"));

const ARGUMENTS: &[&str] = &[
    "-triple=nvptx64",
    "-xcl",
    "-O2",
    "-disable-llvm-passes",
    "-discard-value-names",
    "-cl-kernel-arg-info",
    "-fdeclare-opencl-builtins",
    "-nostdsysteminc",
    "-nobuiltininc",
    "-disable-pragma-debug-crash",
    "-ferror-limit",
    "50",
    "-dwarf-version=4",
    "-fdebug-compilation-dir=.",
    "-U__NVPTX__",
    "-U__PTX__",
    "-U__CUDA_ARCH__",
    "-D__IMAGE_SUPPORT__=1",
    "-D__OPENCL_VERSION__=300",
    "-include",
    BASE_HEADER_PATH,
];

/// Returns the module, unless the source has errors, and the build log. An `#include` finds
/// `headers` first, and otherwise asks `client`.
pub fn compile(
    source: Bytes,
    options: &Options,
    headers: &[SourceFile],
    client: &mut dyn FnMut(&str) -> Option<Bytes>,
) -> (Option<Module>, String) {
    let mut known = HashMap::new();
    // Of two headers with one name, the first counts.
    known.extend(headers.iter().rev().map(|file| (normalise(&file.path), file.contents.clone())));
    let path = if options.debug { language::debug_source_name(&source) } else { SOURCE_PATH.into() };
    known.insert(path.clone().into(), Some(source));
    known.insert(BASE_HEADER_PATH.into(), Some(Bytes::from_static(BASE_HEADER)));
    let mut read = |path: &str| known.entry(normalise(path)).or_insert_with(|| client(path)).clone();
    clang::run(&arguments(path, options, !headers.is_empty()), &mut read)
}

fn arguments(path: String, options: &Options, has_headers: bool) -> Vec<CString> {
    let mut arguments: Vec<String> = ARGUMENTS.iter().map(|&argument| argument.into()).collect();
    let (major, minor) = options.version;
    arguments.push(format!("-cl-std=CL{major}.{minor}"));
    arguments.push(format!("-cl-ext=-all,+{}", language::EXTENSIONS.join(",+")));
    if major >= 3 {
        arguments.push(format!("-cl-ext=+{}", language::FEATURES.join(",+")));
        let limit = language::MAX_VARIABLE_BYTES;
        arguments.push(format!("-DCL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE={limit}"));
    }
    // Line tables let a fault name its line.
    let detail = if options.debug { "standalone" } else { "line-tables-only" };
    arguments.push(format!("-debug-info-kind={detail}"));
    if !options.for_clang.iter().any(|option| option == "-Werror") {
        // Programs were written for compilers that only warn of these.
        arguments.extend(["incompatible-pointer-types", "int-conversion"].map(|name| format!("-Wno-error={name}")));
    }
    if has_headers {
        arguments.push("-I.".into());
    }
    arguments.extend(options.for_clang.iter().cloned());
    arguments.extend(["-I.".into(), path]);
    arguments.into_iter().map(|word| CString::new(word).expect("options hold no NUL")).collect()
}

fn normalise(path: &str) -> PathBuf {
    Path::new(path).components().filter(|&part| part != Component::CurDir).collect()
}
