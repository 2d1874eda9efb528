//! A program that has been linked into the DSP's memory.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use ferricl_abi::binary::Binary;
use ferricl_abi::call::ENTRY_SYMBOL;
use ferricl_abi::dsp::{self, UNIT_SECTION, UnitKernel};
use ferricl_core::Failure;
use ferricl_proto::agent::v1::KernelCode;
use ferricl_proto::v1::{BinaryType, ProgramInfo};
use opencl_sys::CL_INVALID_PROGRAM_EXECUTABLE;

use crate::cores::Cores;
use crate::job::{Entry, Job};
use crate::link::{self, Loaded, Runtime, invalid};
use crate::memory::Memory;

pub struct Program {
    /// One for each of its kernels.
    pub(crate) entries: Vec<Entry>,
    /// The exit functions of the units whose init functions have run.
    exits: Vec<u32>,
    memory: Rc<Memory>,
    cores: Rc<RefCell<Cores>>,
    _loaded: Loaded,
}

/// A program in the DSP's memory, of which nothing has run.
pub(crate) struct Placed {
    info: ProgramInfo,
    entries: Vec<Entry>,
    units: Vec<dsp::Unit>,
    loaded: Loaded,
}

/// `firmware` is the table that the cores have reported.
pub(crate) fn place(
    bytes: &Bytes,
    memory: &Rc<Memory>,
    runtime: &Runtime,
    firmware: &[UnitKernel],
) -> Result<Placed, Failure> {
    let binary = Binary::read(bytes).map_err(invalid)?;
    binary.check_architecture(memory.map.processor.name()).map_err(invalid)?;
    let Binary { info, dsp: code, .. } = binary;
    let code = code.ok_or_else(|| invalid("the program was not built for the DSP"))?;
    if info.binary_type() != BinaryType::Executable {
        return Err(Failure::new(CL_INVALID_PROGRAM_EXECUTABLE, "the program has not been linked"));
    }
    let objects: Vec<&[u8]> =
        code.kernels.iter().map(|kernel| &*kernel.object).chain(code.objects.iter().map(|it| &**it)).collect();
    if runtime.entry == 0 && !objects.is_empty() {
        return Err(invalid("this core runs only the kernels in its firmware"));
    }
    let loaded = link::load(&objects, memory, &runtime.exports)?;
    let linked = &loaded.linked;

    let mut entries = Vec::new();
    for (object, kernel) in code.kernels.into_iter().enumerate() {
        let address = linked.symbol_of(object, ENTRY_SYMBOL).ok_or_else(|| invalid("a kernel has no entry"))?;
        entries.push(Entry::Kernel { address, needs: KernelCode { object: Bytes::new(), ..kernel } });
    }
    let tables = linked.contents_of(UNIT_SECTION).map(dsp::units).collect::<Result<Vec<_>, _>>().map_err(invalid)?;
    let units: Vec<_> = tables.into_iter().flatten().collect();
    let functions = units.iter().flat_map(|unit| &unit.kernels);
    entries.extend(functions.map(|kernel| Entry::Function { address: kernel.function, types: kernel.types.clone() }));
    for wanted in &code.firmware {
        let found =
            firmware.iter().find(|kernel| kernel.name == wanted.name && kernel.info().parameters == wanted.parameters);
        let found = found.ok_or_else(|| {
            invalid(format!("the firmware has no kernel `{:.100}` with these arguments", wanted.name))
        })?;
        entries.push(Entry::Firmware { index: found.function, types: found.types.clone() });
    }
    if entries.len() != info.kernels.len() {
        return Err(invalid("the program's description does not match its code"));
    }
    Ok(Placed { info, entries, units, loaded })
}

impl Program {
    pub(crate) fn load(
        bytes: &Bytes,
        memory: &Rc<Memory>,
        cores: &Rc<RefCell<Cores>>,
    ) -> Result<(Self, ProgramInfo), Failure> {
        let Placed { info, entries, units, loaded } =
            place(bytes, memory, &cores.borrow().runtime, &cores.borrow().firmware_kernels)?;
        cores.borrow_mut().epoch += 1;
        let mut program =
            Self { entries, exits: Vec::new(), memory: Rc::clone(memory), cores: Rc::clone(cores), _loaded: loaded };
        for unit in units {
            program.call("a unit's init function", unit.init)?;
            program.exits.push(unit.exit);
        }
        Ok((program, info))
    }

    fn call(&self, name: &str, function: u32) -> Result<(), Failure> {
        if function == 0 { Ok(()) } else { self.cores.borrow_mut().run(Job::call(&self.memory, name, function)?) }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        for &exit in self.exits.iter().rev() {
            // No command is left to fail.
            if let Err(failure) = self.call("a unit's exit function", exit) {
                eprintln!("{failure}");
            }
        }
    }
}
