//! Small `Copy` handles over LLVM's C API, for writing passes.
//!
//! Each thread has one LLVM context, and its types and constants are valid until [`renew_context`]. Other handles
//! follow LLVM's own rules, which nothing here checks: a handle is not used after its object is erased or its
//! [`Module`] dropped, and a method for one kind of value is called on that kind only. The compiler's sandbox bounds
//! the cost of a mistake.

#[macro_use]
mod ffi;

mod block;
mod builder;
mod debug;
mod define;
mod global;
mod handles;
mod inspect;
mod instruction;
mod link;
mod machine;
mod module;
mod reach;
mod types;
mod value;

pub use builder::Builder;
pub use ffi::{context, renew_context};
pub use global::AttributeIndex;
pub use handles::{Block, Function, Global, Module, Type, Value};
pub use llvm_sys::{
    LLVMAtomicOrdering as Ordering, LLVMAtomicRMWBinOp as AtomicOperation, LLVMIntPredicate as IntPredicate,
    LLVMLinkage as Linkage, LLVMOpcode as Opcode, LLVMRealPredicate as RealPredicate,
};
pub use machine::{Description, Machine, set_options};
pub use module::Layout;
pub use reach::reach;
