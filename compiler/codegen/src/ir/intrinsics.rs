//! Which of LLVM's intrinsics work element by element.

use ferricl_llvm::{Function, Value};

/// For an element-wise intrinsic: how many leading arguments are vectors, and which name its overload beside the
/// result.
pub fn element_wise(name: &str) -> Option<(usize, &'static [usize])> {
    Some(match name {
        "sqrt" | "fabs" | "floor" | "ceil" | "trunc" | "rint" | "nearbyint" | "round" | "roundeven"
        | "canonicalize" => (1, &[]),
        "ctpop" | "bswap" | "bitreverse" | "abs" | "ctlz" | "cttz" => (1, &[]),
        "copysign" | "minnum" | "maxnum" | "minimum" | "maximum" | "minimumnum" | "maximumnum" => (2, &[]),
        "smin" | "smax" | "umin" | "umax" | "sadd.sat" | "uadd.sat" | "ssub.sat" | "usub.sat" => (2, &[]),
        "fma" | "fmuladd" | "fshl" | "fshr" => (3, &[]),
        "fptosi.sat" | "fptoui.sat" | "is.fpclass" => (1, &[0]),
        "scmp" | "ucmp" => (2, &[0]),
        "ldexp" => (2, &[1]),
        _ => return None,
    })
}

pub fn is_element_wise(call: Value) -> bool {
    call.callee().and_then(Function::intrinsic_name).is_some_and(|name| element_wise(&name).is_some())
}
