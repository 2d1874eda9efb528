use crate::ffi::{context, count, owned_text};
use crate::{Type, Value};
use llvm_sys::LLVMTypeKind as Kind;
use std::fmt;

impl Type {
    pub fn void() -> Self {
        Self(ffi!(LLVMVoidTypeInContext(context())))
    }

    pub fn int(bits: u32) -> Self {
        Self(ffi!(LLVMIntTypeInContext(context(), bits)))
    }

    pub fn float() -> Self {
        Self(ffi!(LLVMFloatTypeInContext(context())))
    }

    pub fn double() -> Self {
        Self(ffi!(LLVMDoubleTypeInContext(context())))
    }

    pub fn pointer(address_space: u32) -> Self {
        Self(ffi!(LLVMPointerTypeInContext(context(), address_space)))
    }

    pub fn structure(fields: &[Self]) -> Self {
        Self(ffi!(LLVMStructTypeInContext(context(), fields.as_ptr().cast_mut().cast(), count(fields.len()), 0)))
    }

    /// A function that returns this type.
    pub fn function(self, parameters: &[Self]) -> Self {
        Self(ffi!(LLVMFunctionType(self.0, parameters.as_ptr().cast_mut().cast(), count(parameters.len()), 0)))
    }

    pub fn vector(self, length: usize) -> Self {
        Self(ffi!(LLVMVectorType(self.0, count(length))))
    }

    pub fn array(self, length: u64) -> Self {
        Self(ffi!(LLVMArrayType2(self.0, length)))
    }

    fn kind(self) -> Kind {
        ffi!(LLVMGetTypeKind(self.0))
    }

    pub fn is_void(self) -> bool {
        self.kind() == Kind::LLVMVoidTypeKind
    }

    pub fn is_int(self) -> bool {
        self.kind() == Kind::LLVMIntegerTypeKind
    }

    pub fn is_floating_point(self) -> bool {
        matches!(self.kind(), Kind::LLVMHalfTypeKind | Kind::LLVMFloatTypeKind | Kind::LLVMDoubleTypeKind)
    }

    pub fn is_pointer(self) -> bool {
        self.kind() == Kind::LLVMPointerTypeKind
    }

    pub fn is_vector(self) -> bool {
        self.kind() == Kind::LLVMVectorTypeKind
    }

    pub fn is_array(self) -> bool {
        self.kind() == Kind::LLVMArrayTypeKind
    }

    pub fn is_struct(self) -> bool {
        self.kind() == Kind::LLVMStructTypeKind
    }

    /// The width of an integer type.
    pub fn bits(self) -> u32 {
        ffi!(LLVMGetIntTypeWidth(self.0))
    }

    pub fn address_space(self) -> u32 {
        ffi!(LLVMGetPointerAddressSpace(self.0))
    }

    /// The element of a vector or an array.
    pub fn element(self) -> Self {
        Self(ffi!(LLVMGetElementType(self.0)))
    }

    /// The element of a vector, and any other type itself.
    pub fn scalar(self) -> Self {
        if self.is_vector() { self.element() } else { self }
    }

    /// How many elements a vector has; 1 for any other type.
    pub fn lanes(self) -> usize {
        if self.is_vector() { ffi!(LLVMGetVectorSize(self.0)) as usize } else { 1 }
    }

    /// `scalar`, as a vector of the same length if this type is one.
    pub fn with_scalar(self, scalar: Self) -> Self {
        if self.is_vector() { scalar.vector(self.lanes()) } else { scalar }
    }

    /// The types directly inside a structure or an array, one for each index.
    pub fn members(self) -> Vec<Self> {
        if self.is_array() {
            return (0..ffi!(LLVMGetArrayLength2(self.0))).map(|_| self.element()).collect();
        }
        (0..ffi!(LLVMCountStructElementTypes(self.0)))
            .map(|i| Self(ffi!(LLVMStructGetTypeAtIndex(self.0, i))))
            .collect()
    }

    pub fn return_type(self) -> Self {
        Self(ffi!(LLVMGetReturnType(self.0)))
    }

    pub fn is_variadic(self) -> bool {
        ffi!(LLVMIsFunctionVarArg(self.0)) != 0
    }

    pub fn zero(self) -> Value {
        Value(ffi!(LLVMConstNull(self.0)))
    }

    pub fn ones(self) -> Value {
        Value(ffi!(LLVMConstAllOnes(self.0)))
    }

    pub fn poison(self) -> Value {
        Value(ffi!(LLVMGetPoison(self.0)))
    }

    /// A floating-point constant; for a vector type, one in each element.
    pub fn float_constant(self, number: f64) -> Value {
        Value(ffi!(LLVMConstReal(self.0, number)))
    }

    /// An integer constant, cut to this width; for a vector type, one in each element.
    pub fn constant(self, number: i64) -> Value {
        let element = self.scalar();
        let unused = 64_u32.saturating_sub(element.bits());
        let scalar = Value(ffi!(LLVMConstInt(element.0, (number << unused >> unused).cast_unsigned(), 1)));
        if self.is_vector() { Value::vector(&vec![scalar; self.lanes()]) } else { scalar }
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&owned_text(ffi!(LLVMPrintTypeToString(self.0))))
    }
}
