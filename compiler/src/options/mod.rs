//! Build options. Only those that are known to be safe reach clang.

mod foreign;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;
use ferricl_abi::binary::{FLUSH_OPTION, SCALAR_OPTION};
use ferricl_abi::language::{DEBUG_OPTION, VERSIONS};

use foreign::Foreign;

/// The device lacks parts of this version, and so does not list it. A source that uses none of them builds.
pub const PARTIAL_VERSION: (u32, u32) = (2, 0);

/// Clang knows these by the same names.
const PASSED_ON: &[&str] = &[
    "-cl-fast-relaxed-math",
    "-cl-finite-math-only",
    "-cl-fp32-correctly-rounded-divide-sqrt",
    "-cl-mad-enable",
    "-cl-no-signed-zeros",
    "-cl-single-precision-constant",
    "-cl-uniform-work-group-size",
    "-cl-unsafe-math-optimizations",
    "-w",
    "-Werror",
];

/// These permit something that the compiler does not do, or ask for what it always does.
const WITHOUT_EFFECT: &[&str] = &["-cl-kernel-arg-info", "-cl-no-subgroup-ifp", "-cl-strict-aliasing"];

const FOR_LIBRARIES: &[&str] = &["-create-library", "-enable-link-options"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The version of OpenCL C.
    pub version: (u32, u32),
    pub debug: bool,
    pub for_clang: Vec<OsString>,
    /// Those that the binary keeps, because they bear on its machine code.
    pub for_code: Vec<String>,
    /// The client's objects and archives, to be linked in.
    pub objects: Vec<Bytes>,
    /// Other compilers' options that have no effect here.
    pub ignored: Vec<String>,
}

/// What a job does, as far as that decides which options suit it.
#[derive(Clone, Copy)]
pub struct Purpose {
    pub makes_library: bool,
    /// `-cl-std` says nothing about SPIR-V or a binary.
    pub reads_source: bool,
}

impl Options {
    pub fn parse(words: &[Bytes], purpose: Purpose) -> Result<Self, String> {
        if words.iter().any(|word| word.contains(&0)) {
            return Err("an option holds a NUL character".into());
        }
        let (mut options, mut words) = (Self { version: (1, 2), ..Self::default() }, words.iter());
        while let Some(bytes) = words.next() {
            let word = &*String::from_utf8_lossy(bytes);
            let mut value =
                || words.next().filter(|value| !value.is_empty()).ok_or_else(|| format!("`{word}` needs a value"));
            match word {
                _ if matches!(word.get(..2), Some("-D" | "-I" | "-U")) => {
                    let value = if bytes.len() == 2 { value()? } else { &bytes[2..] };
                    options.for_clang.extend([word[..2].into(), OsStr::from_bytes(value).into()]);
                }
                DEBUG_OPTION | "-cl-opt-disable" | FLUSH_OPTION | SCALAR_OPTION => {
                    options.debug |= word == DEBUG_OPTION;
                    options.for_code.push(word.into());
                }
                _ if ferricl_proto::ti::names_object(bytes) => options.objects.push(bytes.clone()),
                _ if PASSED_ON.contains(&word) => options.for_clang.push(word.into()),
                _ if WITHOUT_EFFECT.contains(&word) => {}
                _ if FOR_LIBRARIES.contains(&word) && purpose.makes_library => {}
                _ if FOR_LIBRARIES.contains(&word) => {
                    return Err(format!("`{word}` is only for linking with -create-library"));
                }
                _ => match word.strip_prefix("-cl-std=") {
                    Some(name) if purpose.reads_source => options.version = version(name)?,
                    Some(_) => {}
                    None => match foreign::classify(word, is_standard) {
                        Some(Foreign::Ignored) => options.ignored.push(word.into()),
                        Some(Foreign::IgnoredWithValue) => {
                            options.ignored.push(format!("{word} {}", String::from_utf8_lossy(value()?)));
                        }
                        Some(Foreign::Honoured(spelling)) => options.for_clang.push(spelling.into()),
                        None => return Err(format!("`{word}` is not an OpenCL build option")),
                    },
                },
            }
        }
        Ok(options)
    }
}

fn is_standard(word: &str) -> bool {
    PASSED_ON.contains(&word) || WITHOUT_EFFECT.contains(&word)
}

fn version(name: &str) -> Result<(u32, u32), String> {
    let spell = |&(major, minor): &(u32, u32)| format!("CL{major}.{minor}");
    let mut known = [VERSIONS, &[PARTIAL_VERSION]].concat();
    known.sort_unstable();
    known.iter().copied().find(|version| spell(version).eq_ignore_ascii_case(name)).ok_or_else(|| {
        let known: Vec<_> = known.iter().map(spell).collect();
        format!("`-cl-std={name}` is not supported: this device reads {}", known.join(", "))
    })
}
