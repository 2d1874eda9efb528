//! What the compiler accepts and refuses, how the CPU device runs kernels, and how one that goes wrong is explained.

mod buffers;
mod concurrency;
mod definitions;
mod faults;
mod features;
mod options;
mod refusals;
mod spirv;
mod spirv_hints;
mod spirv_numbers;
mod sub_group_sizes;
mod sub_groups;
