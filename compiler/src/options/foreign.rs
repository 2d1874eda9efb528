//! The options of C compilers and of other vendors' runtimes, which programs pass to whatever device they find.

pub enum Foreign<'a> {
    /// It tunes code for another processor, or asks for a report, or permits something that the compiler does not do.
    Ignored,
    /// The same, and the next word belongs to it.
    IgnoredWithValue,
    /// A program may be wrong without it. Clang's front end spells it so.
    Honoured(&'a str),
}

const IGNORED: &[&str] = &[
    "-cl-auto-vectorize-disable",
    "-cl-auto-vectorize-enable",
    // The specification of OpenCL 1.2 spells the linker's option so.
    "-cl-no-signed-zeroes",
    "-cl-poison-unsupported-fp64-kernels",
    "-cl-take-global-address",
    "-legacy",
    "-pedantic",
    "-pipe",
    "-profiling",
    "-v",
];

const IGNORED_FAMILIES: &[&str] = &[
    // NVIDIA's.
    "-cl-nv-",
    "-nv-",
    // AMD's.
    "-cl-amd-",
    "-amd-",
    "-save-temps",
    "-Wb,",
    "-Wf,",
    "-Wh,",
    // Intel's.
    "-cl-intel-",
    "-ze-",
    "-auto-prefetch-level=",
    "-dump-opt-",
    "-simd=",
    // Arm's and Qualcomm's.
    "-cl-arm-",
    "-cl-qcom-",
    "-qcom-",
    // C compilers' features, processors and forms of debugging information.
    "-f",
    "-m",
    "-gdwarf",
    "-ggdb",
    "-gline-",
];

const WITH_VALUE: &[&str] = &["-cl-nv-arch", "-cl-nv-maxrregcount", "-cl-nv-opt-level", "-mllvm", "-s"];

/// These change what a source means, in ways that the compiler does not offer.
const REFUSED_FAMILIES: &[&str] =
    &["-fno-signed-char", "-fpack-struct", "-fpass-plugin", "-fplugin", "-fshort-", "-funsigned-"];

/// `None` for a word that must be refused. `is_standard` tells OpenCL's own options.
pub fn classify(word: &str, is_standard: impl Fn(&str) -> bool) -> Option<Foreign<'_>> {
    let is_in = |families: &[&str]| families.iter().any(|family| word.len() > family.len() && word.starts_with(family));
    let is_level = |level: &str| matches!(level.as_bytes(), [] | [b'0'..=b'9' | b's' | b'z' | b'g'] | b"fast");
    Some(match word {
        // Such as `-mad-enable`, which would pass for one of a family.
        _ if is_standard(&format!("-cl{word}")) => return None,
        _ if REFUSED_FAMILIES.iter().any(|family| word.starts_with(family)) => return None,
        "-ffp-contract=off" | "-fwrapv" => Foreign::Honoured(word),
        "-fno-strict-aliasing" => Foreign::Honoured("-relaxed-aliasing"),
        "-fno-strict-overflow" => Foreign::Honoured("-fwrapv"),
        "-fsingle-precision-constant" => Foreign::Honoured("-cl-single-precision-constant"),
        _ if WITH_VALUE.contains(&word) => Foreign::IgnoredWithValue,
        "-g0" | "-g1" | "-g2" | "-g3" | "-ggdb" | "-gdwarf" | "-save-temps" => Foreign::Ignored,
        _ if IGNORED.contains(&word) || is_in(IGNORED_FAMILIES) => Foreign::Ignored,
        _ if word.strip_prefix("-O").is_some_and(is_level) => Foreign::Ignored,
        // With `-Werror`, a build may depend on a warning being off.
        _ if is_in(&["-Wno-"]) => Foreign::Honoured(word),
        _ if is_in(&["-Werror="]) || word.strip_prefix("-W").is_some_and(is_warning) => Foreign::Ignored,
        _ => return None,
    })
}

/// Any name will do, unless it looks like a slip for `-Werror`: one letter added, dropped or changed.
fn is_warning(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let count = |text: &str, letter| text.matches(letter).count();
    let shared: usize = ['e', 'r', 'o'].map(|letter| count(&name, letter).min(count("error", letter))).iter().sum();
    let is_slip = shared >= 4 && name.len() <= shared + 1;
    !is_slip && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-+=#".contains(&byte))
}
