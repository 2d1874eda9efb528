//! What the compiler and the workers must agree on.

#![forbid(unsafe_code)]

pub mod call;
