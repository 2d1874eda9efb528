use crate::ffi::list;
use crate::{Block, Function, Opcode, Value};

impl Block {
    pub fn value(self) -> Value {
        Value(ffi!(LLVMBasicBlockAsValue(self.0)))
    }

    pub fn function(self) -> Function {
        Function(Value(ffi!(LLVMGetBasicBlockParent(self.0))))
    }

    pub fn instructions(self) -> Vec<Value> {
        let first = ffi!(LLVMGetFirstInstruction(self.0));
        list(first, |item| ffi!(LLVMGetNextInstruction(item))).into_iter().map(Value).collect()
    }

    pub fn first(self) -> Option<Value> {
        Some(Value(ffi!(LLVMGetFirstInstruction(self.0)))).filter(|first| !first.0.is_null())
    }

    pub fn phis(self) -> Vec<Value> {
        std::iter::successors(self.first(), |phi| phi.next()).take_while(|phi| phi.is(Opcode::LLVMPHI)).collect()
    }

    pub fn terminator(self) -> Value {
        Value(ffi!(LLVMGetBasicBlockTerminator(self.0)))
    }

    pub fn predecessors(self) -> Vec<Self> {
        self.value().users().into_iter().map(Value::block).collect()
    }

    /// For a conditional branch, the block for true comes first.
    pub fn successors(self) -> Vec<Self> {
        let end = self.terminator().0;
        (0..ffi!(LLVMGetNumSuccessors(end))).map(|index| Self(ffi!(LLVMGetSuccessor(end, index)))).collect()
    }

    pub fn move_after(self, other: Self) {
        ffi!(LLVMMoveBasicBlockAfter(self.0, other.0));
    }

    pub fn move_before(self, other: Self) {
        ffi!(LLVMMoveBasicBlockBefore(self.0, other.0));
    }

    /// Moves it to the end of another function.
    pub fn move_into(self, function: Function) {
        ffi!(LLVMRemoveBasicBlockFromParent(self.0));
        ffi!(LLVMAppendExistingBasicBlock(function.0.0, self.0));
    }

    pub fn erase(self) {
        ffi!(LLVMDeleteBasicBlock(self.0));
    }
}
