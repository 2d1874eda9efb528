//! OpenCL C's `printf`. What a launch prints is collected, and sent when it ends.

use std::ffi::{CStr, CString, c_char, c_int};
use std::slice::Chunks;
use std::sync::{Mutex, PoisonError};

use ferricl_abi::print;

/// The most that one launch may print. Past it, `printf` returns -1.
pub const BUFFER_BYTES: usize = 16 << 20;

static UNSENT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// Hands over what has been printed, if anything.
pub fn flush(send: impl FnOnce(&[u8])) {
    let text = std::mem::take(&mut *UNSENT.lock().unwrap_or_else(PoisonError::into_inner));
    if !text.is_empty() {
        send(&text);
    }
}

/// For a signal handler: it waits only briefly for another thread's `printf`.
pub fn with_unsent<T>(look: impl FnOnce(&[u8]) -> T) -> T {
    let text = (0..1000).find_map(|_| UNSENT.try_lock().inspect_err(|_| std::thread::yield_now()).ok());
    look(text.as_deref().map_or(&[], Vec::as_slice))
}

/// The [`print::Printf`] that kernels call.
pub unsafe extern "C" fn printf(format: *const c_char, arguments: *const u8, size: u32) -> i32 {
    // SAFETY: the compiler passes a string and a block of that size. A kernel that breaks this faults.
    let (format, arguments) = unsafe { (CStr::from_ptr(format), std::slice::from_raw_parts(arguments, size as usize)) };
    let Some(text) = render(format.to_bytes(), print::arguments(arguments)) else { return -1 };
    let mut unsent = UNSENT.lock().unwrap_or_else(PoisonError::into_inner);
    if unsent.len() + text.len() > BUFFER_BYTES {
        return -1;
    }
    unsent.extend(text);
    0
}

/// `None` if a conversion is invalid or has no argument.
fn render<'a>(mut format: &[u8], mut arguments: impl Iterator<Item = Chunks<'a, u8>>) -> Option<Vec<u8>> {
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
                    conversion.append(element, &mut text)?;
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

    fn append(&self, element: &[u8], text: &mut Vec<u8>) -> Option<()> {
        let mut word = [0; 8];
        word.get_mut(..element.len())?.copy_from_slice(element);
        let bits = u64::from_le_bytes(word);
        let unused = 64 - 8 * self.bytes.min(element.len());
        let real = element.try_into().map_or(f64::from_bits(bits), |bytes| f32::from_le_bytes(bytes).into());
        let format = self.for_c.as_ptr();
        // SAFETY: each argument has the type that its conversion takes. A string that the kernel made up faults.
        let print = |buffer: *mut c_char, size: usize| unsafe {
            Some(match self.specifier {
                b'd' | b'i' => libc::snprintf(buffer, size, format, (bits << unused).cast_signed() >> unused),
                b'o' | b'u' | b'x' | b'X' => libc::snprintf(buffer, size, format, bits << unused >> unused),
                b'a' | b'A' | b'e' | b'E' | b'f' | b'F' | b'g' | b'G' => libc::snprintf(buffer, size, format, real),
                b'c' => libc::snprintf(buffer, size, format, c_int::from(word[0])),
                b's' | b'p' => libc::snprintf(buffer, size, format, bits),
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
