use crate::ffi::{borrowed_text, count, list, owned_text};
use crate::{Block, Function, Global, Opcode, Type, Value};
use std::fmt;

impl Value {
    pub fn i32(number: usize) -> Self {
        Type::int(32).constant(count(number).into())
    }

    pub fn i64(number: u64) -> Self {
        Type::int(64).constant(number.cast_signed())
    }

    pub fn bool(truth: bool) -> Self {
        Type::int(1).constant(truth.into())
    }

    /// A constant vector.
    pub fn vector(elements: &[Self]) -> Self {
        Self(ffi!(LLVMConstVector(elements.as_ptr().cast_mut().cast(), count(elements.len()))))
    }

    pub fn ty(self) -> Type {
        Type(ffi!(LLVMTypeOf(self.0)))
    }

    pub fn name(self) -> String {
        let mut length = 0;
        let name = ffi!(LLVMGetValueName2(self.0, &raw mut length));
        borrowed_text(name, length)
    }

    pub fn set_name(self, name: &str) {
        ffi!(LLVMSetValueName2(self.0, name.as_ptr().cast(), name.len()));
    }

    pub fn is_constant(self) -> bool {
        ffi!(LLVMIsConstant(self.0)) != 0
    }

    /// Undefined or poison.
    pub fn is_undefined(self) -> bool {
        ffi!(LLVMIsUndef(self.0)) != 0
    }

    pub fn is_instruction(self) -> bool {
        !ffi!(LLVMIsAInstruction(self.0)).is_null()
    }

    pub fn is_parameter(self) -> bool {
        !ffi!(LLVMIsAArgument(self.0)).is_null()
    }

    /// The function of a parameter.
    pub fn parent_function(self) -> Function {
        Function(Self(ffi!(LLVMGetParamParent(self.0))))
    }

    pub fn as_function(self) -> Option<Function> {
        (!ffi!(LLVMIsAFunction(self.0)).is_null()).then_some(Function(self))
    }

    pub fn as_global(self) -> Option<Global> {
        (!ffi!(LLVMIsAGlobalVariable(self.0)).is_null()).then_some(Global(self))
    }

    pub fn as_block(self) -> Option<Block> {
        (ffi!(LLVMValueIsBasicBlock(self.0)) != 0).then(|| Block(ffi!(LLVMValueAsBasicBlock(self.0))))
    }

    /// A scalar integer constant of up to 64 bits, sign-extended.
    pub fn as_int(self) -> Option<i64> {
        let ty = self.ty();
        let fits = ty.is_int() && ty.bits() <= 64 && !ffi!(LLVMIsAConstantInt(self.0)).is_null();
        fits.then(|| ffi!(LLVMConstIntGetSExtValue(self.0)))
    }

    /// A non-negative integer constant.
    pub fn as_index(self) -> Option<usize> {
        self.as_int().and_then(|number| number.try_into().ok())
    }

    /// Whether this is a constant structure, array or vector whose members are its operands.
    pub fn is_constant_aggregate(self) -> bool {
        !ffi!(LLVMIsAConstantStruct(self.0)).is_null()
            || !ffi!(LLVMIsAConstantArray(self.0)).is_null()
            || !ffi!(LLVMIsAConstantVector(self.0)).is_null()
    }

    /// What a constant expression computes.
    pub fn constant_opcode(self) -> Option<Opcode> {
        (!ffi!(LLVMIsAConstantExpr(self.0)).is_null()).then(|| ffi!(LLVMGetConstOpcode(self.0)))
    }

    pub fn operand(self, index: usize) -> Self {
        Self(ffi!(LLVMGetOperand(self.0, count(index))))
    }

    pub fn operands(self) -> Vec<Self> {
        (0..ffi!(LLVMGetNumOperands(self.0))).map(|i| Self(ffi!(LLVMGetOperand(self.0, i.cast_unsigned())))).collect()
    }

    pub fn set_operand(self, index: usize, operand: Self) {
        ffi!(LLVMSetOperand(self.0, count(index), operand.0));
    }

    /// One entry for each use, so a user may repeat.
    pub fn users(self) -> Vec<Self> {
        let uses = list(ffi!(LLVMGetFirstUse(self.0)), |item| ffi!(LLVMGetNextUse(item)));
        uses.into_iter().map(|item| Self(ffi!(LLVMGetUser(item)))).collect()
    }

    pub fn is_used(self) -> bool {
        !ffi!(LLVMGetFirstUse(self.0)).is_null()
    }

    pub fn replace_uses(self, replacement: Self) {
        ffi!(LLVMReplaceAllUsesWith(self.0, replacement.0));
    }

    /// Of a global, an `alloca` or a memory access.
    pub fn alignment(self) -> u64 {
        ffi!(LLVMGetAlignment(self.0)).into()
    }

    pub fn aligned(self, bytes: u64) -> Self {
        ffi!(LLVMSetAlignment(self.0, u32::try_from(bytes).expect("an alignment fits 32 bits")));
        self
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(owned_text(ffi!(LLVMPrintValueToString(self.0))).trim())
    }
}
