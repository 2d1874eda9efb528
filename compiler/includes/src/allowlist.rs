//! Decides which of the client's files a build may read. The compiler may run on someone else's machine, so it gets only
//! the files that the source can be seen to include.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;
use bytes::Bytes;
use ferricl_proto::v1::BuildJob;
use ferricl_proto::v1::build_input::Input;

use crate::directives::{self, Directive, Name};
use crate::path::as_path;

pub struct Allowlist {
    /// The working directory and the `-I` directories.
    pub(crate) search: Vec<PathBuf>,
    /// Texts that have not been scanned yet, each with its directory. Most builds ask for no file, and scan nothing.
    pub(crate) unscanned: Vec<(PathBuf, Bytes)>,
    /// Every path that a directive seen so far could refer to.
    named: BTreeSet<PathBuf>,
    /// The directories of the texts in which a macro gives a file's name.
    computing: BTreeSet<PathBuf>,
    /// Every text and option seen so far. A macro can build a name only out of these.
    texts: Vec<Bytes>,
}

impl Allowlist {
    pub fn new(job: &BuildJob) -> Self {
        let mut search = vec![PathBuf::new()];
        let mut options = job.options.iter();
        while let Some(option) = options.next() {
            match option.strip_prefix(b"-I") {
                Some([]) => search.extend(options.next().map(|directory| tidy(as_path(directory)))),
                Some(directory) => search.push(tidy(as_path(directory))),
                None => {}
            }
        }
        let sources = job.inputs.iter().filter_map(|input| match &input.input {
            Some(Input::Source(text)) => Some((PathBuf::new(), text.clone())),
            _ => None,
        });
        let headers = job.headers.iter().filter_map(|file| Some((directory_of(&file.path), file.contents.clone()?)));
        let unscanned = sources.chain(headers).collect();
        let texts = vec![bstr::join(" ", &job.options).into()];
        let objects = job.options.iter().filter(|option| ferricl_proto::ti::names_object(option));
        let named = objects.map(|path| tidy(as_path(path))).collect();
        Self { search, unscanned, named, computing: BTreeSet::new(), texts }
    }

    /// Adds a file that the build has read, so that the files which it includes are allowed too.
    pub fn add(&mut self, path: &[u8], text: Bytes) {
        self.unscanned.push((directory_of(path), text));
    }

    pub fn allows(&mut self, path: &[u8]) -> bool {
        while let Some((directory, text)) = self.unscanned.pop() {
            for (_, directive) in directives::find(&text) {
                match directive {
                    Directive::Include(name) => self.allow(&directory, Some(name)),
                    Directive::Computed(_) => self.allow(&directory, None),
                    Directive::HasInclude(_, probes) => {
                        probes.into_iter().for_each(|probe| self.allow(&directory, probe.literal.map(|it| it.0)))
                    }
                }
            }
            self.texts.push(text);
        }
        let path = &tidy(as_path(path));
        if self.named.contains(path) {
            return true;
        }
        let mut names = self.computing.iter().chain(&self.search).filter_map(|base| path.strip_prefix(base).ok());
        !self.computing.is_empty() && names.any(|name| self.could_spell(name.as_os_str().as_encoded_bytes()))
    }

    /// `name` is `None` where a macro gives it.
    fn allow(&mut self, directory: &Path, name: Option<Name>) {
        let bases = self.search.iter().map(PathBuf::as_path).chain([directory]);
        match name {
            Some(name) => self.named.extend(bases.map(|base| tidy(base.join(&name.path)))),
            None => _ = self.computing.insert(directory.to_owned()),
        }
    }

    /// Whether the preprocessor could have put `name` together from the words that it has seen.
    fn could_spell(&self, name: &[u8]) -> bool {
        let seen = |word: &[u8]| self.texts.iter().any(|text| words(text).any(|known| known == word));
        let written = |part: &[u8]| self.texts.iter().any(|text| text.windows(part.len()).any(|known| known == part));
        let pasted = |word: &[u8]| written(b"##") && (1..word.len()).any(|at| seen(&word[..at]) && seen(&word[at..]));
        words(name).all(|word| seen(word) || pasted(word)) && (!name.contains_str("..") || written(b"../"))
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

pub(crate) fn tidy(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().components().filter(|part| *part != Component::CurDir).collect()
}

pub(crate) fn directory_of(path: &[u8]) -> PathBuf {
    as_path(path).parent().map(tidy).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use ferricl_proto::v1::BuildInput;

    use super::*;

    fn allows(source: &'static str, options: &str, path: &str) -> bool {
        let inputs = vec![BuildInput { input: Some(Input::Source(source.into())) }];
        let options = options.split_whitespace().map(|word| word.to_owned().into()).collect();
        Allowlist::new(&BuildJob { inputs, options, ..BuildJob::default() }).allows(path.as_bytes())
    }

    #[test]
    fn named_files_are_served_from_every_search_directory() {
        for path in ["a.h", "./a.h", "one/a.h", "/two/a.h"] {
            assert!(allows("# /* */ incl\\\nude /**/ \"a.h\"", "-I one -I/two/", path), "{path}");
        }
        assert!(allows("#if __has_include(<b.h>)", "-Ione", "one/b.h"));
        assert!(allows("#define HAS_B __has_include_next(<b.h>)", "-Ione", "one/b.h"));
    }

    #[test]
    fn other_files_are_refused() {
        for path in ["b.h", "three/a.h", "one/../a.h", "/a.h", "one"] {
            assert!(!allows("#include <a.h>\n// #include \"b.h\"", "-I one", path), "{path}");
        }
    }

    #[test]
    fn a_macro_reaches_only_what_it_can_spell() {
        let source = "#include QUOTE(ROOT/inc_vendor.h)";
        assert!(allows(source, "-D ROOT=/opt/app", "/opt/app/inc_vendor.h"));
        assert!(!allows(source, "-D ROOT=/opt/app", "/opt/app/notes.h"));
        assert!(!allows(source, "-D ROOT=/opt/app", "/opt/app/../inc_vendor.h"));
    }

    #[test]
    fn words_are_joined_only_where_a_macro_pastes() {
        assert!(allows("#define NAME(bits) <f##bits.h>\n#include NAME(32)", "", "f32.h"));
        assert!(!allows("#define NAME(bits) <f.bits.h>\n#include NAME(32)", "", "f32.h"));
    }
}
