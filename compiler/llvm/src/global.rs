//! Functions and global variables.

use crate::ffi::{UNNAMED, context, count, list};
use crate::{Block, Function, Global, Linkage, Type, Value};
use llvm_sys::prelude::LLVMAttributeRef;
use std::ops::Deref;

/// The part of a function or a call that an attribute describes.
#[derive(Clone, Copy, Debug)]
pub enum AttributeIndex {
    Function,
    Result,
    Parameter(usize),
}

impl AttributeIndex {
    fn index(self) -> u32 {
        match self {
            Self::Function => u32::MAX,
            Self::Result => 0,
            Self::Parameter(index) => count(index + 1),
        }
    }
}

fn attribute_kind(name: &str) -> u32 {
    ffi!(LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()))
}

/// The methods that functions and global variables share.
impl Value {
    pub fn is_declaration(self) -> bool {
        ffi!(LLVMIsDeclaration(self.0)) != 0
    }

    pub fn set_linkage(self, linkage: Linkage) {
        ffi!(LLVMSetLinkage(self.0, linkage));
    }

    /// A function's signature, or the type that a variable holds.
    pub fn value_type(self) -> Type {
        Type(ffi!(LLVMGlobalGetValueType(self.0)))
    }
}

/// The methods of calls that mirror those of functions.
impl Value {
    pub fn use_c_convention_in_call(self) {
        ffi!(LLVMSetInstructionCallConv(self.0, 0));
    }

    /// The alignment that a call promises for a pointer argument.
    pub fn argument_alignment(self, argument: usize) -> u64 {
        let attribute = ffi!(LLVMGetCallSiteEnumAttribute(
            self.0,
            AttributeIndex::Parameter(argument).index(),
            attribute_kind("align")
        ));
        if attribute.is_null() { 1 } else { ffi!(LLVMGetEnumAttributeValue(attribute)) }
    }

    pub fn add_call_attribute(self, place: AttributeIndex, name: &str) {
        let attribute = ffi!(LLVMCreateEnumAttribute(context(), attribute_kind(name), 0));
        ffi!(LLVMAddCallSiteAttribute(self.0, place.index(), attribute));
    }

    pub fn remove_call_attribute(self, place: AttributeIndex, name: &str) {
        ffi!(LLVMRemoveCallSiteEnumAttribute(self.0, place.index(), attribute_kind(name)));
    }
}

impl Function {
    pub fn parameters(self) -> Vec<Value> {
        (0..ffi!(LLVMCountParams(self.0.0))).map(|index| Value(ffi!(LLVMGetParam(self.0.0, index)))).collect()
    }

    pub fn blocks(self) -> Vec<Block> {
        let first = ffi!(LLVMGetFirstBasicBlock(self.0.0));
        list(first, |item| ffi!(LLVMGetNextBasicBlock(item))).into_iter().map(Block).collect()
    }

    pub fn instructions(self) -> Vec<Value> {
        self.blocks().into_iter().flat_map(Block::instructions).collect()
    }

    pub fn entry(self) -> Block {
        Block(ffi!(LLVMGetEntryBasicBlock(self.0.0)))
    }

    pub fn add_block(self) -> Block {
        Block(ffi!(LLVMAppendBasicBlockInContext(context(), self.0.0, UNNAMED)))
    }

    pub fn is_intrinsic(self) -> bool {
        ffi!(LLVMGetIntrinsicID(self.0.0)) != 0
    }

    /// An intrinsic's name without "llvm." and its types, such as "vector.reduce.add".
    pub fn intrinsic_name(self) -> Option<String> {
        let id = ffi!(LLVMGetIntrinsicID(self.0.0));
        let mut length = 0;
        let name = (id != 0).then(|| ffi!(LLVMIntrinsicGetName(id, &raw mut length)))?;
        crate::ffi::borrowed_text(name, length).strip_prefix("llvm.").map(str::to_owned)
    }

    pub fn erase(self) {
        ffi!(LLVMDeleteFunction(self.0.0));
    }

    pub fn use_c_convention(self) {
        ffi!(LLVMSetFunctionCallConv(self.0.0, 0));
    }

    fn add(self, place: AttributeIndex, attribute: LLVMAttributeRef) {
        ffi!(LLVMAddAttributeAtIndex(self.0.0, place.index(), attribute));
    }

    fn attribute(self, place: AttributeIndex, name: &str) -> Option<LLVMAttributeRef> {
        Some(ffi!(LLVMGetEnumAttributeAtIndex(self.0.0, place.index(), attribute_kind(name)))).filter(|a| !a.is_null())
    }

    /// Adds an attribute that LLVM knows by name. `value` is zero where it takes none.
    pub fn add_attribute(self, place: AttributeIndex, name: &str, value: u64) {
        self.add(place, ffi!(LLVMCreateEnumAttribute(context(), attribute_kind(name), value)));
    }

    /// Adds the attributes of another function with the same signature, and of its parameters.
    pub fn copy_attributes(self, other: Self) {
        for place in (0..other.parameters().len()).map(AttributeIndex::Parameter).chain([AttributeIndex::Function]) {
            let length = ffi!(LLVMGetAttributeCountAtIndex(other.0.0, place.index()));
            let mut attributes = vec![std::ptr::null_mut(); length as usize];
            ffi!(LLVMGetAttributesAtIndex(other.0.0, place.index(), attributes.as_mut_ptr()));
            attributes.into_iter().for_each(|attribute| self.add(place, attribute));
        }
    }

    pub fn attribute_value(self, place: AttributeIndex, name: &str) -> Option<u64> {
        self.attribute(place, name).map(|attribute| ffi!(LLVMGetEnumAttributeValue(attribute)))
    }

    pub fn remove_attribute(self, place: AttributeIndex, name: &str) {
        ffi!(LLVMRemoveEnumAttributeAtIndex(self.0.0, place.index(), attribute_kind(name)));
    }

    /// The type that a pointer parameter passes by value.
    pub fn by_value_type(self, parameter: usize) -> Option<Type> {
        self.attribute(AttributeIndex::Parameter(parameter), "byval").map(|a| Type(ffi!(LLVMGetTypeAttributeValue(a))))
    }

    /// Promises that a 64-bit result lies in this range.
    pub fn set_result_range(self, range: std::ops::Range<u64>) {
        let (kind, start, end) = (attribute_kind("range"), &raw const range.start, &raw const range.end);
        self.add(AttributeIndex::Result, ffi!(LLVMCreateConstantRangeAttribute(context(), kind, 64, start, end)));
    }

    /// Sets a string attribute of the function.
    pub fn set_string_attribute(self, key: &str, value: &str) {
        let (key_length, value_length) = (count(key.len()), count(value.len()));
        let (key, value) = (key.as_ptr().cast(), value.as_ptr().cast());
        self.add(
            AttributeIndex::Function,
            ffi!(LLVMCreateStringAttribute(context(), key, key_length, value, value_length)),
        );
    }

    pub fn remove_string_attribute(self, key: &str) {
        ffi!(LLVMRemoveStringAttributeAtIndex(
            self.0.0,
            AttributeIndex::Function.index(),
            key.as_ptr().cast(),
            count(key.len())
        ));
    }

    /// Takes over the source-level description of `other`, whose body this function replaces.
    pub fn take_debug_info(self, other: Self) {
        let description = ffi!(debuginfo::LLVMGetSubprogram(other.0.0));
        ffi!(debuginfo::LLVMSetSubprogram(self.0.0, description));
        ffi!(debuginfo::LLVMSetSubprogram(other.0.0, std::ptr::null_mut()));
    }
}

impl Global {
    pub fn initializer(self) -> Option<Value> {
        Some(Value(ffi!(LLVMGetInitializer(self.0.0)))).filter(|value| !value.0.is_null())
    }

    /// With none, the variable becomes a declaration.
    pub fn set_initializer(self, value: Option<Value>) {
        ffi!(LLVMSetInitializer(self.0.0, value.map_or(std::ptr::null_mut(), |value| value.0)));
    }

    pub fn is_read_only(self) -> bool {
        ffi!(LLVMIsGlobalConstant(self.0.0)) != 0
    }

    /// Replaces it with an external variable that code reaches through a table, as it may be loaded far away.
    pub fn export(self) {
        // The C API cannot clear `dso_local`, but a fresh variable lacks it.
        let module = ffi!(LLVMGetGlobalParent(self.0.0));
        let fresh = ffi!(LLVMAddGlobalInAddressSpace(module, self.value_type().0, UNNAMED, self.ty().address_space()));
        let (fresh, name) = (Self(Value(fresh).aligned(self.alignment())), self.name());
        fresh.set_initializer(self.initializer());
        if self.is_read_only() {
            fresh.set_read_only();
        }
        self.replace_uses(*fresh);
        self.erase();
        fresh.set_name(&name);
    }

    pub fn set_read_only(self) {
        ffi!(LLVMSetGlobalConstant(self.0.0, 1));
    }

    pub fn erase(self) {
        ffi!(LLVMDeleteGlobal(self.0.0));
    }
}

impl Deref for Function {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Deref for Global {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}
