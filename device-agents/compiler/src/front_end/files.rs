//! The files that a source may include, and which of their paths name the same one.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use ferricl_proto::v1::SourceFile;

pub struct Files<'a> {
    client: &'a mut dyn FnMut(&str) -> Option<Bytes>,
    known: HashMap<PathBuf, Option<Bytes>>,
    /// The headers so far that say `#pragma once`, each with its directory.
    once: Vec<(PathBuf, Bytes)>,
}

impl<'a> Files<'a> {
    pub fn new(source: &SourceFile, headers: &[SourceFile], client: &'a mut dyn FnMut(&str) -> Option<Bytes>) -> Self {
        // Of two headers with one name, the first counts.
        let given = headers.iter().rev().chain([source]);
        let known = given.map(|file| (normalise(&file.path), file.contents.clone())).collect();
        Self { client, known, once: Vec::new() }
    }

    /// A file's bytes, at one address for all the paths of a header that says `#pragma once`.
    ///
    /// The client's links cannot be seen from here. So two such headers are one if they have the same text, and
    /// find the same text in what they include from their own directories.
    pub fn open(&mut self, path: &str) -> Option<Bytes> {
        let contents = self.read(path)?;
        let text = String::from_utf8_lossy(&contents);
        if !directives(&text, "pragma").any(|operand| operand.starts_with("once")) {
            return Some(contents);
        }
        let directory = Path::new(path).parent().map(Path::to_owned).unwrap_or_default();
        let twins: Vec<_> = self.once.iter().filter(|(_, earlier)| *earlier == contents).cloned().collect();
        for (elsewhere, earlier) in twins {
            let mut names = directives(&text, "include").filter_map(|name| name.strip_prefix('"')?.split('"').next());
            let mut beside = |directory: &Path, name| self.read(&directory.join(name).to_string_lossy());
            if names.all(|name| beside(&directory, name).is_none_or(|own| Some(own) == beside(&elsewhere, name))) {
                return Some(earlier);
            }
        }
        self.once.push((directory, contents.clone()));
        Some(contents)
    }

    fn read(&mut self, path: &str) -> Option<Bytes> {
        self.known.entry(normalise(path)).or_insert_with(|| (self.client)(path)).clone()
    }
}

/// What follows the keyword in each directive of one kind.
fn directives<'t>(text: &'t str, keyword: &'t str) -> impl Iterator<Item = &'t str> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    lines.filter_map(move |line| Some(line.trim_start().strip_prefix('#')?.trim_start().strip_prefix(keyword)?.trim()))
}

pub fn normalise(path: &str) -> PathBuf {
    Path::new(path).components().filter(|&part| part != Component::CurDir).collect()
}
