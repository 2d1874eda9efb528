//! Finds the places in a text where it names another file, whether or not a condition would skip them.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bstr::ByteSlice;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub path: PathBuf,
    /// In quotes, and so looked for beside the text first.
    pub quoted: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Directive {
    Include(Name),
    /// An `#include` of whatever these tokens expand to.
    Computed(String),
    /// An `#if` or `#elif` that uses `__has_include`, with that text between the names.
    Condition(Vec<(String, Name)>, String),
}

impl Name {
    /// Reads a name in quotes or angle brackets, and gives what follows it.
    pub fn read(text: &[u8]) -> Option<(Self, &[u8])> {
        let between = |open, close| text.trim_ascii_start().strip_prefix(&[open])?.split_once_str(&[close]);
        let quoted = between(b'"', b'"');
        let (path, rest) = quoted.or_else(|| between(b'<', b'>'))?;
        Some((Self { path: OsStr::from_bytes(path).into(), quoted: quoted.is_some() }, rest))
    }
}

/// Each directive, and its bytes from the `#` to the end of its last line.
pub fn find(text: &[u8]) -> Vec<(Range<usize>, Directive)> {
    let (mut reader, mut found) = (Reader { text, at: 0 }, Vec::new());
    while reader.peek().is_some() {
        while reader.skip_comment() || reader.take_if(|byte| byte != b'\n' && byte.is_ascii_whitespace()).is_some() {}
        let start = reader.at;
        let is_directive = reader.skip(b"#") || reader.skip(b"%:");
        let line = reader.rest_of_line();
        if is_directive && let Some(directive) = interpret(&line) {
            found.push((start..reader.at, directive));
        }
        reader.take_if(|_| true);
    }
    found
}

fn interpret(line: &[u8]) -> Option<Directive> {
    let line = line.trim_ascii();
    let (keyword, operand) =
        line.split_at(line.iter().position(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_')?);
    match keyword {
        b"include" | b"include_next" | b"import" => Some(match Name::read(operand) {
            Some((name, _)) => Directive::Include(name),
            None => Directive::Computed(operand.trim_ascii().to_str_lossy().into()),
        }),
        b"if" | b"elif" => {
            let (mut parts, mut before, mut rest) = (Vec::new(), String::new(), line);
            while let Some((first, after)) = rest.split_once_str("__has_include") {
                before += &first.to_str_lossy();
                let operand = after.trim_ascii_start().strip_prefix(b"(").and_then(Name::read);
                match operand.and_then(|(name, after)| Some((name, after.trim_ascii_start().strip_prefix(b")")?))) {
                    Some((name, after)) => {
                        parts.push((std::mem::take(&mut before), name));
                        rest = after;
                    }
                    None => (before, rest) = (before + "__has_include", after),
                }
            }
            (!parts.is_empty()).then(|| Directive::Condition(parts, before + &rest.to_str_lossy()))
        }
        _ => None,
    }
}

/// Reads a text as the preprocessor does, with its spliced lines joined.
#[derive(Clone, Copy)]
struct Reader<'a> {
    text: &'a [u8],
    at: usize,
}

impl Reader<'_> {
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.text[self.at..] {
                [b'\\', b'\n', ..] => self.at += 2,
                [b'\\', b'\r', b'\n', ..] => self.at += 3,
                _ => return self.text.get(self.at).copied(),
            }
        }
    }

    fn take_if(&mut self, wanted: impl Fn(u8) -> bool) -> Option<u8> {
        self.peek().filter(|&byte| wanted(byte)).inspect(|_| self.at += 1)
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
            while self.take_if(|byte| byte != b'\n').is_some() {}
        } else if self.skip(b"/*") {
            while !self.skip(b"*/") && self.take_if(|_| true).is_some() {}
        } else {
            return false;
        }
        true
    }

    /// With a space for each comment.
    fn rest_of_line(&mut self) -> Vec<u8> {
        let (mut line, mut quote) = (Vec::new(), None);
        loop {
            if quote.is_none() && self.peek() == Some(b'/') && self.skip_comment() {
                line.push(b' ');
                continue;
            }
            let Some(byte) = self.take_if(|byte| byte != b'\n') else { return line };
            line.push(byte);
            match (quote, byte) {
                (None, b'"' | b'\'') => quote = Some(byte),
                (Some(_), b'\\') => line.extend(self.take_if(|byte| byte != b'\n')),
                (Some(open), _) if open == byte => quote = None,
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
        let text = "x;\n /* a\n */ # /**/ incl\\\nude \"a.h\" // b\r\n%:include<b.h>\n#include NAME(1) /* c */";
        let expected = [
            Directive::Include(name("a.h", true)),
            Directive::Include(name("b.h", false)),
            Directive::Computed("NAME(1)".into()),
        ];
        assert_eq!(directives(text), expected);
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
    fn a_condition_is_cut_around_its_names() {
        let parts = vec![("if defined(__has_include) && ".into(), name("a.h", false))];
        let found = directives("#if defined(__has_include) && __has_include( <a.h> ) + 1");
        assert_eq!(found, [Directive::Condition(parts, " + 1".into())]);
    }
}
