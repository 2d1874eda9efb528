//! Guesses which files a build will ask for, so that they can go with its job and not one round trip at a time.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use bytes::Bytes;
use ferricl_proto::v1::{BuildJob, SourceFile};

use crate::allowlist::{Allowlist, directory_of, tidy};
use crate::directives::{self, Directive, Name};
use crate::path::as_path;

/// A file that an `#if` skips is sent for nothing, so the guesses are bounded. The compiler asks for the rest.
const MOST_BYTES: usize = 4 << 20;
const MOST_PATHS: usize = 2048;

impl Allowlist {
    /// Answers for the paths at which the compiler would look for the job's includes. Call it before [`Self::allows`].
    ///
    /// `read` is given a path and the most bytes to read. It returns `None` for a file that is longer.
    pub fn answer_ahead(
        &mut self,
        job: &BuildJob,
        mut read: impl FnMut(&Path, usize) -> Option<Option<Bytes>>,
    ) -> Vec<SourceFile> {
        let (mut texts, macros) = (VecDeque::from(self.unscanned.clone()), definitions(&job.options));
        let (mut answers, mut absent, mut room) = (Vec::new(), BTreeSet::new(), MOST_BYTES);
        // An embedded header hides the file of its name.
        let mut tried = BTreeSet::from_iter(job.headers.iter().map(|header| tidy(as_path(&header.path))));
        // Files that include each other through `..` have endless paths, so each text is followed only once.
        let mut followed = BTreeSet::new();
        while let Some((beside, text)) = texts.pop_front() {
            for name in names(&text, &macros) {
                // The working directory is the first of `search`, and the last that a compiler tries.
                let (current, named) = self.search.split_at(1);
                let directories = name.quoted.then_some(&beside).into_iter().chain(named).chain(current);
                for path in Vec::from_iter(directories.map(|directory| tidy(directory.join(&name.path)))) {
                    if answers.len() == MOST_PATHS {
                        return answers;
                    }
                    let spelling = Bytes::copy_from_slice(path.as_os_str().as_encoded_bytes());
                    let is_new = tried.insert(path.clone()) && self.allows(&spelling);
                    if let Some(contents) = is_new.then(|| read(&path, room)).flatten() {
                        match &contents {
                            None => _ = absent.insert(path.clone()),
                            Some(text) => {
                                room = room.saturating_sub(text.len());
                                self.add(&spelling, text.clone());
                                if followed.insert(text.clone()) {
                                    texts.push_back((directory_of(&spelling), text.clone()));
                                }
                            }
                        }
                        answers.push(SourceFile { path: spelling, contents });
                    }
                    if !absent.contains(&path) {
                        break;
                    }
                }
            }
        }
        answers
    }
}

fn names(text: &[u8], macros: &[(&[u8], &[u8])]) -> Vec<Name> {
    let directives = if text.contains_str("include") { directives::find(text) } else { Vec::new() };
    let each = |(_, directive)| match directive {
        Directive::Include(name) => vec![name],
        Directive::Computed(tokens) => Vec::from_iter(guess(tokens.as_bytes(), macros)),
        Directive::HasInclude(_, probes) => probes.into_iter().filter_map(|probe| Some(probe.literal?.0)).collect(),
    };
    directives.into_iter().flat_map(each).collect()
}

/// The names and values that `-D` options define.
fn definitions(options: &[Bytes]) -> Vec<(&[u8], &[u8])> {
    let (mut options, mut found) = (options.iter(), Vec::new());
    while let Some(option) = options.next() {
        let definition = match option.strip_prefix(b"-D") {
            Some([]) => options.next().map(|next| &next[..]),
            joined => joined,
        };
        found.extend(definition.and_then(|definition| definition.split_once_str("=")));
    }
    found
}

/// The name in `#include NAME` or `#include QUOTE(ROOT/file.h)`, if options define its macros and `QUOTE` only quotes.
///
/// With no such macro, or no extension, the words are not the whole name. They might be those of some other file.
fn guess(tokens: &[u8], macros: &[(&[u8], &[u8])]) -> Option<Name> {
    let innermost = tokens.rsplit_str("(").next().and_then(|rest| rest.split_str(")").next()).unwrap_or_default();
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let value = |word: &[u8]| macros.iter().rfind(|(name, _)| *name == word).map(|(_, value)| *value);
    let words = innermost.trim_ascii().chunk_by(|a, b| is_letter(a) == is_letter(b));
    words.clone().find_map(value)?;
    let text = bstr::concat(words.map(|word| value(word).unwrap_or(word)));
    let name =
        Name::read(&text).map_or_else(|| Name { path: PathBuf::from(as_path(&text)), quoted: true }, |(name, _)| name);
    name.path.extension().is_some().then_some(name)
}

#[cfg(test)]
mod tests {
    use ferricl_proto::v1::BuildInput;
    use ferricl_proto::v1::build_input::Input;

    use super::*;

    /// Each answer's path, with a `!` if there is no such file.
    fn answers(source: &'static str, options: &str, files: &[(&str, &'static str)]) -> Vec<String> {
        let inputs = vec![BuildInput { input: Some(Input::Source(source.into())) }];
        let options = options.split_whitespace().map(|word| word.to_owned().into()).collect();
        let job = BuildJob { inputs, options, ..BuildJob::default() };
        let read = |path: &Path, _| Some(files.iter().find(|file| path == Path::new(file.0)).map(|file| file.1.into()));
        let show =
            |file: SourceFile| format!("{}{}", file.path.as_bstr(), if file.contents.is_some() { "" } else { "!" });
        Allowlist::new(&job).answer_ahead(&job, read).into_iter().map(show).collect()
    }

    #[test]
    fn includes_are_followed_to_the_first_directory_that_has_them() {
        let files = [("two/a.h", "#include \"b.h\"\n#include \"a.h\""), ("two/b.h", ""), ("three/a.h", "")];
        let found = answers("#include \"a.h\"", "-I one -Itwo -I three", &files);
        assert_eq!(found, ["a.h!", "one/a.h!", "two/a.h", "two/b.h"]);
    }

    #[test]
    fn a_name_is_guessed_through_the_macros_of_options() {
        let (source, files) = ("#include Q(ROOT/a.h)\n#include OTHER", [("/app/a.h", ""), ("b.h", "")]);
        assert_eq!(answers(source, "-D ROOT=/app -DOTHER=\"b.h\"", &files), ["/app/a.h", "b.h"]);
    }

    #[test]
    fn a_word_that_is_not_a_whole_name_sends_no_file() {
        let files = [("HEADER", ""), ("sort", ""), ("a.h", "")];
        let source = "#include HEADER\n#include KERNEL(sort)\n#include KERNEL(NAME)\n#include IN_LIBRARY(a.h)";
        assert_eq!(answers(source, "-DNAME=sort", &files), [""; 0]);
    }

    #[test]
    fn a_file_that_an_embedded_header_hides_is_not_sent() {
        let inputs = vec![BuildInput { input: Some(Input::Source("#include \"a.h\"".into())) }];
        let headers = vec![SourceFile { path: "a.h".into(), contents: Some(Bytes::new()) }];
        let job = BuildJob { inputs, headers, ..BuildJob::default() };
        assert_eq!(Allowlist::new(&job).answer_ahead(&job, |_, _| Some(Some("private".into()))), []);
    }

    #[test]
    fn a_circle_of_includes_through_a_parent_is_followed_once() {
        let text = "#include \"../d/a.h\"";
        let files = ["d/a.h", "d/../d/a.h", "d/../d/../d/a.h"].map(|path| (path, text));
        assert_eq!(answers("#include \"d/a.h\"", "", &files), ["d/a.h", "d/../d/a.h"]);
    }
}
