//! The worker's functions that a kernel's code may call.

use ferricl_abi::print::{PRINTF_SYMBOL, Printf};

/// Only their addresses are taken, so their signatures do not matter here.
macro_rules! by_name {
    ($wanted:expr, $($name:ident)*) => {{
        #[allow(clashing_extern_declarations)]
        #[link(name = "m")]
        unsafe extern "C" {
            $(fn $name();)*
        }
        match $wanted {
            $(stringify!($name) => Some($name as *const ()),)*
            _ => None,
        }
    }};
}

pub fn function(name: &str) -> Option<usize> {
    if name == PRINTF_SYMBOL {
        let printf: Printf = crate::printf::printf;
        return Some((printf as *const ()).expose_provenance());
    }
    // What LLVM calls where a processor has no instruction, and what clang's `__builtin_` functions become.
    let function = by_name!(name,
        memcpy memmove memset memcmp bcmp
        ceil ceilf floor floorf trunc truncf rint rintf nearbyint nearbyintf round roundf roundeven roundevenf
        fma fmaf fmin fminf fmax fmaxf fmod fmodf sqrt sqrtf ldexp ldexpf frexp frexpf
        sin sinf cos cosf tan tanf sincos sincosf pow powf
        exp expf exp2 exp2f exp10 exp10f log logf log2 log2f log10 log10f
        __extendhfsf2 __truncsfhf2 __truncdfhf2 __powisf2 __powidf2
        __divti3 __udivti3 __modti3 __umodti3
    );
    function.map(<*const ()>::expose_provenance)
}
