//! The passes that ready a work-group's function for LLVM's back end.

pub mod extract_by_words;
pub mod lower_dot_products;
pub mod lower_for_arm;
pub mod lower_for_hexagon;
pub mod lower_halves;
pub mod optimise;
pub mod realign_stack;
pub mod vectorise_for_hvx;
pub mod widen_masks;
