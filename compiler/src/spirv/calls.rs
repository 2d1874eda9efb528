//! Calls OpenCL C's built-in functions. LLVM's integers have no sign, so each argument is given one.

use ferricl_llvm::{Type, Value};

use super::reader::Reader;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sign {
    Signed,
    Unsigned,
}

/// A value, and its type's part of a mangled name.
#[derive(Clone)]
pub struct Argument(pub Value, pub String);

impl Sign {
    pub fn of(self, value: Value) -> Argument {
        Argument(value, self.mangle(value.ty()))
    }

    pub fn mangle(self, ty: Type) -> String {
        let scalar = ty.scalar();
        let [signed, unsigned] = match scalar.is_int().then(|| scalar.bits()) {
            Some(8) => ["c", "h"],
            Some(16) => ["s", "t"],
            Some(32) => ["i", "j"],
            Some(_) => ["l", "m"],
            None if scalar == Type::half() => ["Dh"; 2],
            None if scalar == Type::float() => ["f"; 2],
            None => ["d"; 2],
        };
        let code = if self == Self::Signed { signed } else { unsigned };
        if ty.is_vector() { format!("Dv{}_{code}", ty.lanes()) } else { code.into() }
    }
}

impl Argument {
    /// Of an enumeration, an image or another type that is known by name.
    pub fn named(value: Value, ty: &str) -> Self {
        Self(value, format!("{}{ty}", ty.len()))
    }
}

impl Reader<'_> {
    /// The name need not be mangled just as clang would: the library finds overloads by their parameters.
    pub fn call(&self, name: &str, result: Type, arguments: &[Argument]) -> Value {
        let codes: String = arguments.iter().map(|argument| &*argument.1).collect();
        let symbol = format!("_Z{}{name}{}", name.len(), if codes.is_empty() { "v" } else { &codes });
        let (values, types): (Vec<_>, Vec<_>) = arguments.iter().map(|argument| (argument.0, argument.0.ty())).unzip();
        self.builder.call(self.module.declare(&symbol, result.function(&types)), &values)
    }

    /// Passes a pointer as a generic one, to a type that is mangled so.
    pub fn generic(&self, pointer: Value, target: &str) -> Argument {
        Argument(self.builder.cast_pointer(pointer, Type::pointer(0)), format!("P{target}"))
    }

    pub fn vector(&self, ty: Type, elements: impl IntoIterator<Item = Value>) -> Value {
        let insert = |vector, (lane, element)| self.builder.insert_element(vector, Value::i32(lane), element);
        elements.into_iter().enumerate().fold(ty.undefined(), insert)
    }

    /// A vector's elements, or any other value by itself.
    pub fn elements(&self, value: Value) -> Vec<Value> {
        if !value.ty().is_vector() {
            return vec![value];
        }
        (0..value.ty().lanes()).map(|lane| self.builder.extract(value, Value::i32(lane))).collect()
    }
}

/// The suffix of OpenCL C's functions for an `FPRoundingMode`.
pub fn rounding_suffix(mode: Option<&u32>) -> &'static str {
    mode.and_then(|&mode| ["_rte", "_rtz", "_rtp", "_rtn"].get(mode as usize)).map_or("", |suffix| suffix)
}
