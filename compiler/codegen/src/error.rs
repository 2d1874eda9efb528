//! Why code could not be made.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the program has no kernel named {0:?}")]
    NoKernel(String),
    #[error("the description of kernel {0:?} does not match its code")]
    WrongParameters(String),
    #[error("{0} is recursive, which OpenCL C does not allow")]
    Recursion(String),
    #[error("LLVM failed in `{pass}`: {reason}")]
    Llvm { pass: &'static str, reason: String },
}
