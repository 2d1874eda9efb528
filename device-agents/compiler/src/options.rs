//! Build options. Only OpenCL's own reach clang.

use ferricl_abi::binary::{FLUSH_OPTION, SCALAR_OPTION};
use ferricl_abi::language::{DEBUG_OPTION, VERSIONS};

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

#[derive(Debug, PartialEq, Eq)]
pub struct Options {
    /// The version of OpenCL C.
    pub version: (u32, u32),
    pub debug: bool,
    pub for_clang: Vec<String>,
    /// Those that the binary keeps, because they bear on its machine code.
    pub for_code: Vec<String>,
    /// The client's objects and archives, to be linked in.
    pub objects: Vec<String>,
}

impl Options {
    /// `library` tells whether the job makes one.
    pub fn parse(words: &[String], library: bool) -> Result<Self, String> {
        if words.iter().any(|word| word.contains('\0')) {
            return Err("an option holds a NUL character".into());
        }
        let mut options =
            Self { version: (1, 2), debug: false, for_clang: Vec::new(), for_code: Vec::new(), objects: Vec::new() };
        let mut words = words.iter().map(String::as_str);
        while let Some(word) = words.next() {
            match word {
                "-D" | "-I" => {
                    let value = words.next().filter(|value| !value.is_empty());
                    let value = value.ok_or_else(|| format!("`{word}` needs a value"))?;
                    options.for_clang.extend([word.into(), value.into()]);
                }
                _ if word.starts_with("-D") || word.starts_with("-I") => {
                    options.for_clang.extend([word[..2].into(), word[2..].into()]);
                }
                DEBUG_OPTION | "-cl-opt-disable" | FLUSH_OPTION | SCALAR_OPTION => {
                    options.debug |= word == DEBUG_OPTION;
                    options.for_code.push(word.into());
                }
                _ if ferricl_proto::ti::names_object(word) => options.objects.push(word.into()),
                _ if PASSED_ON.contains(&word) => options.for_clang.push(word.into()),
                _ if WITHOUT_EFFECT.contains(&word) => {}
                _ if FOR_LIBRARIES.contains(&word) && library => {}
                _ if FOR_LIBRARIES.contains(&word) => {
                    return Err(format!("`{word}` is only for linking with -create-library"));
                }
                _ => match word.strip_prefix("-cl-std=") {
                    Some(name) => options.version = version(name)?,
                    None => return Err(format!("`{word}` is not an OpenCL build option")),
                },
            }
        }
        Ok(options)
    }
}

fn version(name: &str) -> Result<(u32, u32), String> {
    let spell = |&(major, minor): &(u32, u32)| format!("CL{major}.{minor}");
    VERSIONS.iter().copied().find(|version| spell(version) == name).ok_or_else(|| {
        let known: Vec<_> = VERSIONS.iter().map(spell).collect();
        format!("`-cl-std={name}` is not supported: this device has {}", known.join(", "))
    })
}
