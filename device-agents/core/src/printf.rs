//! Formats what a kernel passes to OpenCL C's `printf`.

use std::ffi::{CString, c_char, c_int};
use std::slice::Chunks;

/// The most that one launch may print. Past it, `printf` returns -1.
pub const BUFFER_BYTES: usize = 16 << 20;

/// Reads the string at one of the device's addresses.
pub type StringAt<'a> = &'a dyn Fn(u64) -> Option<CString>;

/// `None` if a conversion is invalid or has no argument.
pub fn render<'a>(
    mut format: &[u8],
    mut arguments: impl Iterator<Item = Chunks<'a, u8>>,
    string_at: StringAt,
) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    loop {
        text.extend(take_while(&mut format, |byte| byte != b'%'));
        format = match format {
            [] => return Some(text),
            [_, b'%', rest @ ..] => {
                text.push(b'%');
                rest
            }
            [_, rest @ ..] => {
                let (conversion, rest) = Conversion::parse(rest)?;
                for (index, element) in arguments.next()?.enumerate() {
                    text.extend((index > 0).then_some(b','));
                    conversion.append(element, string_at, &mut text)?;
                }
                rest
            }
        };
    }
}

fn take_while<'a>(text: &mut &'a [u8], wanted: impl Fn(u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *text) = text.split_at(text.iter().take_while(|&&byte| wanted(byte)).count());
    taken
}

struct Conversion {
    /// The same conversion for C's `printf`, of one element at its widest.
    for_c: CString,
    specifier: u8,
    /// How much of an integer its length modifier keeps.
    bytes: usize,
}

impl Conversion {
    /// Reads what follows a `%`.
    fn parse(mut rest: &[u8]) -> Option<(Self, &[u8])> {
        let layout = take_while(&mut rest, |byte| b"-+ #.0123456789".contains(&byte));
        // The argument itself tells whether it is a vector, and how long.
        take_while(&mut rest, |byte| byte == b'v' || byte.is_ascii_digit());
        let bytes = match take_while(&mut rest, |byte| b"hlzt".contains(&byte)) {
            b"hh" => 1,
            b"h" => 2,
            b"" | b"hl" => 4,
            _ => 8,
        };
        let (&specifier, rest) = rest.split_first()?;
        let length: &[u8] = if b"diouxX".contains(&specifier) { b"ll" } else { b"" };
        let for_c = CString::new([b"%", layout, length, &[specifier]].concat()).ok()?;
        Some((Self { for_c, specifier, bytes }, rest))
    }

    fn append(&self, element: &[u8], string_at: StringAt, text: &mut Vec<u8>) -> Option<()> {
        let mut word = [0; 8];
        word.get_mut(..element.len())?.copy_from_slice(element);
        let bits = u64::from_le_bytes(word);
        let unused = 64 - 8 * self.bytes.min(element.len());
        let real = match *element {
            [low, high] => half::f16::from_le_bytes([low, high]).to_f64(),
            [a, b, c, d] => f32::from_le_bytes([a, b, c, d]).into(),
            _ => f64::from_bits(bits),
        };
        let (format, string) =
            (self.for_c.as_ptr(), if self.specifier == b's' { string_at(bits)? } else { CString::default() });
        // SAFETY: each argument has the type that its conversion takes.
        let print = |buffer: *mut c_char, size: usize| unsafe {
            Some(match self.specifier {
                b'd' | b'i' => libc::snprintf(buffer, size, format, (bits << unused).cast_signed() >> unused),
                b'o' | b'u' | b'x' | b'X' => libc::snprintf(buffer, size, format, bits << unused >> unused),
                b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => libc::snprintf(buffer, size, format, real),
                b'c' => libc::snprintf(buffer, size, format, c_int::from(word[0])),
                b's' => libc::snprintf(buffer, size, format, string.as_ptr()),
                b'p' => libc::snprintf(buffer, size, format, bits),
                _ => return None,
            })
        };
        let length = usize::try_from(print(std::ptr::null_mut(), 0)?).ok()?;
        let start = text.len();
        (start + length <= BUFFER_BYTES).then(|| text.resize(start + length + 1, 0))?;
        print(text[start..].as_mut_ptr().cast(), length + 1)?;
        text.pop().map(drop)
    }
}
