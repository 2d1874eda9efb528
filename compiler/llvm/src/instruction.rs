//! The methods of values that are instructions.

use crate::ffi::{context, count};
use crate::{AtomicOperation, Block, Function, IntPredicate, Opcode, Ordering, RealPredicate, Type, Value};

impl Value {
    pub fn opcode(self) -> Opcode {
        ffi!(LLVMGetInstructionOpcode(self.0))
    }

    /// Whether this is an instruction, and has this opcode.
    pub fn is(self, opcode: Opcode) -> bool {
        self.is_instruction() && self.opcode() == opcode
    }

    pub fn is_division(self) -> bool {
        matches!(self.opcode(), Opcode::LLVMSDiv | Opcode::LLVMUDiv | Opcode::LLVMSRem | Opcode::LLVMURem)
    }

    /// Whether this divides integers, and not by a positive constant.
    pub fn may_trap(self) -> bool {
        self.is_division() && self.operand(1).as_int().is_none_or(|divisor| divisor <= 0)
    }

    pub fn is_cast(self) -> bool {
        !ffi!(LLVMIsACastInst(self.0)).is_null()
    }

    pub fn is_binary(self) -> bool {
        !ffi!(LLVMIsABinaryOperator(self.0)).is_null()
    }

    pub fn block(self) -> Block {
        Block(ffi!(LLVMGetInstructionParent(self.0)))
    }

    pub fn next(self) -> Option<Self> {
        Some(Self(ffi!(LLVMGetNextInstruction(self.0)))).filter(|next| !next.0.is_null())
    }

    pub fn erase(self) {
        ffi!(LLVMInstructionEraseFromParent(self.0));
    }

    /// Hands this instruction's uses to `replacement`, and erases it.
    pub fn replace(self, replacement: Self) {
        self.replace_uses(replacement);
        self.erase();
    }

    /// Takes it out of its block, to be inserted elsewhere.
    pub fn detach(self) -> Self {
        ffi!(LLVMInstructionRemoveFromParent(self.0));
        self
    }

    /// A copy that is in no block yet.
    pub fn duplicate(self) -> Self {
        Self(ffi!(LLVMInstructionClone(self.0)))
    }

    /// The function that this directly calls, if it is a call.
    pub fn callee(self) -> Option<Function> {
        self.is(Opcode::LLVMCall).then(|| Self(ffi!(LLVMGetCalledValue(self.0))).as_function())?
    }

    pub fn arguments(self) -> Vec<Self> {
        (0..ffi!(LLVMGetNumArgOperands(self.0)) as usize).map(|index| self.operand(index)).collect()
    }

    pub fn incoming(self) -> Vec<(Self, Block)> {
        let entry = |i| (Self(ffi!(LLVMGetIncomingValue(self.0, i))), Block(ffi!(LLVMGetIncomingBlock(self.0, i))));
        (0..ffi!(LLVMCountIncoming(self.0))).map(entry).collect()
    }

    pub fn add_incoming(self, mut value: Self, mut from: Block) {
        ffi!(LLVMAddIncoming(self.0, &raw mut value.0, &raw mut from.0, 1));
    }

    /// The condition of a branch that has one, or of a switch.
    pub fn condition(self) -> Option<Self> {
        match self.opcode() {
            Opcode::LLVMBr if ffi!(LLVMIsConditional(self.0)) != 0 => Some(Self(ffi!(LLVMGetCondition(self.0)))),
            Opcode::LLVMSwitch => Some(self.operand(0)),
            _ => None,
        }
    }

    pub fn set_successor(self, index: usize, block: Block) {
        ffi!(LLVMSetSuccessor(self.0, count(index), block.0));
    }

    pub fn add_case(self, value: Self, block: Block) {
        ffi!(LLVMAddCase(self.0, value.0, block.0));
    }

    pub fn int_predicate(self) -> IntPredicate {
        ffi!(LLVMGetICmpPredicate(self.0))
    }

    pub fn real_predicate(self) -> RealPredicate {
        ffi!(LLVMGetFCmpPredicate(self.0))
    }

    pub fn allocated_type(self) -> Type {
        Type(ffi!(LLVMGetAllocatedType(self.0)))
    }

    /// The type that a `getelementptr` steps over.
    pub fn indexed_type(self) -> Type {
        Type(ffi!(LLVMGetGEPSourceElementType(self.0)))
    }

    /// The indices of an `extractvalue` or `insertvalue`.
    pub fn member_path(self) -> Vec<usize> {
        let (indices, length) = (ffi!(LLVMGetIndices(self.0)), ffi!(LLVMGetNumIndices(self.0)));
        // SAFETY: the instruction keeps that many indices there.
        unsafe { std::slice::from_raw_parts(indices, length as usize) }.iter().map(|&index| index as usize).collect()
    }

    /// A `shufflevector`'s choices; `None` for a poison element.
    pub fn shuffle_mask(self) -> Vec<Option<usize>> {
        (0..ffi!(LLVMGetNumMaskElements(self.0))).map(|i| ffi!(LLVMGetMaskValue(self.0, i)).try_into().ok()).collect()
    }

    /// The address of a load or a store.
    pub fn accessed_address(self) -> Option<Self> {
        match self.opcode() {
            Opcode::LLVMLoad => Some(self.operand(0)),
            Opcode::LLVMStore => Some(self.operand(1)),
            _ => None,
        }
    }

    /// What a load gives or a store takes.
    pub fn accessed_type(self) -> Type {
        if self.is(Opcode::LLVMStore) { self.operand(0).ty() } else { self.ty() }
    }

    pub fn is_volatile(self) -> bool {
        ffi!(LLVMGetVolatile(self.0)) != 0
    }

    pub fn set_volatile(self, volatile: bool) {
        ffi!(LLVMSetVolatile(self.0, volatile.into()));
    }

    pub fn is_atomic(self) -> bool {
        ffi!(LLVMIsAtomic(self.0)) != 0
    }

    pub fn set_ordering(self, ordering: Ordering) {
        ffi!(LLVMSetOrdering(self.0, ordering));
    }

    pub fn atomic_operation(self) -> AtomicOperation {
        ffi!(LLVMGetAtomicRMWBinOp(self.0))
    }

    /// Whether an `or` is known to be an addition.
    pub fn is_disjoint(self) -> bool {
        ffi!(LLVMGetIsDisjoint(self.0)) != 0
    }

    /// Does nothing unless it is an integer operation that can overflow.
    pub fn promise_no_signed_wrap(self) {
        if [Opcode::LLVMAdd, Opcode::LLVMSub, Opcode::LLVMMul, Opcode::LLVMShl].into_iter().any(|it| self.is(it)) {
            ffi!(LLVMSetNSW(self.0, 1));
        }
    }

    /// Its fast-math flags, as `llvm_sys::LLVMFastMath*` bits.
    pub fn fast_math(self) -> u32 {
        let able = self.is_instruction() && ffi!(LLVMCanValueUseFastMathFlags(self.0)) != 0;
        if able { ffi!(LLVMGetFastMathFlags(self.0)) } else { 0 }
    }

    /// Sets the fast-math flags, if this value can have any.
    pub fn with_fast_math(self, flags: u32) -> Self {
        if self.is_instruction() && ffi!(LLVMCanValueUseFastMathFlags(self.0)) != 0 {
            ffi!(LLVMSetFastMathFlags(self.0, flags));
        }
        self
    }

    /// An instruction's metadata node of this kind, such as "tbaa".
    pub fn metadata(self, kind: &str) -> Option<Self> {
        Some(Self(ffi!(LLVMGetMetadata(self.0, metadata_kind(kind))))).filter(|node| !node.0.is_null())
    }

    pub fn set_metadata(self, kind: &str, node: Option<Self>) {
        ffi!(LLVMSetMetadata(self.0, metadata_kind(kind), node.map_or(std::ptr::null_mut(), |node| node.0)));
    }

    /// A metadata string.
    pub fn metadata_string(text: &str) -> Self {
        let label = ffi!(LLVMMDStringInContext2(context(), text.as_ptr().cast(), text.len()));
        Self(ffi!(LLVMMetadataAsValue(context(), label)))
    }

    /// A metadata node of constants, labels and other nodes.
    pub fn node(items: &[Self]) -> Self {
        let mut items: Vec<_> = items.iter().map(|item| ffi!(LLVMValueAsMetadata(item.0))).collect();
        let node = ffi!(LLVMMDNodeInContext2(context(), items.as_mut_ptr(), items.len()));
        Self(ffi!(LLVMMetadataAsValue(context(), node)))
    }

    /// The node that gives one loop this property. It names itself first.
    pub fn loop_node(property: Self) -> Self {
        let itself = ffi!(debuginfo::LLVMTemporaryMDNode(context(), std::ptr::null_mut(), 0));
        let node = Self::node(&[Self(ffi!(LLVMMetadataAsValue(context(), itself))), property]);
        let metadata = ffi!(LLVMValueAsMetadata(node.0));
        ffi!(debuginfo::LLVMMetadataReplaceAllUsesWith(itself, metadata));
        node
    }
}

fn metadata_kind(name: &str) -> u32 {
    ffi!(LLVMGetMDKindIDInContext(context(), name.as_ptr().cast(), count(name.len())))
}
