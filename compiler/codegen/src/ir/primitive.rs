//! The undefined functions through which built-ins, and the passes here, ask about the current work-item.

use ferricl_llvm::{Builder, Function, Module, Type, Value};

const PREFIX: &str = "__ferricl_";
const AXES: [&str; 3] = ["_x", "_y", "_z"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    /// Once the code is vectorised, that of the iteration's first work-item.
    LocalId(usize),
    GlobalId(usize),
    GroupId(usize),
    LocalSize(usize),
    EnqueuedLocalSize(usize),
    GlobalSize(usize),
    GlobalOffset(usize),
    GroupCount(usize),
    WorkDim,
    Barrier,
    /// The group's other work-items get a turn.
    Yield,
    IsLocal,
    IsPrivate,
    SubGroupSize,
    RequiredSubGroupSize,
    SubGroupShuffle,
    SubGroupBallot,
    /// The work-item's position among those of its iteration.
    Lane,
    /// The value that the iteration's first work-item passes.
    FirstItem,
    /// Whether all of the iteration's work-items pass `true`.
    AllItems,
}

impl Primitive {
    pub fn of(function: Function) -> Option<Self> {
        let name = function.name();
        let name = name.strip_prefix(PREFIX)?;
        let per_axis = AXES.iter().enumerate().find_map(|(axis, suffix)| Some((name.strip_suffix(suffix)?, axis)));
        Some(match per_axis.unwrap_or((name, 0)) {
            ("local_id", axis) => Self::LocalId(axis),
            ("global_id", axis) => Self::GlobalId(axis),
            ("group_id", axis) => Self::GroupId(axis),
            ("local_size", axis) => Self::LocalSize(axis),
            ("enqueued_local_size", axis) => Self::EnqueuedLocalSize(axis),
            ("global_size", axis) => Self::GlobalSize(axis),
            ("global_offset", axis) => Self::GlobalOffset(axis),
            ("group_count", axis) => Self::GroupCount(axis),
            ("work_dim", _) => Self::WorkDim,
            ("barrier", _) => Self::Barrier,
            ("yield", _) => Self::Yield,
            ("is_local", _) => Self::IsLocal,
            ("is_private", _) => Self::IsPrivate,
            ("sub_group_size", _) => Self::SubGroupSize,
            ("required_sub_group_size", _) => Self::RequiredSubGroupSize,
            ("sub_group_shuffle", _) => Self::SubGroupShuffle,
            ("sub_group_ballot", _) => Self::SubGroupBallot,
            ("lane", _) => Self::Lane,
            ("all_items", _) => Self::AllItems,
            (name, _) if name.starts_with("first_item.") => Self::FirstItem,
            _ => return None,
        })
    }

    pub fn called_by(instruction: Value) -> Option<Self> {
        instruction.callee().and_then(Self::of)
    }

    /// The same question, with `axis` and x exchanged.
    pub fn interchanged(mut self, axis: usize) -> Self {
        if let Self::LocalId(own)
        | Self::GlobalId(own)
        | Self::GroupId(own)
        | Self::LocalSize(own)
        | Self::EnqueuedLocalSize(own)
        | Self::GlobalSize(own)
        | Self::GlobalOffset(own)
        | Self::GroupCount(own) = &mut self
            && [0, axis].contains(own)
        {
            *own = axis - *own;
        }
        self
    }

    /// Whether it involves other work-items, so that the set of work-items reaching it must not change.
    pub fn is_collective(self) -> bool {
        matches!(self, Self::Barrier | Self::Yield | Self::SubGroupShuffle | Self::SubGroupBallot)
    }

    /// Whether it needs each sub-group to be one vector.
    pub fn uses_sub_groups(self) -> bool {
        matches!(self, Self::SubGroupShuffle | Self::SubGroupBallot)
    }

    /// Whether its answer depends on how the work-items are grouped.
    pub fn reads_group(self) -> bool {
        matches!(
            self,
            Self::LocalId(_)
                | Self::GroupId(_)
                | Self::LocalSize(_)
                | Self::EnqueuedLocalSize(_)
                | Self::GroupCount(_)
                | Self::SubGroupSize
        )
    }

    /// Whether it takes no arguments, and gives a work-item the same answer wherever it asks.
    pub fn is_query(self) -> bool {
        !self.is_collective() && !matches!(self, Self::IsLocal | Self::IsPrivate | Self::FirstItem | Self::AllItems)
    }

    /// Whether any code in the module calls a primitive of this kind.
    pub fn is_used(module: &Module, wanted: impl Fn(Self) -> bool) -> bool {
        module.functions().into_iter().any(|function| function.is_used() && Self::of(function).is_some_and(&wanted))
    }
}

fn declare_query(module: &Module, name: &str) -> Function {
    declare_pure(module, name, Type::int(64).function(&[]))
}

fn declare_pure(module: &Module, name: &str, ty: Type) -> Function {
    let function = module.declare(&format!("{PREFIX}{name}"), ty);
    for attribute in ["memory", "nounwind", "willreturn", "speculatable"] {
        function.add_attribute(ferricl_llvm::AttributeIndex::Function, attribute, 0);
    }
    function
}

pub fn local_id_function(module: &Module, axis: usize) -> Function {
    declare_query(module, &format!("local_id{}", AXES[axis]))
}

pub fn yield_now(module: &Module, builder: &Builder) {
    let function = module.declare(&format!("{PREFIX}yield"), Type::void().function(&[]));
    function.add_attribute(ferricl_llvm::AttributeIndex::Function, "convergent", 0);
    builder.call(function, &[]);
}

pub fn lane(module: &Module, builder: &Builder) -> Value {
    builder.call(declare_query(module, "lane"), &[])
}

pub fn first_item(module: &Module, builder: &Builder, integer: Value) -> Value {
    let ty = integer.ty();
    builder.call(declare_pure(module, &format!("first_item.i{}", ty.bits()), ty.function(&[ty])), &[integer])
}

pub fn all_items(module: &Module, builder: &Builder, condition: Value) -> Value {
    builder.call(declare_pure(module, "all_items", condition.ty().function(&[condition.ty()])), &[condition])
}
