//! Lets gRPC's C core, and so Python, C++ and Ruby, use a Unix socket with their defaults.
//!
//! They send the socket's path as the `:authority`, as in `run%2Fferricl%2Fadmin.sock`, and `h2` resets a stream whose
//! authority is not a host. The daemon never reads it, so its odd bytes become hyphens as they arrive. No length
//! changes, which keeps both ends' HPACK tables in step. Values in Huffman code pass untouched: that core sends none.

const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;

// RFC 9113, section 6.
const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;
const PRIORITY_BYTES: usize = 5;

const NAME: &[u8] = b":authority";

/// Its index in HPACK's static table.
const INDEX: usize = 1;

/// Follows the frames that a client sends, however reads divide them.
pub struct AuthorityFixer {
    /// Of the next frame. A padded header block's padding length counts as a part of it.
    head: Vec<u8>,
    /// What is left of this frame: bytes before its header block, the block, and bytes after it.
    before: usize,
    block: usize,
    after: usize,
    field: Field,
}

/// Where a header block has got to (RFC 7541, section 6). `Integer` is in the bytes that follow an integer's prefix.
#[derive(Clone, Copy)]
enum Field {
    Start,
    Integer { of: Meaning, value: usize, shift: u32 },
    NameLength,
    Name { left: usize, is_authority: bool },
    ValueLength { is_authority: bool },
    Value { left: usize, is_authority: bool },
}

/// What an integer stands for. `Alone` is the index of a whole field, or a table's size.
#[derive(Clone, Copy)]
enum Meaning {
    Alone,
    NameIndex,
    NameLength { is_plain: bool },
    ValueLength { is_authority: bool },
}

impl AuthorityFixer {
    pub fn new() -> Self {
        Self { head: Vec::new(), before: PREFACE_BYTES, block: 0, after: 0, field: Field::Start }
    }

    pub fn fix(&mut self, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            if self.before > 0 {
                take(&mut bytes, &mut self.before);
            } else if self.block > 0 {
                take(&mut bytes, &mut self.block).iter_mut().for_each(|byte| self.field = self.field.next(byte));
            } else if self.after > 0 {
                take(&mut bytes, &mut self.after);
            } else {
                self.head.extend_from_slice(take(&mut bytes, &mut 1));
                self.start_frame();
            }
        }
    }

    fn start_frame(&mut self) {
        let Some((&[high, middle, low, kind, flags, ..], padding)) = self.head.split_first_chunk::<FRAME_HEAD_BYTES>()
        else {
            return;
        };
        let length = usize::from(high) << 16 | usize::from(middle) << 8 | usize::from(low);
        let has = |flag| kind == HEADERS && flags & flag != 0;
        if has(PADDED) && length > 0 && padding.is_empty() {
            return;
        }
        let rest = length - padding.len();
        self.before = match kind {
            HEADERS | CONTINUATION => rest.min(if has(PRIORITY) { PRIORITY_BYTES } else { 0 }),
            _ => rest,
        };
        self.after = padding.first().map_or(0, |&bytes| usize::from(bytes).min(rest - self.before));
        self.block = rest - self.before - self.after;
        self.head.clear();
    }
}

/// Splits off as many of `wanted` bytes as there are.
fn take<'a>(bytes: &mut &'a mut [u8], wanted: &mut usize) -> &'a mut [u8] {
    let count = bytes.len().min(*wanted);
    *wanted -= count;
    bytes.split_off_mut(..count).unwrap_or_default()
}

impl Field {
    fn next(self, byte: &mut u8) -> Self {
        let (first, top_is_clear) = (*byte, *byte & 0x80 == 0);
        let prefix = |mask: u8, of: Meaning| match usize::from(first & mask) {
            value if first & mask == mask => Self::Integer { of, value, shift: 0 },
            value => of.then(value),
        };
        match self {
            Self::Start => match first {
                0x80.. => prefix(0x7f, Meaning::Alone),
                0x40.. => prefix(0x3f, Meaning::NameIndex),
                0x20.. => prefix(0x1f, Meaning::Alone),
                _ => prefix(0x0f, Meaning::NameIndex),
            },
            Self::Integer { of, value, shift } => {
                let value = value.saturating_add(usize::from(first & 0x7f).unbounded_shl(shift));
                if top_is_clear { of.then(value) } else { Self::Integer { of, value, shift: shift.saturating_add(7) } }
            }
            Self::NameLength => prefix(0x7f, Meaning::NameLength { is_plain: top_is_clear }),
            Self::Name { left, is_authority } => Self::name(left - 1, is_authority && NAME[NAME.len() - left] == first),
            Self::ValueLength { is_authority } => {
                prefix(0x7f, Meaning::ValueLength { is_authority: is_authority && top_is_clear })
            }
            Self::Value { left, is_authority } => {
                if is_authority && !first.is_ascii_alphanumeric() {
                    *byte = b'-';
                }
                Self::value(left - 1, is_authority)
            }
        }
    }

    fn name(left: usize, is_authority: bool) -> Self {
        if left == 0 { Self::ValueLength { is_authority } } else { Self::Name { left, is_authority } }
    }

    fn value(left: usize, is_authority: bool) -> Self {
        if left == 0 { Self::Start } else { Self::Value { left, is_authority } }
    }
}

impl Meaning {
    /// What follows an integer with this value.
    fn then(self, value: usize) -> Field {
        match self {
            Self::Alone => Field::Start,
            Self::NameIndex if value == 0 => Field::NameLength,
            Self::NameIndex => Field::ValueLength { is_authority: value == INDEX },
            Self::NameLength { is_plain } => Field::name(value, is_plain && value == NAME.len()),
            Self::ValueLength { is_authority } => Field::value(value, is_authority),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&u32::try_from(payload.len()).unwrap().to_be_bytes()[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    /// Only where `authority` stands may anything change.
    fn stream(authority: &[u8; 3]) -> Vec<u8> {
        let long = [b"\x04\x7f\x49".as_slice(), &b"\x41\x01%/".repeat(50)].concat();
        let padded =
            [b"\x02\0\0\0\0\x41\x83\x3f\x21".as_slice(), &long, b"\x40\x0a:authority\x03", authority, b"\x41\x7f"];
        [
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
            frame(HEADERS, PADDED | PRIORITY, &padded.concat()),
            frame(0, 0, b"\x41\x03a%b"),
            frame(HEADERS, 0, b"\x00\x0a:authoritz\x01%\x41\x81%\x0f\x10\x01%\x41"),
            frame(CONTINUATION, 0, &[b"\x03", &authority[..]].concat()),
        ]
        .concat()
    }

    #[test]
    fn only_the_authority_changes_however_the_bytes_arrive() {
        for piece in 1..=stream(b"a%b").len() {
            let (mut bytes, mut fixer) = (stream(b"a%b"), AuthorityFixer::new());
            bytes.chunks_mut(piece).for_each(|piece| fixer.fix(piece));
            assert_eq!(bytes, stream(b"a-b"));
        }
    }

    #[test]
    fn no_single_changed_byte_makes_it_panic() {
        for place in PREFACE_BYTES..stream(b"a%b").len() {
            for byte in [0, 1, 0x0f, 0x28, 0x40, 0x7f, 0x80, 0xff] {
                let mut bytes = stream(b"a%b");
                bytes[place] = byte;
                AuthorityFixer::new().fix(&mut bytes);
                assert!(bytes.starts_with(b"PRI * HTTP/2.0"));
            }
        }
    }
}
