//! The installed units: programs from `ferricl compile`, kept as `NAME.unit` in one directory.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use bytes::Bytes;
use ferricl_abi::binary::Binary;
use ferricl_core::plugin::Answer;
use ferricl_proto::agent::v1::unit_request::Action;
use ferricl_proto::agent::v1::{UnitReply, UnitRequest};
use ferricl_proto::ti::{KERNELS_PREFIX, UNITS_PREFIX};
use ferricl_proto::v1::{InstallUnitRequest, Unit};

use crate::config;

/// The name of the unit that stands for the kernels in a board's firmware.
const FIRMWARE_UNIT: &str = "firmware";

pub fn answer(UnitRequest { dir, action, resident_unit }: UnitRequest) -> Answer<UnitReply> {
    let (dir, mut reply) = (Path::new(OsStr::from_bytes(&dir)), UnitReply::default());
    match action {
        None => reply.units = read(dir).into_iter().map(|(name, binary)| describe(name, &binary)).collect(),
        Some(Action::Install(request)) => reply.units.push(install(dir, request)?),
        Some(Action::Resolve(text)) => reply.binaries = resolve(dir, &text, resident_unit)?,
    }
    Ok(reply)
}

fn read(dir: &Path) -> BTreeMap<String, Bytes> {
    let read = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.strip_suffix(".unit")?.to_owned(), fs::read(entry.path()).ok()?.into()))
    };
    fs::read_dir(dir).into_iter().flatten().flatten().filter_map(read).collect()
}

fn install(dir: &Path, InstallUnitRequest { name, binary }: InstallUnitRequest) -> Answer<Unit> {
    let unit = Binary::read(&binary)?;
    unit.dsp.as_ref().ok_or("this is not for the DSP: build it with `ferricl compile --device dsp`")?;
    if let Ok(map) = config::map(&|name| std::env::var_os(name)) {
        let wanted = map.processor.name();
        unit.check_architecture(wanted).map_err(|reason| format!("{reason}: build it with `--target {wanted}`"))?;
    }
    replace_file(&dir.join(format!("{name}.unit")), &binary)?;
    Ok(describe(name, &binary))
}

/// A crash leaves either the old file or the new one.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let write = || {
        let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let mut draft = tempfile::NamedTempFile::new_in(dir)?;
        draft.write_all(contents)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(dir)?.sync_all()
    };
    write().map_err(|error| io::Error::other(format!("cannot write {}: {error}", path.display())))
}

/// The units that a text such as `units=a,b` or `kernels=k` names. Any other text names none.
fn resolve(dir: &Path, text: &[u8], firmware: Bytes) -> Answer<Vec<Bytes>> {
    let text = str::from_utf8(text).unwrap_or_default().trim_end_matches('\0').trim();
    let (list, by_kernel) = match (text.strip_prefix(UNITS_PREFIX), text.strip_prefix(KERNELS_PREFIX)) {
        (Some(list), _) => (list, false),
        (_, Some(list)) => (list, true),
        _ => return Ok(Vec::new()),
    };
    let (mut installed, mut chosen) = (read(dir), BTreeMap::new());
    installed.extend((!firmware.is_empty()).then(|| (FIRMWARE_UNIT.into(), firmware)));
    for name in list.split([',', ';']).map(str::trim) {
        let has_kernel = |(_, unit): &(&String, &Bytes)| kernel_names(unit).any(|kernel| kernel == name);
        let found = if by_kernel { installed.iter().find(has_kernel) } else { installed.get_key_value(name) };
        let (unit, binary) = found.ok_or_else(|| {
            let (what, all) = (if by_kernel { "unit with a kernel" } else { "unit" }, Vec::from_iter(installed.keys()));
            format!("the daemon has no {what} named `{name:.100}`; its units are {all:?}")
        })?;
        chosen.insert(unit, binary.clone());
    }
    Ok(chosen.into_values().collect())
}

fn describe(name: String, binary: &Bytes) -> Unit {
    Unit { name, kernels: kernel_names(binary).collect(), size_bytes: binary.len() as u64 }
}

/// A damaged unit has no kernels. It fails when a program asks for it by name.
fn kernel_names(unit: &Bytes) -> impl Iterator<Item = String> {
    Binary::read(unit).into_iter().flat_map(|binary| binary.info.kernels).map(|kernel| kernel.name)
}
