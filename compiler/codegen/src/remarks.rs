//! What the vectoriser notes for `ferricl compile --explain`.

use ferricl_llvm::Value;
use std::cell::RefCell;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Remarks {
    /// Why the kernel runs one work-item at a time, if it does.
    pub scalar_reason: Option<String>,
    /// Each with its file and line. `None` unless they are wanted.
    lines: Option<RefCell<BTreeSet<Remark>>>,
}

type Remark = (Option<(String, u32)>, String);

impl Remarks {
    pub fn wanted() -> Self {
        Self { scalar_reason: None, lines: Some(RefCell::default()) }
    }

    pub fn note(&self, instruction: Value, text: impl FnOnce() -> String) {
        if let Some(lines) = &self.lines {
            lines.borrow_mut().insert((instruction.source_location(), text()));
        }
    }

    /// In the order of the source.
    pub fn into_lines(self) -> impl Iterator<Item = String> {
        self.lines.into_iter().flat_map(RefCell::into_inner).map(|(location, text)| match location {
            Some((file, line)) => format!("{file}:{line}: {text}"),
            None => format!("on no one line: {text}"),
        })
    }
}
