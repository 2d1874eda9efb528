//! What a front end leaves in a module besides code: kernels' metadata and source locations.

use crate::ffi::{borrowed_text, context, count};
use crate::{Function, Module, Opcode, Value};
use llvm_sys::LLVMCallConv::LLVMPTXKernelCallConv;

impl Module {
    pub fn has_assembly(&self) -> bool {
        let mut length = 0;
        ffi!(LLVMGetModuleInlineAsm(self.0, &raw mut length));
        length != 0
    }
}

impl Function {
    pub fn is_kernel(self) -> bool {
        ffi!(LLVMGetFunctionCallConv(self.0.0)) == LLVMPTXKernelCallConv as u32
    }

    /// A string attribute of the function.
    pub fn string_attribute(self, key: &str) -> Option<String> {
        let attribute = ffi!(LLVMGetStringAttributeAtIndex(self.0.0, u32::MAX, key.as_ptr().cast(), count(key.len())));
        let mut length = 0;
        let value = (!attribute.is_null()).then(|| ffi!(LLVMGetStringAttributeValue(attribute, &raw mut length)))?;
        Some(borrowed_text(value, length as usize))
    }

    /// The items of the function's metadata node of this kind; none if it has no such node.
    pub fn function_metadata(self, kind: &str) -> Vec<Value> {
        let kind = ffi!(LLVMGetMDKindIDInContext(context(), kind.as_ptr().cast(), count(kind.len())));
        let mut length = 0;
        let entries = ffi!(LLVMGlobalCopyAllMetadata(self.0.0, &raw mut length));
        let index = (0..count(length)).find(|&i| ffi!(LLVMValueMetadataEntriesGetKind(entries, i)) == kind);
        let node = index.map(|index| ffi!(LLVMValueMetadataEntriesGetMetadata(entries, index)));
        ffi!(LLVMDisposeValueMetadataEntries(entries));
        node.map(|node| Value(ffi!(LLVMMetadataAsValue(context(), node))).operands()).unwrap_or_default()
    }
}

impl Value {
    /// The text of a metadata string.
    pub fn metadata_text(self) -> String {
        let mut length = 0;
        let text = ffi!(LLVMGetMDString(self.0, &raw mut length));
        borrowed_text(text, length as usize)
    }

    /// Whether this instruction is inline assembly.
    pub fn is_assembly(self) -> bool {
        let called = self.is(Opcode::LLVMCall).then(|| ffi!(LLVMGetCalledValue(self.0)));
        self.is(Opcode::LLVMCallBr) || called.is_some_and(|called| !ffi!(LLVMIsAInlineAsm(called)).is_null())
    }

    /// An instruction's file and line.
    pub fn source_location(self) -> Option<(String, u32)> {
        let mut length = 0;
        let file = ffi!(LLVMGetDebugLocFilename(self.0, &raw mut length));
        let line = ffi!(LLVMGetDebugLocLine(self.0));
        (line != 0).then(|| (borrowed_text(file, length as usize), line))
    }
}
