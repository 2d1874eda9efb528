//! What buffers and images have in common: their flags, their queries, and moving them.

use opencl_sys as cl;

use super::command::Command;
use super::count;
use crate::error::Result;
use crate::ffi::info::Info;
use crate::ffi::pointer::{HostPointer, In, Opaque};
use crate::link::Work;
use crate::object::handle::Handle;
use crate::object::{Access, Backing, Memory, Use, svm};

pub const KERNEL_ACCESS: u64 = cl::CL_MEM_READ_WRITE | cl::CL_MEM_WRITE_ONLY | cl::CL_MEM_READ_ONLY;
const HOST_ACCESS: u64 = cl::CL_MEM_HOST_WRITE_ONLY | cl::CL_MEM_HOST_READ_ONLY | cl::CL_MEM_HOST_NO_ACCESS;
const STORAGE: u64 = cl::CL_MEM_USE_HOST_PTR | cl::CL_MEM_ALLOC_HOST_PTR | cl::CL_MEM_COPY_HOST_PTR;

pub fn check_flags(flags: u64) -> Result {
    let unknown = flags & !(KERNEL_ACCESS | HOST_ACCESS | STORAGE);
    ensure!(unknown == 0, CL_INVALID_VALUE, "flags has the unknown bits {unknown:#x}");
    ensure!((flags & KERNEL_ACCESS).count_ones() <= 1, CL_INVALID_VALUE, "flags has two kinds of access for kernels");
    ensure!((flags & HOST_ACCESS).count_ones() <= 1, CL_INVALID_VALUE, "flags has two kinds of access for the host");
    ensure!(
        flags & cl::CL_MEM_USE_HOST_PTR == 0 || flags & STORAGE == cl::CL_MEM_USE_HOST_PTR,
        CL_INVALID_VALUE,
        "CL_MEM_USE_HOST_PTR excludes CL_MEM_ALLOC_HOST_PTR and CL_MEM_COPY_HOST_PTR"
    );
    Ok(())
}

/// No property of a memory object is supported, but an empty list is remembered.
pub fn check_properties(list: In<u64>) -> Result<Vec<u64>> {
    match list.get() {
        Some(name @ 1..) => bail!(CL_INVALID_PROPERTY, "{name:#x} is not a property of memory objects"),
        end => Ok(end.into_iter().collect()),
    }
}

/// The flags of a view of `parent`, which may narrow its access and no more.
pub fn inherit_flags(flags: u64, parent: &Memory) -> Result<u64> {
    check_flags(flags)?;
    ensure!(flags & STORAGE == 0, CL_INVALID_VALUE, "the host pointer flags are inherited, and cannot be given");
    let inherited = parent.attributes.flags;
    let choose = |kinds: u64, widest: u64, narrowest: u64| match (flags & kinds, inherited & kinds) {
        (0, theirs) => Ok(theirs),
        (ours, theirs) if ours == theirs || ours == narrowest || theirs == 0 || theirs == widest => Ok(ours),
        _ => Err(error!(CL_INVALID_VALUE, "the flags {flags:#x} allow what the parent's {inherited:#x} forbid")),
    };
    let kernel = choose(KERNEL_ACCESS, cl::CL_MEM_READ_WRITE, 0)?;
    Ok(kernel | choose(HOST_ACCESS, 0, cl::CL_MEM_HOST_NO_ACCESS)? | inherited & STORAGE)
}

pub fn backing(flags: u64, host: HostPointer) -> Result<Backing> {
    ensure!(!svm::is_only_on_device(host.address()), CL_INVALID_HOST_PTR, "host_ptr is in a device's memory");
    match (flags & (cl::CL_MEM_USE_HOST_PTR | cl::CL_MEM_COPY_HOST_PTR), host.get()) {
        (0, None) => Ok(Backing::Zeros),
        (0, Some(_)) => bail!(CL_INVALID_HOST_PTR, "host_ptr needs CL_MEM_USE_HOST_PTR or CL_MEM_COPY_HOST_PTR"),
        (_, None) => bail!(CL_INVALID_HOST_PTR, "host_ptr is NULL, and flags says to use or copy it"),
        (cl::CL_MEM_USE_HOST_PTR, Some(host)) => Ok(Backing::Host(host)),
        (_, Some(host)) => Ok(Backing::Copied(host)),
    }
}

pub fn get_info(handle: Handle<Memory>, name: u32) -> Result<Info> {
    let memory = handle.get()?;
    let attributes = &memory.attributes;
    Ok(match name {
        cl::CL_MEM_TYPE => {
            Info::of(attributes.image.as_ref().map_or(cl::CL_MEM_OBJECT_BUFFER, |it| it.image_type as u32))
        }
        cl::CL_MEM_FLAGS => Info::of(attributes.flags),
        cl::CL_MEM_SIZE => Info::of(attributes.size),
        cl::CL_MEM_HOST_PTR if memory.has_flags(cl::CL_MEM_USE_HOST_PTR) => {
            Info::of(memory.store.mirror()?.address() + memory.range().start)
        }
        cl::CL_MEM_HOST_PTR => Info::of(0_usize),
        cl::CL_MEM_MAP_COUNT => {
            Info::of(count(memory.store.mappings.lock().iter().filter(|it| it.memory == memory.id()).count()))
        }
        cl::CL_MEM_REFERENCE_COUNT => Info::of(handle.references()),
        cl::CL_MEM_CONTEXT => Info::of(Handle::of(&memory.context)),
        cl::CL_MEM_ASSOCIATED_MEMOBJECT => Info::of(memory.parent().map_or(Handle::NULL, |(it, _)| Handle::of(it))),
        cl::CL_MEM_OFFSET => Info::of(memory.parent().map_or(0, |(_, offset)| offset)),
        cl::CL_MEM_USES_SVM_POINTER => Info::of(attributes.image.is_none() && memory.store.is_shared_virtual()),
        cl::CL_MEM_PROPERTIES => Info::list(&attributes.properties),
        _ => return Err(Info::unknown(name)),
    })
}

pub fn set_destructor_callback(
    handle: Handle<Memory>,
    notify: Option<extern "C" fn(Handle<Memory>, Opaque)>,
    user_data: Opaque,
) -> Result {
    let memory = handle.get()?;
    let notify = notify.ok_or_else(|| error!(CL_INVALID_VALUE, "pfn_notify is NULL"))?;
    memory.add_destructor(move || notify(handle, user_data));
    Ok(())
}

pub fn enqueue_migrate(command: Command, object_count: u32, objects: In<Handle<Memory>>, flags: u64) -> Result {
    let objects = objects.list(object_count, "mem_objects")?.into_iter();
    let uses = objects.map(|object| Ok(command.memory(object)?.used(Access::Read))).collect::<Result<_>>()?;
    migrate(command, uses, flags)
}

pub fn migrate(command: Command, mut uses: Vec<Use>, flags: u64) -> Result {
    let unknown = flags & !(cl::CL_MIGRATE_MEM_OBJECT_HOST | cl::CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED);
    ensure!(unknown == 0, CL_INVALID_VALUE, "flags has the unknown bits {unknown:#x}");
    // The host never holds the only copy: a map or a read fetches what it needs.
    if flags & cl::CL_MIGRATE_MEM_OBJECT_HOST != 0 {
        return command.pass();
    }
    // A host pointer's changes go to the device with the command that uses them.
    uses.retain(|used| !used.memory.store.is_shadowed_on(&command.queue.session));
    if flags & cl::CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED != 0 {
        uses.iter_mut().for_each(|used| used.access = Access::Overwrite);
    }
    command.submit(Work::Nothing, &uses)
}
