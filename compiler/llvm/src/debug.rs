//! Changes to what a debugger is told.

use crate::ffi::context;
use crate::{Builder, Function, Global, Module, Value};
use llvm_sys::prelude::LLVMMetadataRef;
use std::ptr;

/// The positions of operands in the nodes that describe functions and variables.
const FUNCTION_NAME: u32 = 2;
const FUNCTION_LINKAGE_NAME: u32 = 3;
const VARIABLE_NAME: usize = 1;
const VARIABLE_TYPE: usize = 3;

const DW_OP_DEREF: u64 = 0x06;

fn as_value(node: LLVMMetadataRef) -> Value {
    Value(ffi!(LLVMMetadataAsValue(context(), node)))
}

impl Function {
    fn description(self) -> Option<LLVMMetadataRef> {
        Some(ffi!(debuginfo::LLVMGetSubprogram(self.0.0))).filter(|node| !node.is_null())
    }

    /// Has a debugger know it by this name alone.
    pub fn set_debug_name(self, name: &str) {
        let Some(description) = self.description().map(as_value) else { return };
        let name = ffi!(LLVMMDStringInContext2(context(), name.as_ptr().cast(), name.len()));
        ffi!(LLVMReplaceMDNodeOperandWith(description.0, FUNCTION_NAME, name));
        ffi!(LLVMReplaceMDNodeOperandWith(description.0, FUNCTION_LINKAGE_NAME, name));
    }
}

impl Global {
    /// Describes it as a variable of `function`, found through a pointer on the stack. That still holds once its
    /// address is no longer a constant.
    pub fn describe_through_pointer(self, module: &Module, function: Function) {
        let (Some(variable), Some(scope)) = (self.description(), function.description()) else { return };
        let node = as_value(variable);
        let mut operands = vec![ptr::null_mut(); ffi!(LLVMGetMDNodeNumOperands(node.0)) as usize];
        ffi!(LLVMGetMDNodeOperands(node.0, operands.as_mut_ptr()));
        let mut length = 0;
        let name = ffi!(LLVMGetMDString(operands[VARIABLE_NAME], &raw mut length));
        let ty = ffi!(LLVMValueAsMetadata(operands[VARIABLE_TYPE]));
        let file = ffi!(debuginfo::LLVMDIVariableGetFile(variable));
        let line = ffi!(debuginfo::LLVMDIVariableGetLine(variable));

        let builder = Builder::at_start(function.entry());
        let slot = builder.alloca(self.ty());
        let store = builder.store(self.0, slot);
        let nodes = ffi!(debuginfo::LLVMCreateDIBuilder(module.0));
        let local = ffi!(debuginfo::LLVMDIBuilderCreateAutoVariable(
            nodes,
            scope,
            name,
            length as usize,
            file,
            line,
            ty,
            0,
            0,
            0
        ));
        let mut steps = [DW_OP_DEREF];
        let path = ffi!(debuginfo::LLVMDIBuilderCreateExpression(nodes, steps.as_mut_ptr(), steps.len()));
        let place = ffi!(debuginfo::LLVMDIBuilderCreateDebugLocation(context(), line, 0, scope, ptr::null_mut()));
        ffi!(debuginfo::LLVMDIBuilderInsertDeclareRecordBefore(nodes, slot.0, local, path, place, store.0));
        ffi!(debuginfo::LLVMDisposeDIBuilder(nodes));
        // The old description, which will have no address, must not hide the new one.
        let nameless = ffi!(LLVMMDStringInContext2(context(), c"".as_ptr(), 0));
        ffi!(LLVMReplaceMDNodeOperandWith(node.0, crate::ffi::count(VARIABLE_NAME), nameless));
    }

    fn description(self) -> Option<LLVMMetadataRef> {
        let mut length = 0;
        let entries = ffi!(LLVMGlobalCopyAllMetadata(self.0.0, &raw mut length));
        // A variable's description is its first metadata, under kind 0.
        let described = length > 0 && ffi!(LLVMValueMetadataEntriesGetKind(entries, 0)) == 0;
        let expression = described.then(|| ffi!(LLVMValueMetadataEntriesGetMetadata(entries, 0)));
        ffi!(LLVMDisposeValueMetadataEntries(entries));
        expression.map(|expression| ffi!(debuginfo::LLVMDIGlobalVariableExpressionGetVariable(expression)))
    }
}
