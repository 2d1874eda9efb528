//! Decides which of the client's files a build may read. The compiler may run on someone else's machine, so it gets only
//! the files that the source can be seen to include.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use bstr::{BString, ByteSlice};
use bytes::Bytes;
use ferricl_proto::v1::BuildJob;
use ferricl_proto::v1::build_input::Input;

use crate::directives::{self, Directive, Name};
use crate::macros::Macros;
use crate::path::as_path;

pub struct Allowlist {
    /// The working directory and the `-I` directories.
    pub(crate) search: Vec<PathBuf>,
    /// Texts that have not been scanned yet, each with its directory. Most builds ask for no file, and scan nothing.
    unscanned: Vec<(PathBuf, Bytes)>,
    /// Every path that a directive seen so far could refer to.
    named: BTreeSet<PathBuf>,
    macros: Macros,
    /// The directives in which macros give the name, while that can be worked out: each one's directory and tokens.
    computed: BTreeSet<(PathBuf, BString)>,
    /// Every path that those could refer to, without its spaces, which each compiler puts between tokens in its own way.
    expanded: BTreeSet<PathBuf>,
    /// A text has been scanned since all of them were last expanded.
    is_stale: bool,
    /// The directories of the texts that have a directive whose names cannot be worked out.
    unknown: BTreeSet<PathBuf>,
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
        let sources = sources(job).map(|text| (PathBuf::new(), text.clone()));
        let headers = job.headers.iter().filter_map(|file| Some((directory_of(&file.path), file.contents.clone()?)));
        let unscanned = sources.chain(headers).collect();
        let texts = vec![bstr::join(" ", &job.options).into()];
        let objects = job.options.iter().filter(|option| ferricl_proto::ti::names_object(option));
        let named = objects.map(|path| tidy(as_path(path))).collect();
        let (macros, (computed, expanded, is_stale, unknown)) = (Macros::of_options(&job.options), Default::default());
        Self { search, unscanned, named, macros, computed, expanded, is_stale, unknown, texts }
    }

    /// Adds a file that the build has read, so that the files which it includes are allowed too.
    pub fn add(&mut self, path: &[u8], text: Bytes) {
        self.unscanned.push((directory_of(path), text));
    }

    pub fn allows(&mut self, path: &[u8]) -> bool {
        while let Some((directory, text)) = self.unscanned.pop() {
            self.scan(&directory, text);
        }
        let (path, unspaced) = (&tidy(as_path(path)), without_spaces(as_path(path)));
        if self.named.contains(path) || self.expanded.contains(&unspaced) {
            return true;
        }
        // A later text may have defined a macro of an earlier one's directive.
        if std::mem::take(&mut self.is_stale) {
            std::mem::take(&mut self.computed)
                .into_iter()
                .for_each(|(directory, tokens)| self.expand(directory, tokens));
        }
        let mut names = self.unknown.iter().chain(&self.search).filter_map(|base| path.strip_prefix(base).ok());
        self.expanded.contains(&unspaced)
            || (!self.unknown.is_empty() && names.any(|name| self.could_spell(name.as_os_str().as_encoded_bytes())))
    }

    fn scan(&mut self, directory: &Path, text: Bytes) {
        let (mut names, mut computed) = (Vec::new(), Vec::new());
        for (_, line) in directives::lines(&text) {
            self.macros.note(&line);
            match directives::interpret(&line) {
                Some(Directive::Include(name)) => names.push(name),
                Some(Directive::Computed(tokens)) => computed.push(tokens),
                Some(Directive::HasInclude(_, probes)) => {
                    for probe in probes {
                        match probe.literal {
                            Some((name, _)) => names.push(name),
                            // The operand may be the macro's parameter.
                            None if line.starts_with(b"define") => _ = self.unknown.insert(directory.to_owned()),
                            None => computed.push(probe.operand),
                        }
                    }
                }
                None => {}
            }
        }
        self.named.extend(paths(&self.search, directory, names));
        computed.into_iter().for_each(|tokens| self.expand(directory.to_owned(), tokens));
        self.texts.push(text);
        self.is_stale = true;
    }

    fn expand(&mut self, directory: PathBuf, tokens: BString) {
        let Some(names) = self.macros.names(&tokens, true) else {
            self.unknown.insert(directory);
            return;
        };
        // A vendor's compiler may have macros of any name.
        if names.is_empty() && self.macros.paste() {
            self.unknown.insert(directory.clone());
        }
        self.expanded.extend(paths(&self.search, &directory, names).iter().map(|it| without_spaces(it)));
        self.computed.insert((directory, tokens));
    }

    /// Whether the preprocessor could have put `name` together from the words that it has seen, and its own numbers.
    fn could_spell(&self, name: &[u8]) -> bool {
        let is_number = |word: &[u8]| word.iter().all(u8::is_ascii_digit);
        let seen =
            |word: &[u8]| is_number(word) || self.texts.iter().any(|text| words(text).any(|known| known == word));
        let written = |part: &[u8]| self.texts.iter().any(|text| text.windows(part.len()).any(|known| known == part));
        let pasted = |word: &[u8]| written(b"##") && (1..word.len()).any(|at| seen(&word[..at]) && seen(&word[at..]));
        words(name).all(|word| seen(word) || pasted(word)) && (!name.contains_str("..") || written(b"../"))
    }
}

pub(crate) fn sources(job: &BuildJob) -> impl Iterator<Item = &Bytes> {
    job.inputs.iter().filter_map(|input| match &input.input {
        Some(Input::Source(text)) => Some(text),
        _ => None,
    })
}

/// The paths at which a text in `directory` could find these names.
fn paths(search: &[PathBuf], directory: &Path, names: impl IntoIterator<Item = Name>) -> Vec<PathBuf> {
    let bases = || search.iter().map(PathBuf::as_path).chain([directory]);
    names.into_iter().flat_map(|name| bases().map(move |base| tidy(base.join(&name.path)))).collect()
}

fn without_spaces(path: &Path) -> PathBuf {
    tidy(as_path(&path.as_os_str().as_encoded_bytes().replace(" ", "")))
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
    fn a_macro_reaches_only_what_it_can_become() {
        let source = "#include Q(ROOT/inc_vendor.h)\n#if __has_include(Q(b.h))\n// etc passwd app notes";
        let options = "-DQUOTE(x)=#x -DQ(x)=QUOTE(x) -D ROOT=/opt/app";
        assert!(allows(source, options, "/opt/app/inc_vendor.h") && allows(source, options, "b.h"));
        for path in ["/opt/app/notes.h", "/opt/app/../inc_vendor.h", "/etc/passwd", "inc_vendor.h"] {
            assert!(!allows(source, options, path), "{path}");
        }
    }

    #[test]
    fn a_header_may_define_the_macro_of_an_earlier_text() {
        let inputs = vec![BuildInput { input: Some(Input::Source("#include <a.h>\n#include NEXT".into())) }];
        let mut allowlist = Allowlist::new(&BuildJob { inputs, ..BuildJob::default() });
        assert!(allowlist.allows(b"a.h") && !allowlist.allows(b"b.h"));
        allowlist.add(b"a.h", "#define NEXT < b.h >".into());
        assert!(allowlist.allows(b"b.h") && allowlist.allows(b" b.h "));
    }

    #[test]
    fn a_name_that_depends_on_the_compiler_must_be_made_of_the_sources_words() {
        let source = "#define NAME(bits) <f##bits.h>\n#include NAME(PICK(__ENDIAN_LITTLE__, 32))\n#include __FILE__";
        assert!(allows(source, "", "f32.h") && !allows(source, "", "g32.h"));
        assert!(!allows("#define NAME(bits) <f.bits.h>\n#include NAME(__X) // 32", "", "f32.h"));
    }

    #[test]
    fn any_macro_of_the_compilers_may_choose_the_name() {
        let options = "-DJOIN(a,b)=a##b -DJ(a,b)=JOIN(a,b) -DQUOTE(x)=#x -DQ(x)=QUOTE(x) -DH_1=<a.h> -DH_0=<b.h>";
        for (source, path) in [
            ("#if __has_include(J(H_, cl_khr_fp64))", "a.h"),
            ("#include J(H_, VENDORS_OWN)", "a.h"),
            (
                "#ifndef __ENDIAN_LITTLE__\n#define __ENDIAN_LITTLE__ 0\n#endif\n#include J(H_, __ENDIAN_LITTLE__)",
                "a.h",
            ),
            ("#include Q(J(v, CL_VERSION_1_2)/a.h)", "v120/a.h"),
        ] {
            assert!(allows(source, options, path) && !allows(source, options, "notes.h"), "{source}");
        }
    }
}
