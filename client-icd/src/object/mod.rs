//! OpenCL's objects. The `api` layer has checked every argument that reaches them, so they are always valid.
//!
//! From the bottom up, the layers are `context`, `queue`, `event`, `shadow`, `store`, `memory`, `heap` and `enqueue`.

pub mod callbacks;
mod coherence;
mod command_buffer;
mod context;
mod device;
pub mod enqueue;
mod event;
pub mod handle;
pub mod heap;
mod host_cache;
mod image;
mod kernel;
mod last_uses;
mod memory;
mod migrate;
mod paging;
pub mod pixel;
mod placement;
mod platform;
mod program;
mod queue;
mod replica;
mod residency;
mod results;
mod sampler;
mod segment;
mod shadow;
mod spare;
pub mod spirv;
mod stale;
mod store;
pub mod svm;
pub mod wait;

pub use command_buffer::CommandBuffer;
pub use context::{Context, Notify};
pub use device::Device;
pub use event::Event;
pub use image::{Image, ImageType};
pub use kernel::{Kernel, Suggestion, Value};
pub use memory::{Access, Attributes, Memory, MemoryRegion, Use};
pub use platform::Platform;
pub use program::{Binary, Origin, Program};
pub use queue::Queue;
pub use results::with_results;
pub use sampler::Sampler;
pub use store::{Backing, MIN_SHARED_BYTES, Mapping};
