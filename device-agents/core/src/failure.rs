//! The two ways in which a command goes wrong: it fails alone, or it ends the session.

use std::io;

/// A command failed, and the session goes on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    /// A negative OpenCL error code.
    pub status: i32,
    /// Why, for a person to read.
    pub reason: String,
}

impl Failure {
    pub fn new(status: i32, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into() }
    }

    pub fn unsupported() -> Self {
        Self::new(opencl_sys::CL_INVALID_OPERATION, "the device has no such operation")
    }

    pub fn out_of_resources(reason: impl Into<String>) -> Self {
        Self::new(opencl_sys::CL_OUT_OF_RESOURCES, reason)
    }
}

/// Returns a [`Failure`] with a formatted reason unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $status:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Failure::new($status, format!($($reason)+)));
        }
    };
}
pub(crate) use require;

/// The session cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    #[error("malformed traffic: {0}")]
    Malformed(String),
    #[error("a session may hold at most {limit} {what}")]
    Exhausted { what: &'static str, limit: usize },
    #[error("there is no memory for the session's objects and waiting commands: {0}")]
    NoMemory(String),
    #[error("the connection failed: {0}")]
    Connection(io::Error),
}

impl From<io::Error> for Fatal {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData => Self::Malformed(error.to_string()),
            io::ErrorKind::UnexpectedEof => Self::Malformed("a message was cut short".into()),
            _ => Self::Connection(error),
        }
    }
}

/// Either of the two, for a call that also uses the client's connection.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error(transparent)]
    Fatal(#[from] Fatal),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Fatal(error.into())
    }
}
