//! What a front end needs in order to define kernels and their data.

use crate::ffi::{c_string, context, count};
use crate::{Function, Module, Type, Value};
use llvm_sys::LLVMCallConv::LLVMPTXKernelCallConv;

impl Module {
    pub fn set_target(&self, triple: &str, layout: &str) {
        let [triple, layout] = [triple, layout].map(c_string);
        ffi!(LLVMSetTarget(self.0, triple.as_ptr()));
        ffi!(LLVMSetDataLayout(self.0, layout.as_ptr()));
    }
}

impl Type {
    /// A function that returns this type, and takes any arguments after the first.
    pub fn variadic_function(self, mut first: Self) -> Self {
        Self(ffi!(LLVMFunctionType(self.0, &raw mut first.0, 1, 1)))
    }

    pub fn half() -> Self {
        Self(ffi!(LLVMHalfTypeInContext(context())))
    }

    /// A structure without padding.
    pub fn packed_structure(fields: &[Self]) -> Self {
        let (list, length) = (fields.as_ptr().cast_mut().cast(), count(fields.len()));
        Self(ffi!(LLVMStructTypeInContext(context(), list, length, 1)))
    }

    /// A constant vector, array or structure of this type.
    pub fn aggregate(self, members: &[Value]) -> Value {
        let (list, length) = (members.as_ptr().cast_mut().cast(), count(members.len()));
        if self.is_vector() {
            Value::vector(members)
        } else if self.is_array() {
            let element = self.element();
            Value(ffi!(LLVMConstArray2(element.0, list, length.into())))
        } else {
            Value(ffi!(LLVMConstNamedStruct(self.0, list, length)))
        }
    }

    /// Any value at all, which unlike poison does not spread.
    pub fn undefined(self) -> Value {
        Value(ffi!(LLVMGetUndef(self.0)))
    }
}

impl Function {
    pub fn make_kernel(self) {
        ffi!(LLVMSetFunctionCallConv(self.0.0, LLVMPTXKernelCallConv as u32));
    }

    pub fn set_metadata(self, kind: &str, items: &[Value]) {
        let kind = ffi!(LLVMGetMDKindIDInContext(context(), kind.as_ptr().cast(), count(kind.len())));
        // As a `Value`, a node of one constant would turn into that constant.
        let mut items: Vec<_> = items.iter().map(|item| ffi!(LLVMValueAsMetadata(item.0))).collect();
        let node = ffi!(LLVMMDNodeInContext2(context(), items.as_mut_ptr(), items.len()));
        ffi!(LLVMGlobalSetMetadata(self.0.0, kind, node));
    }

    /// Makes a pointer parameter stand for a copy of a value of this type.
    pub fn pass_by_value(self, parameter: usize, ty: Type) {
        let kind = ffi!(LLVMGetEnumAttributeKindForName(c"byval".as_ptr(), "byval".len()));
        let attribute = ffi!(LLVMCreateTypeAttribute(context(), kind, ty.0));
        ffi!(LLVMAddAttributeAtIndex(self.0.0, count(parameter + 1), attribute));
    }
}
