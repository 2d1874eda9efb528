//! Which source line each instruction was made from.

use std::num::NonZeroU64;

use gimli::{AttributeValue, DebugLine, DebugLineOffset, LittleEndian};

#[derive(Default)]
pub struct LineTable {
    files: Vec<String>,
    /// In order of address. Each lasts until the next.
    rows: Vec<Row>,
}

struct Row {
    address: u64,
    file: usize,
    /// `None` past the end of a function, and for code that belongs to no line.
    line: Option<NonZeroU64>,
}

impl LineTable {
    /// Reads a relocated `.debug_line` of DWARF 4, as far as it makes sense.
    pub fn parse(section: &[u8]) -> Self {
        let mut table = Self::default();
        let mut offset = 0;
        while let Some(length) = table.add_unit(section, offset) {
            offset += length;
        }
        table.rows.sort_by_key(|row| row.address);
        table
    }

    /// Returns the unit's length.
    fn add_unit(&mut self, section: &[u8], offset: usize) -> Option<usize> {
        let program = DebugLine::new(section, LittleEndian).program(DebugLineOffset(offset), 8, None, None).ok()?;
        let header = program.header();
        let length = header.unit_length() + usize::from(header.format().initial_length_size());
        let first_file = self.files.len();
        self.files.extend(header.file_names().iter().map(|file| match file.path_name() {
            AttributeValue::String(name) => String::from_utf8_lossy(name.slice()).into_owned(),
            _ => String::new(),
        }));
        let mut rows = program.rows();
        while let Some((_, row)) = rows.next_row().ok()? {
            let file = first_file + usize::try_from(row.file_index().saturating_sub(1)).ok()?;
            self.rows.push(Row { address: row.address(), file, line: row.line().filter(|_| !row.end_sequence()) });
        }
        Some(length)
    }

    pub fn find(&self, address: u64) -> Option<(&str, u64)> {
        let row = self.rows[..self.rows.partition_point(|row| row.address <= address)].last()?;
        Some((self.files.get(row.file)?, row.line?.get()))
    }
}
