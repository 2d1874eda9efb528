//! The files that a source may include, and which of their paths name the same one.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use ferricl_proto::v1::SourceFile;

pub struct Files<'a> {
    client: &'a mut dyn FnMut(&Path) -> Option<Bytes>,
    known: HashMap<PathBuf, Option<Bytes>>,
    /// The headers so far that say `#pragma once`, each with its directory.
    once: Vec<(PathBuf, Bytes)>,
}

impl<'a> Files<'a> {
    pub fn new(source: &SourceFile, headers: &[SourceFile], client: &'a mut dyn FnMut(&Path) -> Option<Bytes>) -> Self {
        // Of two headers with one name, the first counts.
        let given = headers.iter().rev().chain([source]);
        let known =
            given.map(|file| (normalise(as_path(&file.path)), file.contents.clone().map(end_last_line))).collect();
        Self { client, known, once: Vec::new() }
    }

    /// A file's bytes, at one address for all the paths of a header that says `#pragma once`.
    ///
    /// The client's links cannot be seen from here. So two such headers are one if they have the same text, and
    /// find the same text in what they include from their own directories.
    pub fn open(&mut self, path: &Path) -> Option<Bytes> {
        let contents = self.read(path)?;
        if !directives(&contents, b"pragma").any(|operand| operand.starts_with(b"once")) {
            return Some(contents);
        }
        let directory = path.parent().map(Path::to_owned).unwrap_or_default();
        let twins: Vec<_> = self.once.iter().filter(|(_, earlier)| *earlier == contents).cloned().collect();
        for (elsewhere, earlier) in twins {
            let operands = directives(&contents, b"include");
            let mut names = operands.filter_map(|name| name.strip_prefix(b"\"")?.split(|&byte| byte == b'"').next());
            let mut beside = |directory: &Path, name| self.read(&directory.join(as_path(name)));
            if names.all(|name| beside(&directory, name).is_none_or(|own| Some(own) == beside(&elsewhere, name))) {
                return Some(earlier);
            }
        }
        self.once.push((directory, contents.clone()));
        Some(contents)
    }

    fn read(&mut self, path: &Path) -> Option<Bytes> {
        self.known.entry(normalise(path)).or_insert_with(|| (self.client)(path).map(end_last_line)).clone()
    }
}

/// Clang finds a column quickly only on a line that ends. Without this, a source on one line takes quadratic time.
fn end_last_line(text: Bytes) -> Bytes {
    if text.ends_with(b"\n") { text } else { [&text[..], b"\n"].concat().into() }
}

/// What follows the keyword in each directive of one kind.
fn directives<'t>(text: &'t [u8], keyword: &'t [u8]) -> impl Iterator<Item = &'t [u8]> {
    let lines = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).split(|&byte| byte == b'\n');
    lines.filter_map(move |line| {
        Some(line.trim_ascii_start().strip_prefix(b"#")?.trim_ascii_start().strip_prefix(keyword)?.trim_ascii())
    })
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn normalise(path: &Path) -> PathBuf {
    path.components().filter(|&part| part != Component::CurDir).collect()
}
