//! The client's files that a build may read. The compiler is on someone else's machine, so it gets only those that
//! the source can be seen to include.

use std::collections::BTreeSet;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use ferricl_proto::MAX_MESSAGE_BYTES;
use ferricl_proto::v1::build_input::Input;
use ferricl_proto::v1::{BuildJob, SourceFile};

use crate::log;

const MAX_FILE_BYTES: u64 = MAX_MESSAGE_BYTES as u64 / 2;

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
            match option.strip_prefix("-I") {
                Some("") => search.extend(options.next().map(tidy)),
                Some(directory) => search.push(tidy(directory)),
                None => {}
            }
        }
        let sources = job.inputs.iter().filter_map(|input| match &input.input {
            Some(Input::Source(text)) => Some((PathBuf::new(), text.clone())),
            _ => None,
        });
        let headers = job.headers.iter().filter_map(|file| Some((directory_of(&file.path), file.contents.clone()?)));
        let unread = sources.chain(headers).collect();
        let texts = vec![job.options.join(" ").into()];
        let named = job.options.iter().filter(|option| ferricl_proto::ti::names_object(option)).map(tidy).collect();
        Self { search, unread, named, computing: BTreeSet::new(), texts }
    }

    pub fn serve(&mut self, path: String) -> SourceFile {
        let contents = if self.allows(&tidy(&path)) {
            read(&path)
        } else {
            log::warn(format_args!("the compiler asked for {path}, which the source does not include"));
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
        !self.computing.is_empty() && names.any(|name| self.could_spell(&name.to_string_lossy()))
    }

    fn scan(&mut self, directory: &Path, text: &[u8]) {
        let text = String::from_utf8_lossy(text).replace("\\\r\n", "").replace("\\\n", "");
        for (at, keyword) in text.match_indices("include") {
            let before = without_trailing_comments(&text[..at]);
            let after = &text[at + keyword.len()..];
            let after = skip_comments(after.strip_prefix("_next").unwrap_or(after));
            let operand = match after.strip_prefix('(') {
                Some(operand) if before.ends_with("__has_") => skip_comments(operand),
                _ if ["#", "%:", "??="].iter().any(|hash| before.ends_with(hash)) => after,
                _ => continue,
            };
            let quoted = |open, close| Some(operand.strip_prefix(open)?.split_once(close)?.0);
            if let Some(name) = quoted('"', '"').or_else(|| quoted('<', '>')) {
                let bases = self.search.iter().map(PathBuf::as_path).chain([directory]);
                self.named.extend(bases.map(|base| tidy(base.join(name))));
            } else {
                self.computing.insert(directory.to_owned());
            }
        }
    }

    /// Whether the preprocessor could have put `name` together from the words that it has seen.
    fn could_spell(&self, name: &str) -> bool {
        let seen = |word: &[u8]| self.texts.iter().any(|text| words(text).any(|known| known == word));
        let written = |part: &[u8]| self.texts.iter().any(|text| text.windows(part.len()).any(|known| known == part));
        let pasted = |word: &[u8]| written(b"##") && (1..word.len()).any(|at| seen(&word[..at]) && seen(&word[at..]));
        words(name.as_bytes()).all(|word| seen(word) || pasted(word)) && (!name.contains("..") || written(b"../"))
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty())
}

fn skip_comments(mut text: &str) -> &str {
    while let Some((_, rest)) = text.trim_start().strip_prefix("/*").and_then(|comment| comment.split_once("*/")) {
        text = rest;
    }
    text.trim_start()
}

fn without_trailing_comments(mut text: &str) -> &str {
    const BLANK: [char; 2] = [' ', '\t'];
    while let Some((rest, _)) = text.trim_end_matches(BLANK).strip_suffix("*/").and_then(|it| it.rsplit_once("/*")) {
        text = rest;
    }
    text.trim_end_matches(BLANK)
}

fn tidy(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().components().filter(|part| *part != Component::CurDir).collect()
}

fn directory_of(path: &str) -> PathBuf {
    Path::new(path).parent().map(tidy).unwrap_or_default()
}

fn read(path: &str) -> Option<Bytes> {
    // Opening a pipe must not wait for a writer.
    let file = std::fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let metadata = file.metadata().ok().filter(std::fs::Metadata::is_file)?;
    if metadata.len() > MAX_FILE_BYTES {
        log::error(format_args!("cannot include {path}: it is larger than {} MiB", MAX_FILE_BYTES >> 20));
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
        let options = options.split_whitespace().map(str::to_owned).collect();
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
