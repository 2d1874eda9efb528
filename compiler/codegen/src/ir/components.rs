//! Takes vectors and aggregates apart into their scalar components. A varying value has a vector across work-items for
//! each component.

use ferricl_llvm::{Builder, Type, Value};

pub fn types(ty: Type) -> Vec<Type> {
    if ty.is_void() {
        Vec::new()
    } else if ty.is_struct() || ty.is_array() {
        ty.members().into_iter().flat_map(types).collect()
    } else {
        vec![ty.scalar(); ty.lanes()]
    }
}

pub fn split(builder: &Builder, value: Value) -> Vec<Value> {
    let ty = value.ty();
    if ty.is_struct() || ty.is_array() {
        (0..ty.members().len()).flat_map(|index| split(builder, builder.extract_value(value, index))).collect()
    } else if ty.is_vector() {
        (0..ty.lanes()).map(|index| builder.extract(value, Value::i32(index))).collect()
    } else {
        vec![value]
    }
}

pub fn assemble(builder: &Builder, ty: Type, components: &mut dyn Iterator<Item = Value>) -> Value {
    if ty.is_struct() || ty.is_array() {
        let members = ty.members().into_iter().enumerate();
        members.fold(ty.poison(), |whole, (index, ty)| {
            builder.insert_value(whole, index, assemble(builder, ty, components))
        })
    } else if ty.is_vector() {
        let elements = components.take(ty.lanes()).enumerate();
        elements
            .fold(ty.poison(), |whole, (index, component)| builder.insert_element(whole, Value::i32(index), component))
    } else {
        components.next().expect("there is a component for each scalar")
    }
}

/// The first component of the member at the end of `path`.
pub fn position(mut ty: Type, path: &[usize]) -> usize {
    let mut position = 0;
    for &index in path {
        let members = ty.members();
        position += members[..index].iter().map(|&member| types(member).len()).sum::<usize>();
        ty = members[index];
    }
    position
}

/// Joins vectors of one type end to end. The result may have spare elements after theirs.
pub fn concatenate(builder: &Builder, vectors: &[Value]) -> Value {
    let mut level = vectors.to_vec();
    while level.len() > 1 {
        let ty = level[0].ty();
        let join =
            |pair: &[Value]| builder.shuffle(pair[0], pair.get(1).copied().unwrap_or(ty.poison()), 0..2 * ty.lanes());
        level = level.chunks(2).map(join).collect();
    }
    level[0]
}
