//! Fetches the files that a source includes from the client, and points each directive at the copy.
//!
//! If the client lacks the file, the directive becomes an `#error`, so that it cannot open one of the server's files.
//! When a macro gives the name, only the vendor's preprocessor can expand it. A trial build prints each such name, and
//! then fails on purpose.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use ferricl_includes::directives::{self, Directive, Name};
use ferricl_proto::v1::SourceFile;

use super::options::Options;

const SOURCE_NAME: &str = "program.cl";

/// Each level of nested includes whose names come from macros takes one trial build, and one more confirms the result.
const MOST_ROUNDS: usize = 32;

/// The name of the copy of the text with this number.
pub fn file_name(number: usize) -> String {
    format!("ferricl-included-{number}.h")
}

struct Text {
    /// As the client would open it.
    path: PathBuf,
    bytes: Bytes,
    directives: Vec<(Range<usize>, Directive)>,
}

/// A directive, by the number of its text and its offset there.
type Position = (usize, usize);

pub struct Gatherer<'a> {
    options: &'a Options,
    client: &'a mut dyn FnMut(&Path) -> Option<Bytes>,
    headers: &'a [SourceFile],
    /// The first is the source.
    texts: Vec<Text>,
    by_path: HashMap<PathBuf, Option<usize>>,
    /// What each computed directive was last seen to name.
    computed: BTreeMap<Position, BTreeSet<String>>,
}

impl<'a> Gatherer<'a> {
    pub fn new(
        options: &'a Options,
        headers: &'a [SourceFile],
        client: &'a mut dyn FnMut(&Path) -> Option<Bytes>,
    ) -> Self {
        Self { options, client, headers, texts: Vec::new(), by_path: HashMap::new(), computed: BTreeMap::new() }
    }

    /// Returns the rewritten source and its included files. `log_of` runs a trial build and returns its log.
    pub fn gather(mut self, source: Bytes, mut log_of: impl FnMut(Vec<Bytes>) -> String) -> Vec<Bytes> {
        self.add(SOURCE_NAME.into(), source);
        for _ in 0..MOST_ROUNDS {
            let asking = self.rewrite_all(true);
            let mut directives = self.texts.iter().flat_map(|text| &text.directives);
            if !directives.any(|(_, directive)| matches!(directive, Directive::Computed(_))) {
                break;
            }
            let answers = read_answers(&log_of(asking));
            if std::mem::replace(&mut self.computed, answers) == self.computed {
                break;
            }
        }
        self.rewrite_all(false)
    }

    fn add(&mut self, path: PathBuf, bytes: Bytes) -> usize {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).map_or(bytes.clone(), |rest| bytes.slice_ref(rest));
        self.texts.push(Text { path, directives: directives::find(&bytes), bytes });
        self.texts.len() - 1
    }

    fn rewrite_all(&mut self, asking: bool) -> Vec<Bytes> {
        let mut rewritten = Vec::new();
        // Rewriting one text may fetch more.
        while rewritten.len() < self.texts.len() {
            rewritten.push(self.rewrite(rewritten.len(), asking).into());
        }
        rewritten
    }

    fn rewrite(&mut self, number: usize, asking: bool) -> Vec<u8> {
        let Text { path, bytes, directives } = &mut self.texts[number];
        let (bytes, directives, mut output) = (bytes.clone(), std::mem::take(directives), Vec::new());
        if number == 0 {
            output.extend(&self.options.definitions);
            output.extend(if asking { SPELL } else { "" }.bytes());
        }
        drop(writeln!(output, "#line 1 \"{}\"", printable(path.as_os_str().as_bytes())));
        let mut copied = 0;
        for (range, directive) in &directives {
            output.extend(&bytes[copied..range.start]);
            output.extend(self.replace((number, range.start), directive, asking).bytes());
            output.extend(bytes[range.clone()].iter().filter(|&&byte| byte == b'\n'));
            copied = range.end;
        }
        output.extend(&bytes[copied..]);
        output.extend(if number == 0 && asking { "\n\n#error only asking\n" } else { "\n" }.bytes());
        self.texts[number].directives = directives;
        output
    }

    fn replace(&mut self, position: Position, directive: &Directive, asking: bool) -> String {
        match directive {
            Directive::Include(name) => self.include(position.0, name),
            Directive::Computed(tokens) => {
                let names = self.computed.get(&position).cloned().unwrap_or_default();
                let line = match (names.first().and_then(|name| Name::read(name.as_bytes())), names.len()) {
                    (Some((name, _)), 1) => self.include(position.0, &name),
                    (_, 2..) => {
                        "#error ferricl cannot give a vendor's compiler an #include that names several files in turn"
                            .into()
                    }
                    _ if asking => String::new(),
                    _ => format!("#error \"`{}` does not name a file to include\"", printable(tokens)),
                };
                let (text, offset) = position;
                // The marker is split in two, so that it does not also appear in the source line that the log quotes.
                let question = format!(
                    "#pragma message(\"ferricl-\" \"names {text} {offset} \" FERRICL_SPELL({tokens}) \" ferricl-end\")\n"
                );
                if asking { question + &line } else { line }
            }
            Directive::HasInclude(line, probes) => {
                let (mut answered, mut copied) = (b"#".to_vec(), 0);
                for (name, range) in probes.iter().filter(|probe| !probe.is_next).flat_map(|probe| &probe.literal) {
                    answered.extend(line.get(copied..range.start).unwrap_or_default());
                    answered.extend(if self.find(position.0, name).is_some() { b" 1 " } else { b" 0 " });
                    copied = range.end;
                }
                String::from_utf8_lossy(&[&answered, &line[copied..]].concat()).into()
            }
        }
    }

    fn include(&mut self, from: usize, name: &Name) -> String {
        match self.find(from, name) {
            Some(number) => format!("#include \"{}\"", file_name(number)),
            None => format!("#error \"'{}' file not found\"", printable(name.path.as_os_str().as_bytes())),
        }
    }

    /// Looks where clang would, with embedded headers in the current directory.
    fn find(&mut self, from: usize, name: &Name) -> Option<usize> {
        let beside = name.quoted.then(|| self.texts[from].path.parent().unwrap_or(Path::new("")).to_owned());
        let embedded = (!self.headers.is_empty()).then(PathBuf::new);
        let named = self.options.search.iter().cloned();
        let mut dirs = beside.into_iter().chain(embedded).chain(named).chain([PathBuf::new()]);
        dirs.find_map(|dir| self.fetch(dir.join(&name.path)))
    }

    fn fetch(&mut self, path: PathBuf) -> Option<usize> {
        let key = simplify(&path);
        if let Some(&known) = self.by_path.get(&key) {
            return known;
        }
        let embedded = self.headers.iter().find(|header| simplify(OsStr::from_bytes(&header.path).as_ref()) == key);
        let bytes = embedded.map_or_else(|| (self.client)(&path), |header| header.contents.clone());
        let number = bytes.map(|bytes| self.add(path, bytes));
        self.by_path.insert(key, number);
        number
    }
}

const SPELL: &str = "#define FERRICL_QUOTE(...) #__VA_ARGS__\n#define FERRICL_SPELL(...) FERRICL_QUOTE(__VA_ARGS__)\n";

fn read_answers(log: &str) -> BTreeMap<Position, BTreeSet<String>> {
    let read = |line: &str| {
        let mut words = line.split_once("ferricl-names ")?.1.split_once(" ferricl-end")?.0.splitn(3, ' ');
        Some(((words.next()?.parse().ok()?, words.next()?.parse().ok()?), words.next()?.to_owned()))
    };
    let mut answers = BTreeMap::<_, BTreeSet<_>>::new();
    for (position, name) in log.lines().filter_map(read) {
        answers.entry(position).or_default().insert(name);
    }
    answers
}

/// One spelling for a file, so that two which include each other through `..` are fetched only once.
fn simplify(path: &Path) -> PathBuf {
    let mut parts = Vec::new();
    for part in path.components() {
        match (part, parts.last()) {
            (Component::CurDir, _) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.into_iter().collect()
}

/// Makes `text` safe to put inside a string literal.
fn printable(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(|c: char| c.is_control() || c == '"' || c == '\\', "?")
}
