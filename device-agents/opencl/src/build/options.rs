//! Build options. The vendor's compiler judges them all, but for those that it could not be trusted to read alike.

/// The agent adds this itself, when it needs to.
pub const DESCRIBE_PARAMETERS: &str = "-cl-kernel-arg-info";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Words with no space or quote in them, for the driver.
    pub passed: String,
    /// The client's directories.
    pub search: Vec<String>,
    /// `#define` lines for the macros that have spaces or quotes, since each driver splits options in its own way.
    pub definitions: String,
}

impl Options {
    pub fn parse(words: &[String]) -> Result<Self, String> {
        let (mut options, mut passed, mut words) = (Self::default(), Vec::new(), words.iter());
        let is_plain =
            |word: &str| !word.contains(|c: char| c.is_whitespace() || c.is_control() || "\"'\\".contains(c));
        while let Some(word) = words.next() {
            let mut value = |rest: &str| match rest {
                "" => words.next().filter(|value| !value.is_empty()).cloned().ok_or(format!("`{word}` needs a value")),
                rest => Ok(rest.to_owned()),
            };
            match word.split_at_checked(2) {
                Some(("-I", rest)) => options.search.push(value(rest)?),
                Some(("-D", rest)) => match value(rest)? {
                    definition if is_plain(&definition) => passed.push(format!("-D{definition}")),
                    definition => {
                        let line = definition.lines().next().unwrap_or_default();
                        let (name, body) = line.split_once('=').unwrap_or((line, "1"));
                        options.definitions += &format!("#define {name} {body}\n\n");
                    }
                },
                _ if word == DESCRIBE_PARAMETERS => {}
                _ if is_plain(word) => passed.push(word.clone()),
                _ => return Err(format!("the option `{word:.200}` holds a space or a quote")),
            }
        }
        Ok(Self { passed: passed.join(" "), ..options })
    }
}

/// `options`, less the words that `unwanted` picks.
pub fn without(options: &str, unwanted: impl Fn(&str) -> bool) -> String {
    options.split(' ').filter(|word| !unwanted(word)).collect::<Vec<_>>().join(" ")
}

/// Whether a kernel built with these may have groups of unequal sizes, on a device that allows them.
pub fn allow_non_uniform_groups(options: &str) -> bool {
    let language = options.split(' ').filter_map(|word| word.strip_prefix("-cl-std=CL")).next_back();
    language.is_some_and(|language| !language.starts_with('1')) && !options.contains("-cl-uniform-work-group-size")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directories_and_awkward_macros_are_kept_from_the_driver() {
        let words = ["-I", "a dir", "-Ib", "-D", "A=1", "-DS=\"x y\"", "-cl-nv-verbose"].map(String::from);
        let options = Options::parse(&words).unwrap();
        assert_eq!(options.passed, "-DA=1 -cl-nv-verbose");
        assert_eq!(options.search, ["a dir", "b"]);
        assert_eq!(options.definitions.trim(), "#define S \"x y\"");
        assert!(Options::parse(&["-D".into()]).unwrap_err().contains("needs a value"));
    }
}
