use crate::ffi::{c_string, context, count, list, owned_text, take_buffer};
use crate::{Function, Global, Module, Type, Value};
use llvm_sys::analysis::LLVMVerifierFailureAction::LLVMReturnStatusAction;
use llvm_sys::target::LLVMTargetDataRef;
use std::{fmt, ptr};

impl Module {
    /// Reads bitcode or LLVM's text form.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let buffer = ffi!(LLVMCreateMemoryBufferWithMemoryRangeCopy(bytes.as_ptr().cast(), bytes.len(), c"".as_ptr()));
        let (mut module, mut message) = (ptr::null_mut(), ptr::null_mut());
        let failed = ffi!(ir_reader::LLVMParseIRInContext2(context(), buffer, &raw mut module, &raw mut message));
        ffi!(LLVMDisposeMemoryBuffer(buffer));
        if failed == 0 { Ok(Self(module)) } else { Err(owned_text(message)) }
    }

    pub fn to_bitcode(&self) -> Vec<u8> {
        take_buffer(ffi!(bit_writer::LLVMWriteBitcodeToMemoryBuffer(self.0)))
    }

    pub fn verify(&self) -> Result<(), String> {
        let mut message = ptr::null_mut();
        let failed = ffi!(analysis::LLVMVerifyModule(self.0, LLVMReturnStatusAction, &raw mut message));
        let message = owned_text(message);
        if failed == 0 { Ok(()) } else { Err(message) }
    }

    pub fn functions(&self) -> Vec<Function> {
        let first = ffi!(LLVMGetFirstFunction(self.0));
        list(first, |item| ffi!(LLVMGetNextFunction(item))).into_iter().map(|f| Function(Value(f))).collect()
    }

    pub fn function(&self, name: &str) -> Option<Function> {
        let function = ffi!(LLVMGetNamedFunctionWithLength(self.0, name.as_ptr().cast(), name.len()));
        (!function.is_null()).then_some(Function(Value(function)))
    }

    /// A new function, renamed by LLVM if the name is taken.
    pub fn add_function(&self, name: &str, signature: Type) -> Function {
        Function(Value(ffi!(LLVMAddFunction(self.0, c_string(name).as_ptr(), signature.0))))
    }

    /// The function of this name, declared now if there is none.
    pub fn declare(&self, name: &str, signature: Type) -> Function {
        self.function(name).unwrap_or_else(|| self.add_function(name, signature))
    }

    pub fn globals(&self) -> Vec<Global> {
        let first = ffi!(LLVMGetFirstGlobal(self.0));
        list(first, |item| ffi!(LLVMGetNextGlobal(item))).into_iter().map(|g| Global(Value(g))).collect()
    }

    pub fn add_global(&self, name: &str, ty: Type, address_space: u32) -> Global {
        Global(Value(ffi!(LLVMAddGlobalInAddressSpace(self.0, ty.0, c_string(name).as_ptr(), address_space))))
    }

    pub fn layout(&self) -> Layout {
        Layout(ffi!(target::LLVMGetModuleDataLayout(self.0)))
    }
}

impl Clone for Module {
    fn clone(&self) -> Self {
        Self(ffi!(LLVMCloneModule(self.0)))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        ffi!(LLVMDisposeModule(self.0));
    }
}

impl fmt::Display for Module {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&owned_text(ffi!(LLVMPrintModuleToString(self.0))))
    }
}

/// The sizes that a module gives to types.
#[derive(Clone, Copy)]
pub struct Layout(LLVMTargetDataRef);

impl Layout {
    /// The distance between two in an array.
    pub fn size(self, ty: Type) -> u64 {
        ffi!(target::LLVMABISizeOfType(self.0, ty.0))
    }

    /// The bytes that a store writes.
    pub fn stored_size(self, ty: Type) -> u64 {
        ffi!(target::LLVMStoreSizeOfType(self.0, ty.0))
    }

    pub fn alignment(self, ty: Type) -> u64 {
        ffi!(target::LLVMABIAlignmentOfType(self.0, ty.0)).into()
    }

    pub fn field_offset(self, structure: Type, field: usize) -> u64 {
        ffi!(target::LLVMOffsetOfElement(self.0, structure.0, count(field)))
    }
}
