//! OpenCL's objects. Whatever reaches them has been checked, so each is always valid.

pub mod callbacks;
mod coherence;
mod context;
mod device;
mod event;
pub mod handle;
mod image;
mod kernel;
mod last_uses;
mod memory;
mod migrate;
pub mod pixel;
mod platform;
mod program;
mod queue;
mod replica;
mod residency;
mod sampler;
mod shadow;
pub mod spirv;
mod store;
pub mod svm;

pub use context::{Context, Notify};
pub use device::Device;
pub use event::Event;
pub use image::{Image, ImageType};
pub use kernel::{Kernel, Value};
pub use memory::{Access, Backing, Memory, Place, Traits, Use, triple};
pub use platform::Platform;
pub use program::{Binary, Origin, Program};
pub use queue::{Order, Queue};
pub use sampler::Sampler;
pub use store::Mapping;
