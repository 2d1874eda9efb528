//! What the compiler accepts and refuses, and how a kernel that goes wrong is explained.

mod definitions;
mod faults;
mod features;
mod options;
mod refusals;
mod spirv;
