//! Handles the arguments that all `clEnqueue*` calls share, and those that all `clGet*Info` calls share.

use std::ffi::c_void;

use opencl_sys::{cl_command_queue, cl_event, cl_int};

use super::entry::{Call, Name, conjure};
use super::info::Info;
use crate::api::command::Command;
use crate::error::Result;

/// A slot that starts with a queue, and ends with a wait list and an event. Its function gets them as a [`Command`].
pub trait Enqueue<const COMMAND_TYPE: u32, F, Arguments> {
    fn enqueue<N: Name>(function: F) -> Self;
}

/// A slot that ends with `param_value_size`, `param_value` and `param_value_size_ret`. Its function returns an [`Info`].
pub trait Query<F, Arguments> {
    fn query<N: Name>(function: F) -> Self;
}

macro_rules! arities {
    () => { arities!(@one); };
    ($value:ident $A:ident $C:ident $($rest:ident)*) => {
        arities!(@one $value $A $C $($rest)*);
        arities!($($rest)*);
    };
    (@one $($value:ident $A:ident $C:ident)*) => {
        impl<const TYPE: u32, F: Fn(Command, $($A),*) -> Result + Copy, $($A, $C),*> Enqueue<TYPE, F, ($($A,)*)>
            for Option<unsafe extern "C" fn(cl_command_queue, $($C,)* u32, *const cl_event, *mut cl_event) -> cl_int>
        {
            fn enqueue<N: Name>(_: F) -> Self {
                Self::call::<N>(|queue, $($value: $A,)* count, list, event| {
                    conjure::<F>()(Command::new(queue, TYPE, (count, list, event))?, $($value),*)
                })
            }
        }

        impl<F: Fn($($A),*) -> Result<Info> + Copy, $($A, $C),*> Query<F, ($($A,)*)>
            for Option<unsafe extern "C" fn($($C,)* usize, *mut c_void, *mut usize) -> cl_int>
        {
            fn query<N: Name>(_: F) -> Self {
                Self::call::<N>(|$($value: $A,)* size, value, size_ret| {
                    conjure::<F>()($($value),*)?.give(size, value, size_ret)
                })
            }
        }
    };
}

arities! { a A0 C0  b A1 C1  c A2 C2  d A3 C3  e A4 C4  f A5 C5  g A6 C6  h A7 C7  i A8 C8  j A9 C9 }
