//! What the compiler and the workers must agree on.

#![forbid(unsafe_code)]

pub mod binary;
pub mod call;
pub mod dsp;
pub mod host_features;
pub mod il;
pub mod image;
pub mod language;
pub mod precompiled;
pub mod print;
