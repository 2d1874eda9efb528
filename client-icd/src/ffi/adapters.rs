//! Handles the arguments that whole families of calls share: `errcode_ret`, a wait list and an event, a query's result,
//! or a command buffer and its sync points.

use std::ffi::c_void;
use std::sync::Arc;

use opencl_sys::{cl_command_queue, cl_event, cl_int};

use super::entry::{Call, Name, Returned, conjure, explain};
use super::info::Info;
use super::pointer::{Opaque, Out};
use crate::api::command::Command;
use crate::api::command_buffer;
use crate::error::Result;
use crate::object::handle::{self, Object};

/// The result of a function whose last argument is `errcode_ret`.
pub trait Created {
    /// The pointer to return, and any error that comes with it.
    fn publish(self) -> (Opaque, Result);
}

impl Created for Opaque {
    fn publish(self) -> (Opaque, Result) {
        (self, Ok(()))
    }
}

impl<T: Object> Created for Arc<T> {
    fn publish(self) -> (Opaque, Result) {
        (self, Ok(())).publish()
    }
}

impl<T: Object> Created for (Arc<T>, Result) {
    fn publish(self) -> (Opaque, Result) {
        (Opaque(handle::publish(self.0).address()), self.1)
    }
}

/// A slot whose function returns a pointer, and its status through `errcode_ret`.
pub trait Create<F, Arguments> {
    fn create<N: Name>(function: F) -> Self;
}

/// A slot of an extension that no device reports.
pub trait Absent {
    fn absent<N: Name>() -> Self;
}

/// A slot that starts with a queue, and ends with a wait list and an event. Its function gets them as a [`Command`].
pub trait Enqueue<const COMMAND_TYPE: u32, F, Arguments> {
    fn enqueue<N: Name>(function: F) -> Self;
}

/// A `clCommand*` function. Its first three arguments and its last four become a [`Command`] that is recorded.
pub trait Record<F, Arguments> {
    fn record<N: Name>(function: F) -> Self;
}

/// A slot that ends with `param_value_size`, `param_value` and `param_value_size_ret`. Its function returns an [`Info`].
pub trait Query<F, Arguments> {
    fn query<N: Name>(function: F) -> Self;
}

fn create<N: Name, R: Created>(errcode: Out<cl_int>, function: impl FnOnce() -> Result<R>) -> Result<Opaque> {
    // This code stays if the function panics.
    errcode.set(opencl_sys::CL_OUT_OF_HOST_MEMORY);
    let (pointer, status) = function().map_or_else(|error| (Opaque(0), Err(error)), R::publish);
    errcode.set(<()>::convert(status.inspect_err(|error| explain(N::NAME, error))));
    Ok(pointer)
}

fn not_offered<T>() -> Result<T> {
    bail!(CL_INVALID_OPERATION, "this function belongs to an extension that ferricl does not offer")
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

        impl<F: Fn(Command, $($A),*) -> Result + Copy, $($A, $C),*> Record<F, ($($A,)*)>
            for Option<unsafe extern "C" fn(
                *mut c_void, cl_command_queue, *const u64, $($C,)* u32, *const u32, *mut u32, *mut *mut c_void
            ) -> cl_int>
        {
            fn record<N: Name>(_: F) -> Self {
                Self::call::<N>(|buffer, queue, properties, $($value: $A,)* count, list, point, mutable| {
                    let command = command_buffer::command((buffer, queue, properties), (count, list, point, mutable))?;
                    conjure::<F>()(command, $($value),*)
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

        impl<F: Fn($($A),*) -> Result<R> + Copy, R: Created, $($A, $C),*> Create<F, (R, $($A),*)>
            for Option<unsafe extern "C" fn($($C,)* *mut cl_int) -> *mut c_void>
        {
            fn create<N: Name>(_: F) -> Self {
                Self::call::<N>(|$($value: $A,)* errcode| create::<N, R>(errcode, || conjure::<F>()($($value),*)))
            }
        }

        impl<$($C),*> Absent for Option<unsafe extern "C" fn($($C),*) -> cl_int> {
            fn absent<N: Name>() -> Self {
                Self::call::<N>(|$(_: $C),*| not_offered::<()>())
            }
        }

        impl<$($C),*> Absent for Option<unsafe extern "C" fn($($C,)* *mut cl_int) -> *mut c_void> {
            fn absent<N: Name>() -> Self {
                Self::create::<N>(|$(_: $C),*| not_offered::<Opaque>())
            }
        }
    };
}

arities! { a A0 C0  b A1 C1  c A2 C2  d A3 C3  e A4 C4  f A5 C5  g A6 C6  h A7 C7  i A8 C8  j A9 C9  k A10 C10 }
