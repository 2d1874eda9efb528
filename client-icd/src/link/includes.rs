//! The client's files that a build may read. The compiler is on someone else's machine, so it gets only those that
//! the source can be seen to include.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;
use bytes::Bytes;
use ferricl_proto::MAX_MESSAGE_BYTES;
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BuildJob, SourceFile};

use crate::log;

const MAX_FILE_BYTES: u64 = MAX_MESSAGE_BYTES as u64 / 2;

const KEYWORD: &str = "include";

pub struct Includes {
    /// Where any name may be looked for.
    search: Vec<PathBuf>,
    /// Texts that have not been searched for directives, each with its directory.
    unread: Vec<(PathBuf, Bytes)>,
    /// The paths that the directives so far may mean.
    named: BTreeSet<PathBuf>,
    /// The directories of texts that have a macro in place of a file's name.
    computing: BTreeSet<PathBuf>,
    /// Every text and option so far: a macro can only spell a name out of these.
    texts: Vec<Bytes>,
}

impl Includes {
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
        let unread = sources.chain(headers).collect();
        let texts = vec![bstr::join(" ", &job.options).into()];
        let objects = job.options.iter().filter(|option| ferricl_proto::ti::names_object(option));
        let named = objects.map(|path| tidy(as_path(path))).collect();
        Self { search, unread, named, computing: BTreeSet::new(), texts }
    }

    pub fn serve(&mut self, path: Bytes) -> SourceFile {
        let contents = if self.allows(&tidy(as_path(&path))) {
            read(as_path(&path))
        } else {
            log::warn(format_args!("the compiler asked for {}, which the source does not include", path.as_bstr()));
            None
        };
        self.unread.extend(contents.clone().map(|text| (directory_of(&path), text)));
        SourceFile { path, contents }
    }

    fn allows(&mut self, path: &Path) -> bool {
        while let Some((directory, text)) = self.unread.pop() {
            self.scan(&directory, &text);
            self.texts.push(text);
        }
        if self.named.contains(path) {
            return true;
        }
        let mut names = self.computing.iter().chain(&self.search).filter_map(|base| path.strip_prefix(base).ok());
        !self.computing.is_empty() && names.any(|name| self.could_spell(name.as_os_str().as_bytes()))
    }

    fn scan(&mut self, directory: &Path, text: &[u8]) {
        let text = text.replace("\\\r\n", "").replace("\\\n", "");
        for at in text.find_iter(KEYWORD) {
            let before = without_trailing_comments(&text[..at]);
            let after = &text[at + KEYWORD.len()..];
            let after = skip_comments(after.strip_prefix(b"_next").unwrap_or(after));
            let operand = match after.strip_prefix(b"(") {
                Some(operand) if before.ends_with_str("__has_") => skip_comments(operand),
                _ if ["#", "%:", "??="].iter().any(|hash| before.ends_with_str(hash)) => after,
                _ => continue,
            };
            let quoted = |open, close| Some(operand.strip_prefix(&[open])?.split_once_str(&[close])?.0);
            if let Some(name) = quoted(b'"', b'"').or_else(|| quoted(b'<', b'>')) {
                let bases = self.search.iter().map(PathBuf::as_path).chain([directory]);
                self.named.extend(bases.map(|base| tidy(base.join(as_path(name)))));
            } else {
                self.computing.insert(directory.to_owned());
            }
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

fn skip_comments(mut text: &[u8]) -> &[u8] {
    while let Some((_, rest)) = text.trim_ascii_start().strip_prefix(b"/*").and_then(|it| it.split_once_str("*/")) {
        text = rest;
    }
    text.trim_ascii_start()
}

fn without_trailing_comments(mut text: &[u8]) -> &[u8] {
    loop {
        text = text.trim_end_with(|letter| letter == ' ' || letter == '\t');
        match text.strip_suffix(b"*/").and_then(|comment| comment.rsplit_once_str("/*")) {
            Some((before, _)) => text = before,
            None => return text,
        }
    }
}

fn tidy(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().components().filter(|part| *part != Component::CurDir).collect()
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn directory_of(path: &[u8]) -> PathBuf {
    as_path(path).parent().map(tidy).unwrap_or_default()
}

fn read(path: &Path) -> Option<Bytes> {
    // Opening a pipe must not wait for a writer.
    let file = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let metadata = file.metadata().ok().filter(std::fs::Metadata::is_file)?;
    if metadata.len() > MAX_FILE_BYTES {
        log::error(format_args!("cannot include {}: it is larger than {} MiB", path.display(), MAX_FILE_BYTES >> 20));
        return None;
    }
    let mut contents = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut contents).ok()?;
    Some(contents.into())
}

#[cfg(test)]
mod tests {
    use ferricl_proto::v1::BuildInput;

    use super::*;

    fn allows(source: &'static str, options: &str, path: &str) -> bool {
        let inputs = vec![BuildInput { input: Some(Input::Source(source.into())) }];
        let options = options.split_whitespace().map(|word| word.to_owned().into()).collect();
        Includes::new(&BuildJob { inputs, options, ..BuildJob::default() }).allows(&tidy(path))
    }

    #[test]
    fn named_files_are_served_from_every_search_directory() {
        for path in ["a.h", "./a.h", "one/a.h", "/two/a.h"] {
            assert!(allows("# /* */ incl\\\nude /**/ \"a.h\"", "-I one -I/two/", path), "{path}");
        }
        assert!(allows("#if __has_include(<b.h>)", "-Ione", "one/b.h"));
    }

    #[test]
    fn other_files_are_refused() {
        for path in ["b.h", "three/a.h", "one/../a.h", "/a.h", "one"] {
            assert!(!allows("#include <a.h>\n// include \"b.h\"", "-I one", path), "{path}");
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
