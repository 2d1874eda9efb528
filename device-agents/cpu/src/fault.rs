//! Tells the client how and where its kernel faulted. Nothing here allocates: the kernel may have damaged the heap.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::{fmt, io, ptr};

use ferricl_core::host::{Resumed, expect_resumed_faults, resume_after_fault};
use ferricl_core::{Argument, Launch, catch_signals, report_fault, report_fault_of};

use crate::load::Loaded;
use crate::printf;
use crate::workspace::Workspace;

const SIGNALS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP];

/// An address below this is taken for an offset from the null pointer.
const NULL_REACH: usize = 1 << 16;
/// An address this close to a buffer is taken for an index out of its range.
const BUFFER_REACH: usize = 1 << 20;

/// How many words of the stack are searched for a caller.
const STACK_REACH: usize = 256;

struct Running<'a> {
    launch: &'a Launch<'a>,
    code: &'a Loaded,
    /// The address of this thread's last access just outside a buffer.
    tolerated: Cell<usize>,
}

thread_local!(static RUNNING: Cell<*const ()> = const { Cell::new(ptr::null()) });

/// Installs the signal handlers.
pub fn catch_faults() -> io::Result<()> {
    // SAFETY: the handler neither allocates nor waits for a lock.
    unsafe { catch_signals(&SIGNALS, handle) }?;
    expect_resumed_faults();
    Ok(())
}

/// Blames this kernel for any fault of this thread during `work`.
pub fn attribute_to(launch: &Launch<'_>, code: &Loaded, work: impl FnOnce()) {
    let running = Running { launch, code, tolerated: Cell::new(0) };
    RUNNING.set(ptr::from_ref(&running).cast());
    work();
    RUNNING.set(ptr::null());
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: `attribute_to` clears the pointer before its target goes.
    let running = unsafe { RUNNING.get().cast::<Running<'_>>().as_ref() };
    // SAFETY: the kernel passes both, and every signal caught here has an address.
    let (info, address, context) = unsafe { (&*info, (*info).si_addr().addr(), &*context.cast::<libc::ucontext_t>()) };
    let Registers { instruction, stack, caller, access } = Registers::of(context);
    if signal == libc::SIGSEGV && address != instruction && can_resume(address, running) {
        return;
    }
    let Some(running) = running else {
        report_fault(
            format_args!("the worker faulted with signal {signal}; a kernel may have damaged its memory"),
            &[],
        );
    };
    let name = &running.launch.kernel.name;
    let place = fmt::from_fn(|out| match source_line(running.code, [instruction, caller], stack) {
        Some((file, line)) => write!(out, " at {file}:{line}"),
        None => Ok(()),
    });
    let kind = fmt::from_fn(|out| match signal {
        libc::SIGILL | libc::SIGTRAP => out.write_str("it reached a trap, or code whose behaviour is undefined"),
        libc::SIGFPE => out.write_str("an arithmetic exception"),
        _ if info.si_code == libc::SI_KERNEL => out.write_str("an access through a misaligned or invalid pointer"),
        _ => describe_access(out, running.launch, access, address),
    });
    let launch = [running.launch.id, running.launch.queue];
    printf::with_unsent(|printed| {
        report_fault_of(launch, format_args!("kernel `{name}` faulted{place}: {kind}"), printed)
    })
}

fn can_resume(address: usize, running: Option<&Running<'_>>) -> bool {
    resume_after_fault(address).is_some_and(|resumed| {
        resumed == Resumed::Write || running.is_some_and(|running| running.tolerated.replace(address) != address)
    })
}

/// A fault in a function that has no source lines, such as `memcpy`, is attributed to its caller. That is the first
/// return address on the stack that has a source line.
fn source_line(code: &Loaded, addresses: [usize; 2], stack_pointer: usize) -> Option<(&str, u64)> {
    let on_stack = |workspace: &Workspace| {
        let (start, size) = (workspace.stack.start(), workspace.stack.size());
        let first = stack_pointer.checked_sub(start.addr())?.next_multiple_of(size_of::<usize>());
        let offsets = (first..size).step_by(size_of::<usize>()).take(STACK_REACH);
        // SAFETY: each offset is aligned, and within the stack.
        let mut words = offsets.map(|offset| unsafe { start.add(offset).cast::<usize>().read_volatile() });
        words.find_map(|word| code.source_line(word.wrapping_sub(1)))
    };
    addresses.into_iter().find_map(|address| code.source_line(address)).or_else(|| Workspace::inspect(on_stack)?)
}

fn describe_access(out: &mut fmt::Formatter<'_>, launch: &Launch<'_>, access: &str, address: usize) -> fmt::Result {
    if address < NULL_REACH {
        return write!(out, "{access} through a null pointer (address {address:#x})");
    }
    let own_memory = Workspace::inspect(|workspace| {
        let places = [
            (&workspace.stack, "its stack"),
            (&workspace.local, "local memory"),
            (&workspace.private, "private memory"),
        ];
        places.into_iter().find(|(memory, _)| memory.surrounds(address)).map(|(_, name)| name)
    });
    if let Some(name) = own_memory.flatten() {
        return write!(out, "{access} outside {name}");
    }
    let buffers = launch.arguments.iter().zip(&launch.kernel.parameters).filter_map(|pair| match pair {
        (&Argument::Buffer { address: pointer, offset, size }, parameter) => {
            let start = pointer - offset;
            let distance = start.saturating_sub(address).max(address.saturating_sub(start + size));
            Some((distance, &parameter.name, address.wrapping_sub(start).cast_signed(), size))
        }
        _ => None,
    });
    match buffers.min().filter(|nearest| nearest.0 < BUFFER_REACH) {
        Some((_, name, offset, size)) => {
            write!(out, "{access} out of bounds, at byte {offset} of `{name}`, which has {size} bytes")
        }
        None => write!(out, "{access} at the invalid address {address:#x}"),
    }
}

struct Registers {
    instruction: usize,
    stack: usize,
    /// Within the latest call, on a processor that keeps this in a register.
    caller: usize,
    access: &'static str,
}

impl Registers {
    #[cfg(target_arch = "x86_64")]
    fn of(context: &libc::ucontext_t) -> Self {
        let register = |index: c_int| context.uc_mcontext.gregs[index.cast_unsigned() as usize];
        let access = if register(libc::REG_ERR) & 2 == 0 { "a read" } else { "a write" };
        let [instruction, stack] = [libc::REG_RIP, libc::REG_RSP].map(|index| register(index).try_into().unwrap_or(0));
        Self { instruction, stack, caller: 0, access }
    }

    #[cfg(target_arch = "aarch64")]
    fn of(context: &libc::ucontext_t) -> Self {
        let state = &context.uc_mcontext;
        let [instruction, stack, link] = [state.pc, state.sp, state.regs[30]].map(|word| word.try_into().unwrap_or(0));
        Self { instruction, stack, caller: usize::wrapping_sub(link, 1), access: "an access" }
    }
}
