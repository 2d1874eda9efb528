use crate::ffi::{UNNAMED, context, count};
use crate::{AtomicOperation, Block, Function, IntPredicate, Opcode, Ordering, RealPredicate, Type, Value};
use llvm_sys::LLVMInlineAsmDialect::LLVMInlineAsmDialectATT;
use llvm_sys::prelude::LLVMBuilderRef;

/// Inserts instructions. It folds those whose operands are all constants.
pub struct Builder(pub LLVMBuilderRef);

impl Builder {
    pub fn at_end(block: Block) -> Self {
        let builder = Self(ffi!(LLVMCreateBuilderInContext(context())));
        builder.move_to(block);
        builder
    }

    /// What it builds has the instruction's source location.
    pub fn before(instruction: Value) -> Self {
        let builder = Self(ffi!(LLVMCreateBuilderInContext(context())));
        ffi!(LLVMPositionBuilderBefore(builder.0, instruction.0));
        builder.locate_like(instruction);
        builder
    }

    pub fn at_start(block: Block) -> Self {
        block.first().map_or_else(|| Self::at_end(block), Self::before)
    }

    /// Goes on at the end of this block.
    pub fn move_to(&self, block: Block) {
        ffi!(LLVMPositionBuilderAtEnd(self.0, block.0));
    }

    /// Gives the instruction's source location to what is built from now on.
    pub fn locate_like(&self, instruction: Value) {
        let location = ffi!(debuginfo::LLVMInstructionGetDebugLoc(instruction.0));
        ffi!(LLVMSetCurrentDebugLocation2(self.0, location));
    }

    pub fn block(&self) -> Block {
        Block(ffi!(LLVMGetInsertBlock(self.0)))
    }

    /// A new empty block, placed after the current one.
    pub fn add_block(&self) -> Block {
        let block = self.block().function().add_block();
        block.move_after(self.block());
        block
    }

    /// Inserts a detached instruction, which keeps its own source location.
    pub fn insert(&self, instruction: Value) -> Value {
        let location = ffi!(debuginfo::LLVMInstructionGetDebugLoc(instruction.0));
        ffi!(LLVMInsertIntoBuilder(self.0, instruction.0));
        ffi!(debuginfo::LLVMInstructionSetDebugLoc(instruction.0, location));
        instruction
    }

    pub fn binary(&self, opcode: Opcode, left: Value, right: Value) -> Value {
        Value(ffi!(LLVMBuildBinOp(self.0, opcode, left.0, right.0, UNNAMED)))
    }

    pub fn add(&self, left: Value, right: Value) -> Value {
        self.binary(Opcode::LLVMAdd, left, right)
    }

    /// An addition that is known to overflow neither way.
    pub fn add_without_wrap(&self, left: Value, right: Value) -> Value {
        let sum = Value(ffi!(LLVMBuildNUWAdd(self.0, left.0, right.0, UNNAMED)));
        if sum.is_instruction() {
            ffi!(LLVMSetNSW(sum.0, 1));
        }
        sum
    }

    pub fn sub(&self, left: Value, right: Value) -> Value {
        self.binary(Opcode::LLVMSub, left, right)
    }

    pub fn mul(&self, left: Value, right: Value) -> Value {
        self.binary(Opcode::LLVMMul, left, right)
    }

    pub fn and(&self, left: Value, right: Value) -> Value {
        self.binary(Opcode::LLVMAnd, left, right)
    }

    pub fn or(&self, left: Value, right: Value) -> Value {
        self.binary(Opcode::LLVMOr, left, right)
    }

    pub fn not(&self, value: Value) -> Value {
        Value(ffi!(LLVMBuildNot(self.0, value.0, UNNAMED)))
    }

    pub fn negate_float(&self, value: Value) -> Value {
        Value(ffi!(LLVMBuildFNeg(self.0, value.0, UNNAMED)))
    }

    pub fn freeze(&self, value: Value) -> Value {
        Value(ffi!(LLVMBuildFreeze(self.0, value.0, UNNAMED)))
    }

    pub fn cast(&self, opcode: Opcode, value: Value, ty: Type) -> Value {
        Value(ffi!(LLVMBuildCast(self.0, opcode, value.0, ty.0, UNNAMED)))
    }

    pub fn bit_cast(&self, value: Value, ty: Type) -> Value {
        self.cast(Opcode::LLVMBitCast, value, ty)
    }

    /// Truncates or extends an integer.
    pub fn resize(&self, value: Value, ty: Type, signed: bool) -> Value {
        Value(ffi!(LLVMBuildIntCast2(self.0, value.0, ty.0, signed.into(), UNNAMED)))
    }

    /// To a pointer in any address space, or to an integer.
    pub fn cast_pointer(&self, pointer: Value, ty: Type) -> Value {
        Value(ffi!(LLVMBuildPointerCast(self.0, pointer.0, ty.0, UNNAMED)))
    }

    pub fn compare(&self, predicate: IntPredicate, left: Value, right: Value) -> Value {
        Value(ffi!(LLVMBuildICmp(self.0, predicate, left.0, right.0, UNNAMED)))
    }

    pub fn compare_floats(&self, predicate: RealPredicate, left: Value, right: Value) -> Value {
        Value(ffi!(LLVMBuildFCmp(self.0, predicate, left.0, right.0, UNNAMED)))
    }

    pub fn select(&self, condition: Value, then: Value, otherwise: Value) -> Value {
        Value(ffi!(LLVMBuildSelect(self.0, condition.0, then.0, otherwise.0, UNNAMED)))
    }

    pub fn phi(&self, ty: Type) -> Value {
        Value(ffi!(LLVMBuildPhi(self.0, ty.0, UNNAMED)))
    }

    pub fn alloca(&self, ty: Type) -> Value {
        Value(ffi!(LLVMBuildAlloca(self.0, ty.0, UNNAMED)))
    }

    pub fn load(&self, ty: Type, address: Value) -> Value {
        Value(ffi!(LLVMBuildLoad2(self.0, ty.0, address.0, UNNAMED)))
    }

    pub fn store(&self, value: Value, address: Value) -> Value {
        Value(ffi!(LLVMBuildStore(self.0, value.0, address.0)))
    }

    /// An `atomicrmw` with the ordering of the `cmpxchg` that it stands for.
    pub fn atomic_update(&self, operation: AtomicOperation, address: Value, operand: Value, exchange: Value) -> Value {
        let ordering = ffi!(LLVMGetCmpXchgSuccessOrdering(exchange.0));
        Value(ffi!(LLVMBuildAtomicRMW(self.0, operation, address.0, operand.0, ordering, 0)))
    }

    /// A `cmpxchg` with the ordering of the `atomicrmw` that it stands for.
    pub fn compare_exchange(&self, address: Value, expected: Value, new: Value, update: Value) -> Value {
        let (ordering, relaxed) = (ffi!(LLVMGetOrdering(update.0)), Ordering::LLVMAtomicOrderingMonotonic);
        Value(ffi!(LLVMBuildAtomicCmpXchg(self.0, address.0, expected.0, new.0, ordering, relaxed, 0)))
    }

    /// A `getelementptr` that promises nothing about bounds.
    pub fn gep(&self, ty: Type, base: Value, indices: &[Value]) -> Value {
        Value(ffi!(LLVMBuildGEP2(
            self.0,
            ty.0,
            base.0,
            indices.as_ptr().cast_mut().cast(),
            count(indices.len()),
            UNNAMED
        )))
    }

    pub fn offset(&self, base: Value, bytes: Value) -> Value {
        self.gep(Type::int(8), base, &[bytes])
    }

    pub fn extract(&self, vector: Value, index: Value) -> Value {
        Value(ffi!(LLVMBuildExtractElement(self.0, vector.0, index.0, UNNAMED)))
    }

    pub fn insert_element(&self, vector: Value, index: Value, element: Value) -> Value {
        Value(ffi!(LLVMBuildInsertElement(self.0, vector.0, element.0, index.0, UNNAMED)))
    }

    /// Picks elements of `left` followed by `right`.
    pub fn shuffle(&self, left: Value, right: Value, picks: impl IntoIterator<Item = usize>) -> Value {
        let picks: Vec<_> = picks.into_iter().map(Value::i32).collect();
        Value(ffi!(LLVMBuildShuffleVector(self.0, left.0, right.0, Value::vector(&picks).0, UNNAMED)))
    }

    pub fn pick(&self, vector: Value, picks: impl IntoIterator<Item = usize>) -> Value {
        self.shuffle(vector, vector.ty().poison(), picks)
    }

    pub fn splat(&self, scalar: Value, lanes: usize) -> Value {
        let first = self.insert_element(scalar.ty().vector(lanes).poison(), Value::i32(0), scalar);
        self.pick(first, std::iter::repeat_n(0, lanes))
    }

    pub fn extract_value(&self, aggregate: Value, index: usize) -> Value {
        Value(ffi!(LLVMBuildExtractValue(self.0, aggregate.0, count(index), UNNAMED)))
    }

    pub fn insert_value(&self, aggregate: Value, index: usize, member: Value) -> Value {
        Value(ffi!(LLVMBuildInsertValue(self.0, aggregate.0, member.0, count(index), UNNAMED)))
    }

    pub fn call(&self, function: Function, arguments: &[Value]) -> Value {
        self.call_as(function.value_type(), function, arguments)
    }

    /// Calls a function as if it had been declared with this type.
    pub fn call_as(&self, ty: Type, function: Function, arguments: &[Value]) -> Value {
        let (list, length) = (arguments.as_ptr().cast_mut().cast(), count(arguments.len()));
        Value(ffi!(LLVMBuildCall2(self.0, ty.0, function.0.0, list, length, UNNAMED)))
    }

    /// The same integer, in a register about which LLVM knows nothing.
    pub fn opaque(&self, mut integer: Value) -> Value {
        let (ty, operands) = (integer.ty().function(&[integer.ty()]).0, c"=r,0");
        let (text, length) = (operands.as_ptr(), operands.count_bytes());
        let empty = ffi!(LLVMGetInlineAsm(ty, UNNAMED, 0, text, length, 0, 0, LLVMInlineAsmDialectATT, 0));
        Value(ffi!(LLVMBuildCall2(self.0, ty, empty, &raw mut integer.0, 1, UNNAMED)))
    }

    /// Calls "llvm.`name`", in its overload for `types`.
    pub fn intrinsic(&self, name: &str, types: &[Type], arguments: &[Value]) -> Value {
        let name = format!("llvm.{name}");
        let id = ffi!(LLVMLookupIntrinsicID(name.as_ptr().cast(), name.len()));
        assert_ne!(id, 0, "LLVM has no intrinsic {name}");
        let module = ffi!(LLVMGetGlobalParent(self.block().function().0.0));
        let function = ffi!(LLVMGetIntrinsicDeclaration(module, id, types.as_ptr().cast_mut().cast(), types.len()));
        self.call(Function(Value(function)), arguments)
    }

    pub fn copy_memory(&self, target: Value, source: Value, bytes: u64) {
        let arguments = [target, source, Value::i64(bytes), Value::bool(false)];
        self.intrinsic("memcpy", &[target.ty(), source.ty(), Type::int(64)], &arguments);
    }

    /// Tells the alignment of a call's pointer argument.
    pub fn align_argument(&self, call: Value, argument: usize, bytes: u64) {
        let bytes = u32::try_from(bytes).expect("an alignment fits 32 bits");
        ffi!(LLVMSetInstrParamAlignment(call.0, count(argument + 1), bytes));
    }

    pub fn jump(&self, target: Block) -> Value {
        Value(ffi!(LLVMBuildBr(self.0, target.0)))
    }

    pub fn branch(&self, condition: Value, then: Block, otherwise: Block) -> Value {
        Value(ffi!(LLVMBuildCondBr(self.0, condition.0, then.0, otherwise.0)))
    }

    pub fn switch(&self, value: Value, default: Block) -> Value {
        Value(ffi!(LLVMBuildSwitch(self.0, value.0, default.0, 0)))
    }

    pub fn ret(&self, result: Option<Value>) -> Value {
        Value(result.map_or_else(|| ffi!(LLVMBuildRetVoid(self.0)), |result| ffi!(LLVMBuildRet(self.0, result.0))))
    }

    pub fn unreachable(&self) -> Value {
        Value(ffi!(LLVMBuildUnreachable(self.0)))
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        ffi!(LLVMDisposeBuilder(self.0));
    }
}
