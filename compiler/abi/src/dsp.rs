//! What the DSP's worker, the compiler and the ICD agree on.

use ferricl_proto::v1::ParameterKind;

use crate::binary::Binary;

/// The DSP's value of `BuildJob.architecture`.
pub const ARCHITECTURE: &str = "hexagon";

impl Binary {
    /// The `BuildJob.architecture` that it was built for.
    pub fn architecture(&self) -> &'static str {
        if self.dsp.is_some() { ARCHITECTURE } else { "" }
    }
}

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

pub struct UnitKernel {
    pub name: String,
    pub function: u32,
    pub types: Vec<UnitType>,
}

#[derive(Clone, Copy)]
pub struct UnitType {
    pub name: &'static str,
    pub kind: ParameterKind,
    /// The size of a value.
    pub size: u32,
    pub is_signed: bool,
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
        Some(Self { name, kind, size, is_signed: matches!(code, 3..=6) })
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
        units.push(Unit { init, exit, kernels: (0..count).map(|_| kernel(&mut bytes)).collect::<Result<_, _>>()? });
    }
    Ok(units)
}

fn kernel(bytes: &mut &[u8]) -> Result<UnitKernel, String> {
    let name: [u8; NAME_BYTES] = take(bytes)?;
    let name = String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned();
    let (function, count) = (u32::from_le_bytes(take(bytes)?), u32::from_le_bytes(take(bytes)?));
    let codes: [u8; MOST_UNIT_ARGUMENTS] = take(bytes)?;
    if name.is_empty() || !name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_') {
        return Err(format!("a unit calls a kernel {name:?}, which is not an identifier"));
    }
    let types = codes.into_iter().take_while(|&code| code != 0).map(UnitType::from_code).collect::<Option<Vec<_>>>();
    let types = types.ok_or(format!("`{name}` has an argument of an unknown type"))?;
    if types.len() != count as usize {
        return Err(format!("`{name}` is said to have {count} arguments, but {} types are given", types.len()));
    }
    Ok(UnitKernel { name, function, types })
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], String> {
    let (&taken, rest) = bytes.split_first_chunk().ok_or("a unit's table is cut short")?;
    *bytes = rest;
    Ok(taken)
}
