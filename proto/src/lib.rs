//! The messages that clients, the daemon and its agents exchange. This crate does no I/O.

pub mod selection;
pub mod stats;
pub mod ti;

/// The public protocol, between clients and the daemon.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/ferricl.v1.rs"));

    impl BuildJob {
        /// Whether it asks to see what becomes of its kernels.
        pub fn inspects(&self) -> bool {
            self.assembly || self.explain || !self.print_after.is_empty()
        }
    }

    impl Device {
        /// Whether programs expect kernels to use a `CL_MEM_USE_HOST_PTR` buffer's own memory, so that they need no map.
        pub fn works_in_host_pointers(&self) -> bool {
            let is_tis = |extension: &NameVersion| extension.name == crate::ti::ALLOCATOR_EXTENSION;
            self.kind() == DeviceKind::Cpu || self.extensions.iter().any(is_tis)
        }

        pub fn takes_files(&self) -> bool {
            self.shares_memory || self.mirrors_memory
        }

        /// Whether it is a device such as a GPU, which runs without the host's processors and reads host memory by DMA.
        pub fn is_discrete(&self) -> bool {
            self.mirrors_memory && self.kind() != DeviceKind::Cpu
        }

        /// The device as it appears to a session with this limit on memory.
        pub fn with_memory_limit(mut self, bytes: Option<u64>) -> Self {
            let most = bytes.unwrap_or(u64::MAX);
            self.global_memory_bytes = self.global_memory_bytes.min(most);
            self.max_allocation_bytes = self.max_allocation_bytes.min(most);
            self
        }
    }
}

/// The private protocol, between the daemon and the processes it starts.
#[allow(clippy::large_enum_variant)]
pub mod agent {
    pub mod v1 {
        include!(concat!(env!("OUT_DIR"), "/ferricl.agent.v1.rs"));
    }

    /// A [`v1::CodeResult`] that is not an error.
    pub enum Compiled {
        Code(v1::KernelCode),
        Advice(v1::Advice),
    }

    impl Compiled {
        /// For a request that leaves nothing to advise on. Advice gives an empty object, which no loader takes.
        pub fn into_code(self) -> v1::KernelCode {
            if let Self::Code(code) = self { code } else { v1::KernelCode::default() }
        }
    }

    impl From<Result<Compiled, String>> for v1::CodeResult {
        fn from(result: Result<Compiled, String>) -> Self {
            let result = match result {
                Ok(Compiled::Code(code)) => v1::code_result::Result::Code(code),
                Ok(Compiled::Advice(advice)) => v1::code_result::Result::Advice(advice),
                Err(reason) => v1::code_result::Result::Error(reason),
            };
            Self { result: Some(result) }
        }
    }

    /// The variable that gives a worker its session's limit on memory, in bytes.
    pub const MEMORY_VARIABLE: &str = "FERRICL_SESSION_MEMORY";

    /// The argument that has an agent's program answer an `AgentQuery`.
    pub const QUERY_ARGUMENT: &str = "query";

    /// Whether a sandboxed process inherits this variable from the daemon. Others may hold secrets.
    pub fn is_inherited(name: &str) -> bool {
        name.starts_with("FERRICL_") || name == "LD_LIBRARY_PATH"
    }
}

/// The public protocol's files, as an encoded `FileDescriptorSet`.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The newest protocol version that this build speaks.
pub const PROTOCOL_VERSION: u32 = 1;

/// The most bytes of a transfer that one message carries.
pub const CHUNK_BYTES: usize = 1 << 20;

/// The largest encoded message. It bounds sources and program binaries.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// A device with `tracks_changes` compares a buffer with the client's copy in blocks of this size.
pub const TRACKED_BLOCK_BYTES: usize = 4 << 10;

/// The tracked block that `bytes` are several copies of, as in an array that holds one value.
pub fn repeated_block(bytes: &[u8]) -> Option<&[u8]> {
    let (block, rest) = bytes.split_at_checked(TRACKED_BLOCK_BYTES)?;
    (!rest.is_empty() && rest.len().is_multiple_of(block.len()) && bytes.starts_with(rest)).then_some(block)
}

/// The variable by which a program sets `CreateQueue.strict_bounds`.
pub const STRICT_BOUNDS_VARIABLE: &str = "FERRICL_STRICT_BOUNDS";

/// The largest parcel: a piece of a buffer that moves between devices without passing through the client.
pub const PARCEL_BYTES: usize = 4 << 20;
