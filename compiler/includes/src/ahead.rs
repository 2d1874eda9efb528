//! Foresees which files a build will ask for, so that they can go with its job and not one round trip at a time.
//!
//! A file goes only if a directive names it, either outright or through macros that can give no other name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use bytes::Bytes;
use ferricl_proto::v1::{BuildJob, SourceFile};

use crate::allowlist::{Allowlist, directory_of, sources, tidy};
use crate::directives::{self, Directive, Name};
use crate::macros::Macros;
use crate::path::as_path;

/// A file that an `#if` skips is sent for nothing, so what goes ahead is bounded. The compiler asks for the rest.
const MOST_BYTES: usize = 4 << 20;
const MOST_PATHS: usize = 2048;

impl Allowlist {
    /// Answers for the paths at which the compiler would look for the job's includes.
    ///
    /// `read` is given a path and the most bytes to read. It returns `None` for a file that is longer.
    pub fn answer_ahead(
        &mut self,
        job: &BuildJob,
        mut read: impl FnMut(&Path, usize) -> Option<Option<Bytes>>,
    ) -> Vec<SourceFile> {
        let mut walk = Walk { open: Vec::new(), seen: BTreeSet::new(), macros: Some(Macros::of_options(&job.options)) };
        sources(job).filter(|text| text.contains_str("include")).for_each(|text| walk.enter(PathBuf::new(), text));
        let (mut answers, mut room) = (Vec::new(), MOST_BYTES);
        // An embedded header hides the file of its name.
        let embedded = job.headers.iter().map(|header| (tidy(as_path(&header.path)), header.contents.clone()));
        let mut known = BTreeMap::from_iter(embedded);
        while let Some((beside, name, is_included)) = walk.next_name() {
            // The working directory is the first of `search`, and the last that a compiler tries.
            let (current, named) = self.search.split_at(1);
            let directories = name.quoted.then_some(&beside).into_iter().chain(named).chain(current);
            for path in Vec::from_iter(directories.map(|directory| tidy(directory.join(&name.path)))) {
                let spelling = Bytes::copy_from_slice(path.as_os_str().as_encoded_bytes());
                if !known.contains_key(&path) {
                    if answers.len() == MOST_PATHS {
                        return answers;
                    }
                    let Some(contents) = self.allows(&spelling).then(|| read(&path, room)).flatten() else {
                        walk.macros = None;
                        break;
                    };
                    if let Some(text) = &contents {
                        room = room.saturating_sub(text.len());
                        self.add(&spelling, text.clone());
                    }
                    known.insert(path.clone(), contents.clone());
                    answers.push(SourceFile { path: spelling.clone(), contents });
                }
                if let Some(text) = &known[&path] {
                    if is_included {
                        walk.enter(directory_of(&spelling), text);
                    }
                    break;
                }
            }
        }
        answers
    }
}

/// Goes through the directives in the order that the preprocessor does, but through both sides of each `#if`.
struct Walk {
    /// The texts that are being read, the innermost last.
    open: Vec<Text>,
    /// Files that include each other through `..` have endless paths, so each text is entered only once.
    seen: BTreeSet<Bytes>,
    /// The definitions so far. `None` once a file has been passed over, since that may define anything.
    macros: Option<Macros>,
}

struct Text {
    directory: PathBuf,
    lines: std::vec::IntoIter<Vec<u8>>,
    last_line: Vec<u8>,
    /// What is left of the names in that line's `__has_include` probes.
    probed: Vec<Name>,
}

impl Walk {
    fn enter(&mut self, directory: PathBuf, text: &Bytes) {
        if self.seen.insert(text.clone()) {
            let lines = Vec::from_iter(directives::lines(text).map(|(_, line)| line)).into_iter();
            self.open.push(Text { directory, lines, last_line: Vec::new(), probed: Vec::new() });
        }
    }

    /// The next name, after the directory of its text, and whether it is included or only probed.
    fn next_name(&mut self) -> Option<(PathBuf, Name, bool)> {
        loop {
            let text = self.open.last_mut()?;
            if let Some(name) = text.probed.pop() {
                return Some((text.directory.clone(), name, false));
            }
            let Some(line) = text.lines.next() else {
                self.open.pop();
                continue;
            };
            if let Some(macros) = self.macros.as_mut().filter(|macros| !macros.skips_default(&text.last_line, &line)) {
                macros.note(&line);
            }
            let directive = directives::interpret(&line);
            text.last_line = line;
            let name = match directive {
                Some(Directive::Include(name)) => Some(name),
                Some(Directive::Computed(tokens)) => {
                    let names = self.macros.as_ref().and_then(|macros| macros.names(&tokens, false));
                    let names = names.filter(|names| names.len() <= 1);
                    self.macros.take_if(|_| names.is_none());
                    names.and_then(|mut names| names.pop_first())
                }
                Some(Directive::HasInclude(_, probes)) => {
                    text.probed.extend(probes.into_iter().rev().filter_map(|probe| Some(probe.literal?.0)));
                    None
                }
                None => None,
            };
            if let Some(name) = name {
                return Some((text.directory.clone(), name, true));
            }
        }
    }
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

    const QUOTING: &str = "-DQUOTE(x)=#x -DQ(x)=QUOTE(x)";

    #[test]
    fn a_name_is_followed_through_macros() {
        let source = "#include Q(ROOT/a.h)\n#ifndef OTHER\n#define OTHER <c.h>\n#endif\n#include OTHER\n#include NEXT";
        let files = [("/app/a.h", "#define NEXT Q(ROOT/d.h)"), ("b.h", ""), ("c.h", ""), ("/app/d.h", "")];
        let found = answers(source, &format!("{QUOTING} -D ROOT=/app -DOTHER=\"b.h\""), &files);
        assert_eq!(found, ["/app/a.h", "b.h", "/app/d.h"]);
    }

    #[test]
    fn a_file_that_is_named_like_a_macros_argument_is_not_sent() {
        let files = [("HEADER", ""), ("sort.h", ""), ("lib/sort.h", ""), ("a.h", "#undef NAME\n#define NAME scan")];
        let sent = |source| answers(source, &format!("{QUOTING} -DNAME=sort"), &files);
        assert_eq!(sent("#include HEADER\n#include F(NAME.h)"), [""; 0]);
        assert_eq!(sent("#define F(name) Q(lib/name)\n#include F(NAME.h)"), ["lib/sort.h"]);
        assert_eq!(sent("#include QUOTE(NAME.h)"), ["NAME.h!"]);
        assert_eq!(sent("#include <a.h>\n#include Q(NAME.h)"), ["a.h"]);
        assert_eq!(sent("#ifndef __OWN\n#define __OWN sort\n#endif\n#include Q(__OWN.h)"), [""; 0]);
        assert_eq!(sent("#include Q(__VENDOR/a.h)\n#include Q(NAME.h)"), [""; 0]);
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
