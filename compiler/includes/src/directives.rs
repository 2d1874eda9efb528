//! Finds the directives that name another file, including those that an `#if` would skip.

use std::ops::Range;
use std::path::PathBuf;

use bstr::{BString, ByteSlice};

use crate::path::as_path;

const HAS_INCLUDE: &str = "__has_include";
const MOST_OPERAND_BYTES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub path: PathBuf,
    /// A quoted name is first looked for in the directory of the file that includes it.
    pub quoted: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Directive {
    Include(Name),
    /// An `#include` of whatever these tokens expand to.
    Computed(BString),
    /// An `#if`, `#elif` or `#define` that uses `__has_include`: its text after the `#`, and each use.
    HasInclude(Vec<u8>, Vec<Probe>),
}

/// One `__has_include(...)` or `__has_include_next(...)`.
#[derive(Debug, PartialEq, Eq)]
pub struct Probe {
    /// The file, and the bytes of the directive's text that the probe takes up. `None` if a macro gives the name.
    pub literal: Option<(Name, Range<usize>)>,
    pub is_next: bool,
    /// What is between its brackets.
    pub operand: BString,
}

impl Name {
    /// Reads a name in quotes or angle brackets, and returns it with the text that follows.
    pub fn read(text: &[u8]) -> Option<(Self, &[u8])> {
        let between = |open, close| text.trim_ascii_start().strip_prefix(&[open])?.split_once_str(&[close]);
        let quoted = between(b'"', b'"');
        let (path, rest) = quoted.or_else(|| between(b'<', b'>'))?;
        Some((Self { path: as_path(path).into(), quoted: quoted.is_some() }, rest))
    }
}

/// Returns each directive that names a file, with its position.
pub fn find(text: &[u8]) -> Vec<(Range<usize>, Directive)> {
    lines(text).filter_map(|(range, line)| Some((range, interpret(&line)?))).collect()
}

/// Every directive's position, from the `#` to the end of its last line, and its text after the `#`.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = (Range<usize>, Vec<u8>)> {
    let (mut reader, mut line) = (Reader { text, at: 0 }, Vec::new());
    reader.skip("\u{feff}".as_bytes());
    std::iter::from_fn(move || {
        while reader.peek().is_some() {
            if let Some(range) = reader.next_line(&mut line) {
                return Some((range, line.trim_ascii().to_vec()));
            }
        }
        None
    })
}

/// Blanks the lines that mean nothing to the preprocessor. The others keep their numbers.
pub fn without_code(text: &[u8]) -> Vec<u8> {
    let (mut reader, mut kept, mut line) = (Reader { text, at: 0 }, Vec::new(), Vec::new());
    while reader.peek().is_some() {
        let from = reader.at;
        let is_kept = reader.next_line(&mut line).is_some() || line.contains_str("_Pragma");
        kept.extend(text[from..reader.at].iter().filter(|byte| is_kept || matches!(byte, b'\n' | b'\r')));
    }
    kept
}

pub(crate) fn interpret(line: &[u8]) -> Option<Directive> {
    let (keyword, operand) =
        line.split_at(line.iter().position(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_')?);
    match keyword {
        b"include" | b"include_next" | b"import" => Some(match Name::read(operand) {
            Some((name, _)) => Directive::Include(name),
            None => Directive::Computed(operand.trim_ascii().into()),
        }),
        b"if" | b"elif" | b"define" => {
            let probes = Vec::from_iter(line.find_iter(HAS_INCLUDE).filter_map(|start| probe(line, start)));
            (!probes.is_empty()).then(|| Directive::HasInclude(line.to_vec(), probes))
        }
        _ => None,
    }
}

fn probe(line: &[u8], start: usize) -> Option<Probe> {
    let after = &line[start + HAS_INCLUDE.len()..];
    let operand = after.strip_prefix(b"_next").unwrap_or(after).trim_ascii_start().strip_prefix(b"(")?;
    let literal = Name::read(operand)
        .and_then(|(name, rest)| Some((name, start..line.len() - rest.trim_ascii_start().strip_prefix(b")")?.len())));
    let mut depth = 1;
    let is_inside = |byte: &&u8| {
        depth += i32::from(**byte == b'(') - i32::from(**byte == b')');
        depth > 0
    };
    let operand = operand.iter().take(MOST_OPERAND_BYTES).take_while(is_inside).copied().collect();
    Some(Probe { literal, is_next: after.starts_with(b"_next"), operand })
}

/// Reads a text as the preprocessor does: a backslash at the end of a line, even before spaces, joins it to the next.
#[derive(Clone, Copy)]
struct Reader<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    fn peek(&mut self) -> Option<u8> {
        while let [b'\\', rest @ ..] = &self.text[self.at..] {
            let spaces = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
            match rest[spaces..] {
                [b'\r', b'\n', ..] => self.at += spaces + 3,
                [b'\n' | b'\r', ..] => self.at += spaces + 2,
                _ => break,
            }
        }
        self.text.get(self.at).copied()
    }

    fn take_if(&mut self, wanted: impl Fn(u8) -> bool) -> Option<u8> {
        self.peek().filter(|&byte| wanted(byte)).inspect(|_| self.at += 1)
    }

    fn take_within_line(&mut self) -> Option<u8> {
        self.take_if(|byte| !matches!(byte, b'\n' | b'\r'))
    }

    /// Takes the bytes before the next one that could open or close a line, a comment or a quotation.
    fn take_ordinary(&mut self) -> &'a [u8] {
        let is_special = |byte: &u8| matches!(byte, b'\n' | b'\r' | b'\\' | b'/' | b'*' | b'"' | b'\'' | b'<' | b'>');
        self.text[self.at..].split(is_special).next().inspect(|run| self.at += run.len()).unwrap_or_default()
    }

    fn skip(&mut self, word: &[u8]) -> bool {
        let mut ahead = *self;
        let found = word.iter().all(|&wanted| ahead.take_if(|byte| byte == wanted).is_some());
        if found {
            *self = ahead;
        }
        found
    }

    fn skip_comment(&mut self) -> bool {
        if self.skip(b"//") {
            while self.take_within_line().is_some() {}
        } else if self.skip(b"/*") {
            while !self.skip(b"*/") && self.take_if(|_| true).is_some() {}
        } else {
            return false;
        }
        true
    }

    /// Moves past a line, and returns its position if it is a directive.
    fn next_line(&mut self, line: &mut Vec<u8>) -> Option<Range<usize>> {
        while self.skip_comment() || self.take_if(|byte| matches!(byte, b' ' | b'\t' | 0xb | 0xc)).is_some() {}
        let start = self.at;
        let is_directive = self.skip(b"#") || self.skip(b"%:") || self.skip(b"??=");
        self.read_line(line, is_directive);
        let range = start..self.at;
        self.take_if(|_| true);
        is_directive.then_some(range)
    }

    /// Puts the rest of the line in `line`, with a space for each comment.
    fn read_line(&mut self, line: &mut Vec<u8>, is_directive: bool) {
        let mut closing = None;
        line.clear();
        loop {
            line.extend(self.take_ordinary());
            if closing.is_none() && self.peek() == Some(b'/') && self.skip_comment() {
                line.push(b' ');
                continue;
            }
            let Some(byte) = self.take_within_line() else { return };
            line.push(byte);
            match (closing, byte) {
                (None, b'"' | b'\'') => closing = Some(byte),
                // Two slashes in a file's name start no comment.
                (None, b'<') if is_directive && line.trim_ascii_start().starts_with(b"include") => closing = Some(b'>'),
                (Some(_), b'\\') => line.extend(self.take_within_line()),
                _ if closing == Some(byte) => closing = None,
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn directives(text: &str) -> Vec<Directive> {
        find(text.as_bytes()).into_iter().map(|(_, directive)| directive).collect()
    }

    fn name(path: &str, quoted: bool) -> Name {
        Name { path: path.into(), quoted }
    }

    #[test]
    fn comments_and_splices_do_not_hide_a_directive() {
        let text = "x;\n /* a\n */ # /**/ incl\\\nude \"a.h\" // b\r\n%:include\\ \t\n<b.h>\n#include NAME(1) /* c */";
        let expected = [
            Directive::Include(name("a.h", true)),
            Directive::Include(name("b.h", false)),
            Directive::Computed("NAME(1)".into()),
        ];
        assert_eq!(directives(text), expected);
    }

    #[test]
    fn a_text_without_its_code_keeps_its_directives_and_their_lines() {
        let text = b"int a; /*\n#if 0\n*/\n#define B \\\n 1\nf(\n\"#\");\n_Pragma(\"once\")\n #endif";
        assert_eq!(without_code(text).as_bstr(), "\n\n\n#define B \\\n 1\n\n\n_Pragma(\"once\")\n #endif");
    }

    #[test]
    fn comments_and_strings_hold_no_directive() {
        assert_eq!(
            directives("/*\n#include <a>\n*/ x = \"\\\n#include <b>\"; // \\\n#include <c>\ny; #include <d>"),
            []
        );
        assert_eq!(directives("x = \"/*\";\n#include <e>\n/* */"), [Directive::Include(name("e", false))]);
    }

    #[test]
    fn a_file_may_start_with_a_byte_order_mark_and_end_its_lines_in_any_way() {
        let found = directives("\u{feff}#include <a>\r// b\r??=include <b>\r\n#include <c//d>\n#include <e/*f>\n");
        assert_eq!(found, ["a", "b", "c//d", "e/*f"].map(|path| Directive::Include(name(path, false))));
    }

    #[test]
    fn each_probe_of_a_condition_is_found() {
        let line = "if defined(__has_include) && __has_include( <a.h> ) + __has_include_next(F(NAME))";
        let probes = vec![
            Probe { literal: Some((name("a.h", false), 29..51)), is_next: false, operand: " <a.h> ".into() },
            Probe { literal: None, is_next: true, operand: "F(NAME)".into() },
        ];
        assert_eq!(directives(&format!("#{line}")), [Directive::HasInclude(line.into(), probes)]);
    }
}
