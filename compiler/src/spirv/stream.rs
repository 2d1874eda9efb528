//! Splits a SPIR-V module into instructions, and reads their operands.

use ferricl_abi::il;
use spirv::Op;

pub type Result<T> = std::result::Result<T, String>;

pub type Id = u32;

const HEADER_WORDS: usize = 5;

#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    pub op: Op,
    pub operands: &'a [u32],
}

/// The module's words after its header, in this machine's byte order.
pub fn words(bytes: &[u8]) -> Result<Vec<u32>> {
    let (words, rest) = bytes.as_chunks();
    let read = match words.first() {
        Some(&first) if u32::from_le_bytes(first) == spirv::MAGIC_NUMBER => u32::from_le_bytes,
        Some(&first) if u32::from_be_bytes(first) == spirv::MAGIC_NUMBER => u32::from_be_bytes,
        _ => return Err("it does not start with the magic number".into()),
    };
    if words.len() < HEADER_WORDS || !rest.is_empty() {
        return Err("it is cut short".into());
    }
    let (major, minor) = (read(words[1]) >> 16, read(words[1]) >> 8 & 0xff);
    if !il::VERSIONS.contains(&(major, minor)) {
        return Err(format!("version {major}.{minor} is not supported"));
    }
    Ok(words[HEADER_WORDS..].iter().map(|&word| read(word)).collect())
}

/// The instructions before any that is unknown or cut short, and the error that says so.
pub fn instructions(mut words: &[u32]) -> (Vec<Instruction<'_>>, Result<()>) {
    let mut instructions = Vec::new();
    while let Some(&first) = words.first() {
        let (length, code) = ((first >> 16) as usize, first & 0xffff);
        match (Op::from_u32(code), words.get(1..length)) {
            (Some(op), Some(operands)) => instructions.push(Instruction { op, operands }),
            (Some(op), None) => return (instructions, Err(format!("Op{op:?} is cut short"))),
            (None, _) => return (instructions, Err(format!("opcode {code} is unknown"))),
        }
        words = &words[length..];
    }
    (instructions, Ok(()))
}

impl<'a> Instruction<'a> {
    pub fn word(self, index: usize) -> Result<u32> {
        self.operands.get(index).copied().ok_or_else(|| "an operand is missing".into())
    }

    /// The operands from this one on.
    pub fn from(self, index: usize) -> &'a [u32] {
        self.operands.get(index..).unwrap_or_default()
    }
}

/// A literal string, and the words after it.
pub fn text(words: &[u32]) -> (String, &[u32]) {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect();
    (String::from_utf8_lossy(&bytes).into_owned(), words.get(bytes.len() / 4 + 1..).unwrap_or_default())
}

/// A literal number of one or two words.
pub fn number(words: &[u32]) -> u64 {
    words.iter().take(2).rev().fold(0, |high, &low| high << 32 | u64::from(low))
}
