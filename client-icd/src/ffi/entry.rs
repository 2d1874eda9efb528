//! Turns a Rust function that returns a `Result` into a C entry point.
//!
//! The entry point has the type of its slot in the dispatch table. The Rust function takes the same arguments as safer
//! types, and the build fails unless their number and sizes agree.

use std::ffi::c_void;
use std::mem::transmute_copy;
use std::panic::{AssertUnwindSafe, catch_unwind};

use opencl_sys::{CL_SUCCESS, cl_int};

use super::pointer::Opaque;
use crate::error::{Error, Result};
use crate::log;
use crate::trace::Span;

/// Names an entry point in messages.
pub trait Name {
    const NAME: &'static str;
}

/// A result that becomes the C function's return value.
pub trait Returned: Sized {
    type C;
    fn convert(result: Result<Self>) -> Self::C;
}

impl Returned for () {
    type C = cl_int;
    fn convert(result: Result) -> cl_int {
        result.map_or_else(|error| error.code, |()| CL_SUCCESS)
    }
}

impl Returned for Opaque {
    type C = *mut c_void;
    fn convert(result: Result<Self>) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(result.unwrap_or_default().0)
    }
}

/// The result of a C function that returns `void`.
pub struct Void;

impl Returned for Void {
    type C = ();
    fn convert(_: Result<Self>) {}
}

/// A slot whose function returns its status, or has none.
pub trait Call<F, Arguments> {
    fn call<N: Name>(function: F) -> Self;
}

/// Runs the body of an entry point. No panic gets past this.
fn guard<T>(name: &'static str, body: &mut dyn FnMut() -> Result<T>) -> Result<T> {
    let _span = Span::call(name);
    let panicked = |_| Err(error!(CL_OUT_OF_HOST_MEMORY, "the call met a bug in ferricl"));
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked).inspect_err(|error| explain(name, error))
}

pub(super) fn explain(name: &str, error: &Error) {
    log::warn(format_args!("{name}: {error}"));
}

/// # Safety
///
/// `A` must be a transparent wrapper of what `value` is, or another type for the same bits.
unsafe fn retype<C, A>(value: &C) -> A {
    const { assert!(size_of::<C>() == size_of::<A>()) };
    // SAFETY: the caller's promise.
    unsafe { transmute_copy(value) }
}

/// Makes the only value of a zero-sized function type.
pub(super) fn conjure<F: Copy>() -> F {
    const { assert!(size_of::<F>() == 0) };
    // SAFETY: the type has no bytes, and whoever filled the slot has shown a value of it.
    unsafe { std::mem::zeroed() }
}

macro_rules! arities {
    () => { arities!(@one); };
    ($value:ident $A:ident $C:ident $($rest:ident)*) => {
        arities!(@one $value $A $C $($rest)*);
        arities!($($rest)*);
    };
    (@one $($value:ident $A:ident $C:ident)*) => {
        impl<F, R, $($A, $C),*> Call<F, (R, $($A),*)> for Option<unsafe extern "C" fn($($C),*) -> R::C>
        where
            F: Fn($($A),*) -> Result<R> + Copy,
            R: Returned,
        {
            fn call<N: Name>(_: F) -> Self {
                unsafe extern "C" fn entry<N: Name, F, R: Returned, $($A, $C),*>($($value: $C),*) -> R::C
                where
                    F: Fn($($A),*) -> Result<R> + Copy,
                {
                    // SAFETY: the table pairs each slot with a function written for its arguments.
                    R::convert(guard(N::NAME, &mut || conjure::<F>()($(unsafe { retype(&$value) }),*)))
                }
                Some(entry::<N, F, R, $($A, $C),*>)
            }
        }
    };
}

arities! {
    a A0 C0  b A1 C1  c A2 C2  d A3 C3  e A4 C4  f A5 C5  g A6 C6
    h A7 C7  i A8 C8  j A9 C9  k A10 C10  l A11 C11  m A12 C12  n A13 C13  o A14 C14
    p A15 C15  q A16 C16  r A17 C17
}
