//! Build options. They go to the vendor's compiler unchanged, except those that drivers parse in different ways.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bstr::ByteSlice;
use bytes::Bytes;

/// The agent adds this itself, when it needs to.
pub const DESCRIBE_PARAMETERS: &str = "-cl-kernel-arg-info";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Words of UTF-8 with no space or quote in them, for the driver.
    pub passed: String,
    /// The client's directories.
    pub search: Vec<PathBuf>,
    /// `#define` lines for the macros that are not such words, since each driver splits options in its own way.
    pub definitions: Vec<u8>,
}

impl Options {
    pub fn parse(words: &[Bytes]) -> Result<Self, String> {
        let (mut options, mut passed, mut words) = (Self::default(), Vec::new(), words.iter());
        while let Some(word) = words.next() {
            let mut value = || match word.slice(2..) {
                rest if !rest.is_empty() => Ok(rest),
                _ => {
                    let value = words.next().filter(|value| !value.is_empty()).cloned();
                    value.ok_or_else(|| format!("`{}` needs a value", word.as_bstr()))
                }
            };
            match (word.get(..2), plain(word)) {
                (Some(b"-I"), _) => options.search.push(OsStr::from_bytes(&value()?).into()),
                (Some(b"-D"), _) => {
                    let definition = value()?;
                    if let Some(definition) = plain(&definition) {
                        passed.push(format!("-D{definition}"));
                    } else {
                        let line = definition.lines().next().unwrap_or_default();
                        let (name, body) = line.split_once_str("=").unwrap_or((line, b"1"));
                        options.definitions.extend([b"#define ", name, b" ", body, b"\n\n"].concat());
                    }
                }
                (_, Some(DESCRIBE_PARAMETERS)) => {}
                (_, Some(word)) => passed.push(word.to_owned()),
                (_, None) => {
                    let word = word.to_str_lossy();
                    return Err(format!("the option `{word:.200}` holds a space, a quote or a byte that is not UTF-8"));
                }
            }
        }
        Ok(Self { passed: passed.join(" "), ..options })
    }
}

fn plain(word: &[u8]) -> Option<&str> {
    let is_awkward = |letter: char| letter.is_whitespace() || letter.is_control() || "\"'\\".contains(letter);
    word.to_str().ok().filter(|word| !word.contains(is_awkward))
}

/// `options`, less the words that `unwanted` picks.
pub fn without(options: &str, unwanted: impl Fn(&str) -> bool) -> String {
    options.split(' ').filter(|word| !unwanted(word)).collect::<Vec<_>>().join(" ")
}

pub fn are_quiet(options: &str) -> bool {
    options.split(' ').any(|word| word == "-w")
}

/// `options`, with warnings neither hidden nor made errors.
pub fn with_plain_warnings(options: &str) -> String {
    without(options, |word| word == "-w" || word == "-Werror")
}

/// Whether a kernel built with these may have groups of unequal sizes, on a device that allows them.
pub fn allow_non_uniform_groups(options: &str, is_module: bool) -> bool {
    let is_recent = is_module || language(options).is_some_and(|option| !option.starts_with("-cl-std=CL1"));
    is_recent && !options.contains("-cl-uniform-work-group-size")
}

/// The option that chooses the language's version.
pub fn language(options: &str) -> Option<&str> {
    options.split(' ').rfind(|word| word.starts_with("-cl-std=CL"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directories_and_awkward_macros_are_kept_from_the_driver() {
        let words = ["-I", "a dir", "-Ib", "-D", "A=1", "-DS=\"x y\"", "-cl-nv-verbose"].map(Bytes::from);
        let options = Options::parse(&words).unwrap();
        assert_eq!(options.passed, "-DA=1 -cl-nv-verbose");
        assert_eq!(options.search, ["a dir", "b"].map(PathBuf::from));
        assert_eq!(options.definitions.trim_ascii(), b"#define S \"x y\"");
        assert!(Options::parse(&["-D".into()]).unwrap_err().contains("needs a value"));
    }
}
