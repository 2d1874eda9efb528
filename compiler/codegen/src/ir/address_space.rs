//! The front end's numbers for OpenCL's address spaces.

pub const GLOBAL: u32 = 1;
pub const LOCAL: u32 = 3;
pub const CONSTANT: u32 = 4;
