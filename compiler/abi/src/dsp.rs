//! What the DSP's worker, the compiler and the ICD agree on.

use bytes::Bytes;
use ferricl_proto::v1::{BinaryType, KernelInfo, ParameterInfo, ParameterKind, ProgramInfo};

use crate::binary::{Binary, DspCode, REVISION};

/// The kind of a DSP's cores. The monitor's protocol numbers them in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Processor {
    /// One that LLVM cannot compile for. It runs only the kernels in its firmware.
    Other,
    #[default]
    Hexagon,
    CortexR5,
    /// Its floating-point unit has only floats. Its code also runs on a Cortex-M7 or M33 that has such a unit.
    CortexM4,
    CortexM7,
}

impl Processor {
    pub const ALL: [Self; 5] = [Self::Other, Self::Hexagon, Self::CortexR5, Self::CortexM4, Self::CortexM7];

    /// Its name in a memory map, and its `BuildJob.architecture`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Other => "other",
            Self::Hexagon => "hexagon",
            Self::CortexR5 => "cortex-r5",
            Self::CortexM4 => "cortex-m4",
            Self::CortexM7 => "cortex-m7",
        }
    }

    pub fn named(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|processor| processor.name() == name);
        known.ok_or_else(|| {
            format!("`{name:.100}` is not a processor: there are {}", Self::ALL.map(Self::name).join(", "))
        })
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Other => "Coprocessor",
            Self::Hexagon => "Hexagon V67 DSP",
            Self::CortexR5 => "Arm Cortex-R5F",
            Self::CortexM4 => "Arm Cortex-M4F",
            Self::CortexM7 => "Arm Cortex-M7",
        }
    }

    pub fn runs_loaded_code(self) -> bool {
        self != Self::Other
    }

    pub fn is_arm(self) -> bool {
        matches!(self, Self::CortexR5 | Self::CortexM4 | Self::CortexM7)
    }
}

impl Binary {
    /// The `BuildJob.architecture` that it was built for.
    pub fn architecture(&self) -> &str {
        match &self.dsp {
            Some(code) if code.processor.is_empty() => Processor::Hexagon.name(),
            Some(code) => &code.processor,
            None => "",
        }
    }

    pub fn check_architecture(&self, wanted: &str) -> Result<(), String> {
        match self.architecture() {
            own if own == wanted => Ok(()),
            own if own.is_empty() || wanted.is_empty() => {
                Err("the program binary was built for another kind of device".into())
            }
            own => Err(format!("the program binary was built for {own:.100?}, and this device is {wanted:?}")),
        }
    }
}

/// A unit that has no code, and stands for the kernels that a firmware has reported.
pub fn firmware_binary(processor: Processor, kernels: &[UnitKernel]) -> Bytes {
    let firmware: Vec<_> = kernels.iter().map(UnitKernel::info).collect();
    let binary_type = BinaryType::Executable.into();
    let info = ProgramInfo { binary_type, kernels: firmware.clone(), ..ProgramInfo::default() };
    let dsp = Some(DspCode { processor: processor.name().into(), firmware, ..DspCode::default() });
    Binary { info, dsp, revision: REVISION, ..Binary::default() }.write()
}

/// The monitor's ports that a firmware can be built with. The second simulates a write-back cache.
pub const PORTS: [&str; 2] = ["qemu", "qemu-write-back"];

pub const MAX_WORK_GROUP_SIZE: u64 = 1 << 24;

/// The extensions that a kernel can see.
pub const EXTENSIONS: &[&str] = &[
    "cl_khr_byte_addressable_store",
    "cl_khr_fp64",
    "cl_khr_global_int32_base_atomics",
    "cl_khr_global_int32_extended_atomics",
    "cl_khr_int64_base_atomics",
    "cl_khr_int64_extended_atomics",
    "cl_khr_local_int32_base_atomics",
    "cl_khr_local_int32_extended_atomics",
];

/// The section of an object that holds the tables of `dsp_unit.h`.
pub const UNIT_SECTION: &str = ".ferricl.units";
pub const MOST_UNIT_ARGUMENTS: usize = 32;
const UNIT_VERSION: u32 = 1;
const NAME_BYTES: usize = 64;

/// C functions that are offered as kernels. Addresses are zero until the object is linked, and for no function.
pub struct Unit {
    pub init: u32,
    pub exit: u32,
    pub kernels: Vec<UnitKernel>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnitKernel {
    pub name: String,
    pub function: u32,
    pub types: Vec<UnitType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnitType {
    /// Its number in `dsp_unit.h` and in the monitor's protocol.
    pub code: u8,
    pub name: &'static str,
    pub kind: ParameterKind,
    /// The size of a value.
    pub size: u32,
}

impl UnitType {
    fn from_code(code: u8) -> Option<Self> {
        let (name, kind, size) = match code {
            1 => ("void*", ParameterKind::Global, 0),
            2 => ("void*", ParameterKind::Local, 0),
            3 => ("char", ParameterKind::Value, 1),
            4 => ("short", ParameterKind::Value, 2),
            5 => ("int", ParameterKind::Value, 4),
            6 => ("long", ParameterKind::Value, 8),
            7 => ("float", ParameterKind::Value, 4),
            8 => ("double", ParameterKind::Value, 8),
            9 => ("uchar", ParameterKind::Value, 1),
            10 => ("ushort", ParameterKind::Value, 2),
            _ => return None,
        };
        Some(Self { code, name, kind, size })
    }
}

/// Reads the contents of a [`UNIT_SECTION`].
pub fn units(mut bytes: &[u8]) -> Result<Vec<Unit>, String> {
    let mut units = Vec::new();
    while !bytes.is_empty() {
        let mut word = || take(&mut bytes).map(u32::from_le_bytes);
        let [version, count, init, exit] = [word()?, word()?, word()?, word()?];
        if version != UNIT_VERSION {
            return Err(format!("a unit has format version {version}, and this daemon reads version {UNIT_VERSION}"));
        }
        units.push(Unit {
            init,
            exit,
            kernels: (0..count).map(|_| UnitKernel::read(&mut bytes)).collect::<Result<_, _>>()?,
        });
    }
    Ok(units)
}

impl UnitKernel {
    /// Reads one entry of a unit's or a firmware's table.
    pub fn read(bytes: &mut &[u8]) -> Result<Self, String> {
        let name: [u8; NAME_BYTES] = take(bytes)?;
        let name = String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned();
        let (function, count) = (u32::from_le_bytes(take(bytes)?), u32::from_le_bytes(take(bytes)?));
        let codes: [u8; MOST_UNIT_ARGUMENTS] = take(bytes)?;
        if name.is_empty() || !name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_') {
            return Err(format!("a unit calls a kernel {name:?}, which is not an identifier"));
        }
        let types =
            codes.into_iter().take_while(|&code| code != 0).map(UnitType::from_code).collect::<Option<Vec<_>>>();
        let types = types.ok_or(format!("`{name}` has an argument of an unknown type"))?;
        if types.len() != count as usize {
            return Err(format!("`{name}` is said to have {count} arguments, but {} types are given", types.len()));
        }
        Ok(Self { name, function, types })
    }

    pub fn info(&self) -> KernelInfo {
        let parameter = |(index, ty): (usize, &UnitType)| ParameterInfo {
            kind: ty.kind.into(),
            size: ty.size,
            name: format!("argument{index}"),
            type_name: ty.name.into(),
            access_qualifier: opencl_sys::CL_KERNEL_ARG_ACCESS_NONE,
            ..ParameterInfo::default()
        };
        KernelInfo {
            name: self.name.clone(),
            parameters: self.types.iter().enumerate().map(parameter).collect(),
            max_work_group_size: 1,
            preferred_size_multiple: 1,
            sub_group_size: 1,
            ..KernelInfo::default()
        }
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], String> {
    let (&taken, rest) = bytes.split_first_chunk().ok_or("a unit's table is cut short")?;
    *bytes = rest;
    Ok(taken)
}
