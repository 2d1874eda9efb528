//! The passes that ready a work-group's function for LLVM's back end.

pub mod extract_by_words;
pub mod lower_for_hexagon;
pub mod optimise;
pub mod realign_stack;
pub mod widen_masks;
