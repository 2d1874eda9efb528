//! Works out which files an `#include` of macros can name.
//!
//! No `#if` is evaluated, so a macro may have several definitions. The directive is expanded with each of them in turn.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bstr::ByteSlice;
use bytes::Bytes;

use crate::directives::{self, Name};

/// The bytes of tokens that all the expansions of one directive may handle, and how deeply their arguments may nest.
const MOST_BYTES: usize = 64 << 10;
const MOST_DEPTH: usize = 32;

/// What follows a macro's name in its `#define`. `None` stands for its not being defined.
type Definition = Option<Vec<u8>>;

#[derive(Default)]
pub struct Macros(BTreeMap<Vec<u8>, BTreeSet<Definition>>);

impl Macros {
    pub fn of_options(options: &[Bytes]) -> Self {
        let (mut options, mut macros) = (options.iter(), Self::default());
        while let Some(option) = options.next() {
            let Some((letter @ (b"-D" | b"-U"), joined)) = option.split_at_checked(2) else { continue };
            let operand = if joined.is_empty() { options.next().map_or(joined, |next| next) } else { joined };
            let (name, value) = operand.split_once_str("=").unwrap_or((operand, b"1"));
            let keyword: &[u8] = if letter == b"-D" { b"#define" } else { b"#undef" };
            directives::lines(&bstr::join(" ", [keyword, name, value])).for_each(|(_, line)| macros.note(&line));
        }
        macros
    }

    /// Takes in a directive, if it is a `#define` or an `#undef`.
    pub fn note(&mut self, line: &[u8]) {
        let (name, definition) = match split(line) {
            (b"define", name, rest) => (name, Some(rest.to_vec())),
            (b"undef", name, _) => (name, None),
            _ => return,
        };
        self.0.entry(name.to_vec()).or_default().insert(definition);
    }

    /// Whether some definition joins tokens, and so could make a name out of any macro of the compiler's.
    pub fn paste(&self) -> bool {
        self.0.values().flatten().flatten().any(|body| body.contains_str("##"))
    }

    /// Whether these two directives give a default to a macro that is defined already, or may be by the compiler.
    pub fn skips_default(&self, condition: &[u8], line: &[u8]) -> bool {
        matches!((split(condition), split(line)), ((b"ifndef", tested, _), (b"define", name, _))
            if tested == name && self.0.get(name).map_or(may_be_predefined(name), |known| !known.contains(&None)))
    }

    /// Every name that `tokens` can become. `None` if that depends on the compiler's own macros, or takes too long.
    ///
    /// With `may_skip`, any of the definitions may also have been skipped, or be yet to come.
    pub fn names(&self, tokens: &[u8], may_skip: bool) -> Option<BTreeSet<Name>> {
        let mut expansion = Expansion { macros: self, chosen: BTreeMap::new(), bytes_left: MOST_BYTES };
        let (mut untried, mut names) = (vec![BTreeMap::new()], BTreeSet::new());
        while let Some(chosen) = untried.pop() {
            expansion.chosen = chosen;
            match expansion.expand(tokenize(tokens), 0) {
                Ok(expanded) => names.extend(Name::read(&spell(&expanded)).map(|(name, _)| name)),
                Err(Stop::Choose(name)) => {
                    for definition in self.0[name].iter().map(Option::as_deref).chain(may_skip.then_some(None)) {
                        expansion.spend(1 + expansion.chosen.len()).ok()?;
                        untried.push(expansion.chosen.clone().into_iter().chain([(name, definition)]).collect());
                    }
                }
                Err(Stop::Invalid) => {}
                Err(Stop::Unknown) => return None,
            }
        }
        Some(names)
    }
}

/// A directive's keyword, its next word, and the rest.
fn split(line: &[u8]) -> (&[u8], &[u8], &[u8]) {
    let end_of_word = |text: &[u8]| text.iter().take_while(|&&byte| is_letter(byte)).count();
    let (keyword, operand) = line.split_at(end_of_word(line));
    let operand = operand.trim_ascii_start();
    let (name, rest) = operand.split_at(end_of_word(operand));
    (keyword, name, rest)
}

/// Whether it is named as OpenCL C's own macros are, or as an extension is.
fn may_be_predefined(name: &[u8]) -> bool {
    const PREFIXES: [&str; 7] = ["__", "CL_", "CLK_", "DBL_", "FLT_", "FP_", "HALF_"];
    let is_extension = name.strip_prefix(b"cl_").is_some_and(|vendor_and_name| vendor_and_name.contains(&b'_'));
    is_extension || PREFIXES.iter().any(|prefix| name.starts_with_str(prefix))
}

fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

#[derive(Clone, Default)]
struct Token {
    text: Vec<u8>,
    follows_space: bool,
    /// It is a macro's name within that macro's own body, where it is not expanded again.
    is_final: bool,
}

fn tokenize(mut text: &[u8]) -> Vec<Token> {
    let mut tokens = Vec::new();
    loop {
        let rest = text.trim_ascii_start();
        let length = match rest {
            [] => return tokens,
            [b'#', b'#', ..] => 2,
            [b'"', within @ ..] => within.find_byte(b'"').map_or(1, |end| end + 2),
            // A number takes in the letters and dots after it, as in `3d.h`.
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
                rest.iter().take_while(|&&byte| is_letter(byte) || byte == b'.').count()
            }
            _ => rest.iter().take_while(|&&byte| is_letter(byte)).count().max(1),
        };
        tokens.push(Token { text: rest[..length].to_vec(), follows_space: rest.len() < text.len(), is_final: false });
        text = &rest[length..];
    }
}

fn spell(tokens: &[Token]) -> Vec<u8> {
    let spaced = tokens.iter().flat_map(|token| token.follows_space.then_some(&b' ').into_iter().chain(&token.text));
    Vec::from_iter(spaced.copied()).trim_ascii().to_vec()
}

/// Why an expansion did not finish.
enum Stop<'a> {
    /// It has met a macro for which no definition has been chosen.
    Choose(&'a [u8]),
    /// The compiler would refuse it.
    Invalid,
    Unknown,
}

struct Expansion<'a> {
    macros: &'a Macros,
    chosen: BTreeMap<&'a [u8], Option<&'a [u8]>>,
    bytes_left: usize,
}

/// By the name of each parameter.
type Arguments<'a> = BTreeMap<&'a [u8], Vec<Token>>;

impl<'a> Expansion<'a> {
    fn spend(&mut self, bytes: usize) -> Result<(), Stop<'a>> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(Stop::Unknown)?;
        Ok(())
    }

    fn definition(&self, token: &Token) -> Result<Option<&'a [u8]>, Stop<'a>> {
        let definition = match self.macros.0.get_key_value(&token.text) {
            _ if token.is_final => return Ok(None),
            Some((name, _)) => self.chosen.get(&name[..]).copied().ok_or(Stop::Choose(name))?,
            None => None,
        };
        if definition.is_none() && may_be_predefined(&token.text) { Err(Stop::Unknown) } else { Ok(definition) }
    }

    fn expand(&mut self, tokens: Vec<Token>, depth: usize) -> Result<Vec<Token>, Stop<'a>> {
        if depth > MOST_DEPTH {
            return Err(Stop::Unknown);
        }
        self.spend(tokens.iter().map(|token| token.text.len()).sum())?;
        let (mut input, mut output) = (VecDeque::from(tokens), Vec::new());
        while let Some(token) = input.pop_front() {
            let is_call = input.front().is_some_and(|next| next.text == b"(");
            let (body, arguments) = match self.definition(&token)? {
                Some([b'(', rest @ ..]) if is_call => {
                    let (parameters, body) = rest.split_once_str(")").ok_or(Stop::Invalid)?;
                    self.spend(parameters.len())?;
                    (body, take_arguments(parameters, &mut input).ok_or(Stop::Invalid)?)
                }
                Some([b'(', ..]) | None => {
                    output.push(token);
                    continue;
                }
                Some(body) => (body, Arguments::new()),
            };
            let replacement = self.substitute(&token, body, &arguments, depth)?;
            replacement.into_iter().rev().for_each(|token| input.push_front(token));
        }
        Ok(output)
    }

    /// The body of the macro that `name` calls, with its arguments put in.
    fn substitute(
        &mut self,
        name: &Token,
        body: &[u8],
        arguments: &Arguments<'_>,
        depth: usize,
    ) -> Result<Vec<Token>, Stop<'a>> {
        self.spend(1 + body.len())?;
        let (mut body, mut output, mut pastes) = (tokenize(body).into_iter().peekable(), Vec::<Token>::new(), false);
        let argument = |token: &Token| arguments.get(&token.text[..]);
        while let Some(token) = body.next() {
            let is_pasted = pastes || body.peek().is_some_and(|next| next.text == b"##");
            let mut part = match (&token.text[..], argument(&token), body.peek().and_then(argument)) {
                (b"##", ..) => {
                    pastes = true;
                    continue;
                }
                (b"#", _, Some(quoted)) => {
                    body.next();
                    let text = bstr::concat([b"\"", &spell(quoted).replace("\"", "\\\"")[..], b"\""]);
                    vec![Token { text, ..Token::default() }]
                }
                (_, Some(argument), _) if is_pasted => argument.clone(),
                (_, Some(argument), _) => self.expand(argument.clone(), depth + 1)?,
                _ => vec![Token { is_final: token.text == name.text, ..token.clone() }],
            };
            self.spend(part.iter().map(|token| token.text.len()).sum())?;
            // An empty argument is still one side of a `##`.
            part.resize(part.len().max(1), Token::default());
            part[0].follows_space = token.follows_space;
            match output.last_mut().filter(|_| std::mem::take(&mut pastes)) {
                // Compilers differ over `, ## __VA_ARGS__`.
                Some(last) if last.text == b"," => return Err(Stop::Unknown),
                Some(last) => (last.text, last.is_final) = ([&last.text[..], &part.remove(0).text].concat(), false),
                None => {}
            }
            output.extend(part);
        }
        output.retain(|token| !token.text.is_empty());
        output.iter_mut().take(1).for_each(|first| first.follows_space = name.follows_space);
        Ok(output)
    }
}

/// Takes a call's arguments, with their brackets, from the front of `input`.
fn take_arguments<'a>(parameters: &'a [u8], input: &mut VecDeque<Token>) -> Option<Arguments<'a>> {
    let mut names = Vec::from_iter(parameters.split_str(",").map(<[u8]>::trim_ascii));
    let variadic = names.last()?.strip_suffix(b"...").map(<[u8]>::trim_ascii);
    if let Some(name) = variadic {
        *names.last_mut()? = if name.is_empty() { b"__VA_ARGS__" } else { name };
    }
    let (mut values, mut depth) = (vec![Vec::new()], 0_usize);
    input.pop_front();
    loop {
        let token = input.pop_front()?;
        match &token.text[..] {
            b")" if depth == 0 => break,
            b"," if depth == 0 && (variadic.is_none() || values.len() < names.len()) => {
                values.push(Vec::new());
                continue;
            }
            b"(" => depth += 1,
            b")" => depth -= 1,
            _ => {}
        }
        values.last_mut()?.push(token);
    }
    values.extend((variadic.is_some() && values.len() < names.len()).then(Vec::new));
    (values.len() == names.len()).then(|| names.into_iter().zip(values).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUOTING: &str = "#define QUOTE(x) #x\n#define Q(x) QUOTE(x)\n#define PASTE(a, b) a##b\n";

    fn names(definitions: &str, tokens: &str) -> Option<String> {
        let mut macros = Macros::of_options(&["-D".into(), "ROOT=/app".into(), "-DON".into()]);
        directives::lines(format!("{QUOTING}{definitions}").as_bytes()).for_each(|(_, line)| macros.note(&line));
        let names = macros.names(tokens.as_bytes(), false)?;
        Some(Vec::from_iter(names.iter().map(|name| name.path.to_str().unwrap())).join("|"))
    }

    #[test]
    fn names_are_those_of_the_c_preprocessor() {
        for (definitions, tokens, expected) in [
            ("", "Q(ROOT/a.h)", "/app/a.h"),
            ("", "QUOTE(ROOT/a.h)", "ROOT/a.h"),
            ("", "Q( my  ROOT/vON.ON )", "my /app/vON.1"),
            ("#define h no", "Q(3d.h)", "3d.h"),
            ("#define F(name) Q(lib/name)", "F(a.h)", "lib/a.h"),
            ("#define F(bits) <PASTE(f, bits).h>", "F(ON)", "f1.h"),
            ("", "Q(PASTE(ON, )/PASTE(RO, OT)/PASTE(ON, E).h)", "1//app/ONE.h"),
            ("#define REST(a, ...) #__VA_ARGS__", "REST((a, b), c,d.h)", "c,d.h"),
            ("#define LATER Q\n#define NONE() a.h", "LATER(NONE())", "a.h"),
            ("#define lib lib/v2", "Q(lib/Q.h)", "lib/v2/Q.h"),
            ("#define A \"a.h\" // one\n#define A <b.h>\n#undef A", "A", "a.h|b.h"),
            ("", "UNDEFINED(a.h)", ""),
            ("", "Q(a.h, b.h)", ""),
        ] {
            assert_eq!(names(definitions, tokens).as_deref(), Some(expected), "{tokens}");
        }
    }

    #[test]
    fn what_cannot_be_worked_out_quickly_is_unknown() {
        assert_eq!(names("", "Q(v/__OPENCL_VERSION__/a.h)"), None);
        assert_eq!(names("#define A Q(B)\n#define B Q(A)", "A"), None);
        let doubling: String = (0..40).map(|n| format!("#define M{n} M{0} M{0}\n", n + 1)).collect();
        assert_eq!(names(&doubling, "M0"), None);
    }
}
