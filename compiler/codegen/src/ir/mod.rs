//! Our conventions in LLVM IR, and the edits that several passes make.

pub mod address_space;
pub mod components;
pub mod dot_product;
pub mod edit;
pub mod entry;
pub mod intrinsics;
pub mod memory;
pub mod primitive;
pub mod symbols;
