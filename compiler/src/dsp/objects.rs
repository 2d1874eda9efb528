//! The C objects and archives of a program.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;
use ferricl_abi::call::ENTRY_SYMBOL;
use ferricl_abi::dsp::{self, Processor, UNIT_SECTION};
use ferricl_proto::agent::v1::KernelCode;
use ferricl_proto::v1::KernelInfo;
use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

#[derive(Default)]
pub struct Objects {
    processor: Processor,
    members: Vec<Member>,
    /// The kernels of the firmware that the program names.
    pub firmware: Vec<KernelInfo>,
}

struct Member {
    bytes: Bytes,
    /// An archive's member is linked only if something needs it.
    is_optional: bool,
    /// Each with whether it is weak.
    defines: Vec<(String, bool)>,
    functions: Vec<String>,
    needs: Vec<String>,
}

impl Member {
    fn read(bytes: Bytes, is_optional: bool, processor: Processor) -> Result<Self, String> {
        let file = ferricl_dsp_monitor::read_object(&bytes, processor)?;
        let (mut defines, mut functions, mut needs) = (Vec::new(), Vec::new(), Vec::new());
        for symbol in file.symbols().filter(|symbol| symbol.is_global()) {
            let name = symbol.name().map_err(|error| error.to_string())?.to_owned();
            if symbol.is_common() {
                return Err(format!("`{name}` is a common symbol: compile with -fno-common"));
            } else if symbol.is_undefined() {
                needs.extend((!symbol.is_weak()).then_some(name));
            } else if name != ENTRY_SYMBOL {
                functions.extend((symbol.kind() == SymbolKind::Text).then(|| name.clone()));
                defines.push((name, symbol.is_weak()));
            }
        }
        Ok(Self { bytes: bytes.clone(), is_optional, defines, functions, needs })
    }
}

impl Objects {
    pub fn new(processor: Processor) -> Self {
        Self { processor, ..Self::default() }
    }

    /// Adds an object, or an archive of them.
    pub fn add(&mut self, bytes: Bytes) -> Result<(), String> {
        if self.members.iter().any(|member| member.bytes == bytes) {
            return Ok(());
        }
        let Ok(archive) = ArchiveFile::parse(&*bytes) else {
            self.members.push(Member::read(bytes, false, self.processor)?);
            return Ok(());
        };
        for member in archive.members() {
            let contents = member.and_then(|member| member.data(&*bytes)).map_err(|error| error.to_string())?;
            self.members.push(Member::read(bytes.slice_ref(contents), true, self.processor)?);
        }
        Ok(())
    }

    pub fn functions(&self) -> BTreeSet<String> {
        self.members.iter().flat_map(|member| member.functions.clone()).collect()
    }

    /// All of them, for a program that is not linked yet.
    pub fn into_bytes(self) -> Vec<Bytes> {
        self.members.into_iter().map(|member| member.bytes).collect()
    }

    /// The objects that go with these kernels, once it is sure that they will link.
    pub fn needed_by(self, kernels: &[KernelCode]) -> Result<Vec<Bytes>, String> {
        let (mut optional, required): (Vec<_>, Vec<_>) =
            self.members.into_iter().partition(|member| member.is_optional);
        let kernels = kernels
            .iter()
            .map(|kernel| Member::read(kernel.object.clone(), false, self.processor))
            .collect::<Result<Vec<_>, _>>()?;
        let first_object = kernels.len();
        let mut linked: Vec<Member> = kernels.into_iter().chain(required).collect();
        let runtime = ferricl_dsp_monitor::exports(self.processor);
        let mut checked = 0;
        while let Some(needs) = linked.get(checked).map(|member| member.needs.clone()) {
            for name in needs {
                let defines = |member: &Member| member.defines.iter().any(|(defined, _)| *defined == name);
                if linked.iter().any(defines) {
                    continue;
                }
                match optional.iter().position(defines) {
                    Some(index) => linked.push(optional.remove(index)),
                    None if runtime.contains_key(name.as_str()) => {}
                    None => return Err(format!("undefined symbol `{name}`")),
                }
            }
            checked += 1;
        }
        let mut seen = HashSet::new();
        let mut strong = linked.iter().flat_map(|member| &member.defines).filter(|(_, weak)| !weak);
        if let Some((name, _)) = strong.find(|(name, _)| !seen.insert(name)) {
            return Err(format!("`{name}` is defined twice"));
        }
        Ok(linked.drain(first_object..).map(|member| member.bytes).collect())
    }
}

/// The kernels in the objects' unit tables, in order.
pub fn unit_kernels(objects: &[Bytes]) -> Result<Vec<KernelInfo>, String> {
    let mut kernels = Vec::new();
    for bytes in objects {
        let file = object::File::parse(&**bytes).map_err(|error| error.to_string())?;
        for section in file.sections().filter(|section| section.name() == Ok(UNIT_SECTION)) {
            let units = dsp::units(section.data().map_err(|error| error.to_string())?)?;
            kernels.extend(units.into_iter().flat_map(|unit| unit.kernels).map(|kernel| kernel.info()));
        }
    }
    Ok(kernels)
}
