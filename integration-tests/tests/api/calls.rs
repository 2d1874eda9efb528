//! OpenCL's C functions, called through the system's loader with any arguments at all. Objects made here are left for
//! the end of the process, unless a test is about releasing them.

use std::ffi::c_void;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use bytemuck::Pod;
use ferricl_integration_tests::Cl;
use opencl_sys as cl;

pub type Object = *mut c_void;

/// Calls a function, and gives what it returns.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        cl3::load_library().as_ref().unwrap().$function($($argument),*).unwrap()
    };
}

/// Calls a function that must succeed.
macro_rules! ok {
    ($($call:tt)+) => {
        assert_eq!(call!($($call)+), 0, "{}", stringify!($($call)+))
    };
}

/// Calls a function whose last argument, left out here, is `errcode_ret`.
macro_rules! create {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut status = 1;
        let object = call!($function($($argument,)* &raw mut status));
        assert_eq!(object.is_null(), status != 0, "{} gave the status {status}", stringify!($function));
        if status == 0 { Ok(object) } else { Err(status) }
    }};
}

/// Calls a `clEnqueue*` function, leaving out its last three arguments, and gives its event.
macro_rules! enqueue {
    ($function:ident($($argument:expr),* $(,)?) $(after $($earlier:expr),+)?) => {{
        let (after, mut event): (&[$crate::calls::Object], _) = (&[$($($earlier),+)?], std::ptr::null_mut());
        let list = if after.is_empty() { std::ptr::null() } else { after.as_ptr() };
        match call!($function($($argument,)* after.len().try_into().unwrap(), list, &raw mut event)) {
            0 => Ok(event),
            status => Err(status),
        }
    }};
}

/// Calls a `clGet*Info` function, leaving out its last three arguments.
macro_rules! query {
    ($function:ident($($argument:expr),+)) => {{
        let mut size = 0;
        match call!($function($($argument,)+ 0, std::ptr::null_mut(), &raw mut size)) {
            0 => {
                let mut bytes = vec![0_u8; size];
                ok!($function($($argument,)+ size, bytes.as_mut_ptr().cast(), std::ptr::null_mut()));
                $crate::calls::Answer(Ok(bytes))
            }
            status => $crate::calls::Answer(Err(status)),
        }
    }};
}

/// Calls an extension's function, which is named by its type.
macro_rules! extension {
    ($type:ident($($argument:expr),* $(,)?)) => {{
        let name = std::ffi::CString::new(stringify!($type).trim_end_matches("_t")).unwrap();
        let platform = ferricl_integration_tests::platform().id();
        let address = call!(clGetExtensionFunctionAddressForPlatform(platform, name.as_ptr()));
        // SAFETY: the function has that type, and the test answers for its arguments.
        unsafe { std::mem::transmute::<$crate::calls::Object, opencl_sys::$type>(address).unwrap()($($argument),*) }
    }};
}

pub struct Answer(pub Result<Vec<u8>, i32>);

impl Answer {
    #[track_caller]
    pub fn value<T: Pod>(self) -> T {
        bytemuck::pod_read_unaligned(&self.0.unwrap())
    }

    #[track_caller]
    pub fn list<T: Pod>(self) -> Vec<T> {
        self.0.unwrap().chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
    }

    #[track_caller]
    pub fn object(self) -> Object {
        std::ptr::with_exposed_provenance_mut(self.value())
    }

    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.0.unwrap()).unwrap().strip_suffix('\0').expect("the text has no end").to_owned()
    }
}

pub const NULL: Object = std::ptr::null_mut();

/// The `void *` of something that the call reads.
pub fn source<T: ?Sized>(value: &T) -> Object {
    std::ptr::from_ref(value).cast_mut().cast()
}

/// The `void *` of something that the call writes.
pub fn target<T: ?Sized>(value: &mut T) -> Object {
    std::ptr::from_mut(value).cast()
}

/// `length` bytes with no short period.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

#[track_caller]
pub fn buffer(context: Object, flags: u64, contents: &[u8]) -> Object {
    create!(clCreateBuffer(context, flags | cl::CL_MEM_COPY_HOST_PTR, contents.len(), source(contents))).unwrap()
}

pub fn sub_buffer(parent: Object, flags: u64, origin: usize, size: usize) -> Result<Object, i32> {
    create!(clCreateSubBuffer(parent, flags, cl::CL_BUFFER_CREATE_TYPE_REGION, source(&[origin, size])))
}

#[track_caller]
pub fn contents(queue: Object, buffer: Object) -> Vec<u8> {
    let mut bytes = vec![0_u8; query!(clGetMemObjectInfo(buffer, cl::CL_MEM_SIZE)).value()];
    enqueue!(clEnqueueReadBuffer(queue, buffer, cl::CL_TRUE, 0, bytes.len(), target(&mut *bytes))).unwrap();
    bytes
}

#[track_caller]
pub fn queue_with(cl: &Cl, flags: u64) -> Object {
    create!(clCreateCommandQueue(cl.context.get(), cl.device.id(), flags)).unwrap()
}

#[track_caller]
pub fn program(context: Object, text: &str) -> Object {
    create!(clCreateProgramWithSource(context, 1, &text.as_ptr().cast(), &text.len())).unwrap()
}

pub fn build(program: Object, options: &str) -> i32 {
    let options = std::ffi::CString::new(options).unwrap();
    call!(clBuildProgram(program, 0, std::ptr::null(), options.as_ptr(), None, NULL))
}

/// The kernel `k` of a source.
#[track_caller]
pub fn kernel(context: Object, text: &str) -> Object {
    let program = program(context, text);
    assert_eq!(build(program, ""), 0);
    create!(clCreateKernel(program, c"k".as_ptr())).unwrap()
}

pub fn set_argument<T>(kernel: Object, index: u32, value: &T) -> i32 {
    call!(clSetKernelArg(kernel, index, size_of::<T>(), source(value)))
}

/// Launches `items` items in one dimension, after some events.
pub fn launch(queue: Object, kernel: Object, items: usize, after: &[Object]) -> Result<Object, i32> {
    let (list, mut event) = (if after.is_empty() { std::ptr::null() } else { after.as_ptr() }, NULL);
    let (none, count) = (std::ptr::null(), after.len().try_into().unwrap());
    match call!(clEnqueueNDRangeKernel(queue, kernel, 1, none, &items, none, count, list, &raw mut event)) {
        0 => Ok(event),
        status => Err(status),
    }
}

pub fn user_event(context: Object) -> Object {
    create!(clCreateUserEvent(context)).unwrap()
}

pub fn wait(event: Object) -> i32 {
    call!(clWaitForEvents(1, &event))
}

pub fn status(event: Object) -> i32 {
    query!(clGetEventInfo(event, cl::CL_EVENT_COMMAND_EXECUTION_STATUS)).value()
}

/// What callbacks have said. Its `user_data` stays valid for good.
pub struct Mailbox<T> {
    pub user_data: Object,
    letters: Receiver<T>,
}

impl<T> Mailbox<T> {
    pub fn new() -> Self {
        let (sender, letters) = channel::<T>();
        Self { user_data: Box::into_raw(Box::new(sender)).cast(), letters }
    }

    /// For a callback that was given the `user_data` of a mailbox of this type.
    pub fn post(user_data: Object, letter: T) {
        // SAFETY: the sender is never freed.
        drop(unsafe { &*user_data.cast::<Sender<T>>() }.send(letter));
    }

    #[track_caller]
    pub fn next(&self) -> T {
        self.letters.recv_timeout(Duration::from_secs(120)).expect("the callback never came")
    }

    pub fn is_empty(&self) -> bool {
        self.letters.try_recv().is_err()
    }
}

/// Has the event's status posted when it reaches `awaited`.
pub fn watch(event: Object, awaited: i32) -> Mailbox<i32> {
    extern "C" fn notify(_: Object, status: i32, user_data: Object) {
        Mailbox::post(user_data, status);
    }
    let mailbox = Mailbox::new();
    ok!(clSetEventCallback(event, awaited, Some(notify), mailbox.user_data));
    mailbox
}
