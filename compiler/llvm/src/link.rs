//! Joining modules, and reading only as much of one as a link needs.

use crate::Module;
use crate::ffi::{context, owned_text};
use llvm_sys::LLVMDiagnosticSeverity::LLVMDSError;
use llvm_sys::prelude::LLVMDiagnosticInfoRef;
use std::ffi::c_void;
use std::ptr;

impl Module {
    pub fn empty() -> Self {
        Self(ffi!(LLVMModuleCreateWithNameInContext(c"program".as_ptr(), context())))
    }

    /// Reads bitcode but for its functions' bodies, which [`link`](Self::link) reads if it needs them.
    pub fn parse_lazily(bitcode: &[u8]) -> Result<Self, String> {
        let (start, name) = (bitcode.as_ptr().cast(), c"program".as_ptr());
        let buffer = ffi!(LLVMCreateMemoryBufferWithMemoryRangeCopy(start, bitcode.len(), name));
        let mut module = ptr::null_mut();
        with_errors(|| ffi!(bit_reader::LLVMGetBitcodeModuleInContext2(context(), buffer, &raw mut module)))?;
        Ok(Self(module))
    }

    /// Moves `other` into this module, except for internal and link-once definitions that nothing uses.
    pub fn link(&self, other: Self) -> Result<(), String> {
        let other = std::mem::ManuallyDrop::new(other);
        with_errors(|| ffi!(linker::LLVMLinkModules2(self.0, other.0)))
    }
}

/// Runs a call that reports to the context, whose own handler would end the process.
fn with_errors(call: impl FnOnce() -> i32) -> Result<(), String> {
    extern "C" fn collect(diagnostic: LLVMDiagnosticInfoRef, errors: *mut c_void) {
        if ffi!(LLVMGetDiagInfoSeverity(diagnostic)) == LLVMDSError {
            // SAFETY: `with_errors` lends its list for as long as this handler is set.
            let errors = unsafe { &mut *errors.cast::<Vec<String>>() };
            errors.push(owned_text(ffi!(LLVMGetDiagInfoDescription(diagnostic))));
        }
    }
    let mut errors = Vec::<String>::new();
    ffi!(LLVMContextSetDiagnosticHandler(context(), Some(collect), (&raw mut errors).cast()));
    let failed = call();
    ffi!(LLVMContextSetDiagnosticHandler(context(), None, ptr::null_mut()));
    if failed == 0 { Ok(()) } else { Err(errors.join("; ")) }
}
