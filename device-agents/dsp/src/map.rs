//! The memory map: the sections of the DSP's address space, and what goes in each.

use std::collections::BTreeMap;
use std::ops::Range;

use ferricl_abi::dsp::Processor;
use serde::Deserialize;

const VERSION: u32 = 1;

/// The emulator's monitor lies below these.
const EMULATED_ADDRESSES: Range<u64> = 0x8000_0000..0xF000_0000;
/// Zero is the null pointer, and the end of a section must have an address too.
const BOARD_ADDRESSES: Range<u64> = 0x1000..0xFFFF_F000;
/// An Arm core's runtime keeps its state in the stack's memory.
const LEAST_ARM_STACK: u32 = 16 << 10;
const MOST_CORES: usize = 32;
/// As many as one message describes.
pub const MOST_SECTIONS: usize = 24;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Map {
    version: u32,
    #[serde(default, deserialize_with = "processor")]
    pub processor: Processor,
    /// A board's cores see each other's writes at once.
    #[serde(default)]
    coherent: bool,
    /// A board's cores. With none, the cores are emulated.
    #[serde(default)]
    pub cores: Vec<Core>,
    pub sections: BTreeMap<String, Section>,
    pub place: Places,
    pub sizes: Sizes,
    /// From the name of a section in an object file, to that of a section of the map.
    #[serde(default)]
    pub custom: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    pub base: u32,
    pub length: Size,
    pub access: String,
    kind: Kind,
    physical: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Core {
    pub firmware: Firmware,
}

/// The memory that a core's firmware is linked for. Only remoteproc writes to it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Firmware {
    pub base: u32,
    pub length: Size,
    physical: Option<u64>,
}

fn processor<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Processor, D::Error> {
    Processor::named(&String::deserialize(deserializer)?.trim().to_lowercase()).map_err(serde::de::Error::custom)
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Ddr,
    OnChip,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Places {
    pub code: String,
    pub data: String,
    pub stack: String,
    pub heap: String,
    pub arguments: String,
    pub local: String,
    pub buffers: String,
    pub on_chip_buffers: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sizes {
    pub stack: Size,
    pub heap: Size,
    pub local: Size,
}

/// A number of bytes, or text such as "128KiB".
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "WrittenSize")]
pub struct Size(pub u32);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number of bytes, or a size such as \"128KiB\"")]
enum WrittenSize {
    Bytes(u32),
    Text(String),
}

impl TryFrom<WrittenSize> for Size {
    type Error = String;

    fn try_from(written: WrittenSize) -> Result<Self, String> {
        match written {
            WrittenSize::Bytes(bytes) => Ok(Self(bytes)),
            WrittenSize::Text(text) => {
                let bytes = parse_size::Config::new().with_binary().parse_size(&text).ok();
                bytes
                    .and_then(|bytes| bytes.try_into().ok())
                    .map(Self)
                    .ok_or(format!("{text:?} is not a size under 4GiB"))
            }
        }
    }
}

impl Section {
    pub fn addresses(&self) -> Range<u64> {
        span(self.base.into(), self.length)
    }

    /// Where Linux sees it.
    pub fn physical(&self) -> u64 {
        self.physical.unwrap_or(self.base.into())
    }

    fn physical_addresses(&self) -> Range<u64> {
        span(self.physical(), self.length)
    }
}

impl Firmware {
    pub fn addresses(&self) -> Range<u64> {
        span(self.base.into(), self.length)
    }

    fn physical_addresses(&self) -> Range<u64> {
        span(self.physical.unwrap_or(self.base.into()), self.length)
    }

    /// What the core adds to a physical address, modulo 2³².
    pub fn physical_offset(&self) -> u32 {
        let physical = self.physical_addresses().start & u64::from(u32::MAX);
        self.base.wrapping_sub(physical.try_into().expect("it has 32 bits"))
    }

    pub fn stack_top(&self) -> u32 {
        self.base.wrapping_add(self.length.0)
    }
}

impl Map {
    pub fn parse(text: &str) -> Result<Self, String> {
        let map: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        // A line that is added at the end of the file falls in its last table.
        if map.custom.get("processor").is_some_and(|name| !map.sections.contains_key(name)) {
            return Err("`processor` is in the table `[custom]`: move it to the top of the memory map".into());
        }
        if map.version != VERSION {
            return Err(format!("the memory map has version {}, and this daemon reads version {VERSION}", map.version));
        }
        map.check_sections()?;
        map.check_places()?;
        map.check_cores()?;
        Ok(map)
    }

    pub fn is_board(&self) -> bool {
        !self.cores.is_empty()
    }

    /// Sections are mapped one by one, so each is whole pages. The emulator's are of the largest size.
    pub fn granule(&self) -> u32 {
        if self.is_board() { 4 << 10 } else { 64 << 10 }
    }

    /// The same placement as a script for `ld.lld`, for inspecting the layout of loaded code.
    pub fn linker_script(&self) -> String {
        let region = |(name, section): (&String, &Section)| {
            format!(
                "    {name} ({}) : ORIGIN = {:#x}, LENGTH = {:#x}\n",
                section.access, section.base, section.length.0
            )
        };
        let output =
            |name: &str, contents: &str, region: &str| format!("    \"{name}\" : {{ {contents} }} > {region}\n");
        let Self { place, sizes, .. } = self;
        let custom = self.custom.iter().map(|(name, region)| output(name, &format!("*(\"{name}\")"), region));
        let usual = [
            output(".text", "*(.text .text.*)", &place.code),
            output(".data", "*(.rodata .rodata.* .data .data.* .ferricl.units)", &place.data),
            output(".bss", "*(.bss .bss.*)", &place.data),
            output(".heap", &format!(". += {:#x};", sizes.heap.0), &place.heap),
            output(".stack", &format!(". += {:#x};", sizes.stack.0), &place.stack),
        ];
        let regions: String = self.sections.iter().map(region).collect();
        format!("MEMORY {{\n{regions}}}\nSECTIONS {{\n{}}}\n", custom.chain(usual).collect::<String>())
    }

    fn check_sections(&self) -> Result<(), String> {
        if self.sections.len() > MOST_SECTIONS {
            return Err(format!("there are {} sections, and the limit is {MOST_SECTIONS}", self.sections.len()));
        }
        let describe =
            |name, section: &Section| format!("`{name}` ({} bytes at {:#x})", section.length.0, section.base);
        let mut in_order: Vec<_> = self.sections.iter().collect();
        in_order.sort_by_key(|(_, section)| section.base);
        for &(name, section) in &in_order {
            let (Range { start, end }, this) = (section.addresses(), describe(name, section));
            if !name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
                return Err(format!("a section's name may have only letters, digits and `_`, unlike {name:?}"));
            }
            let allowed = if self.is_board() { BOARD_ADDRESSES } else { EMULATED_ADDRESSES };
            if start < allowed.start || end > allowed.end {
                return Err(format!("section {this} is not within {allowed:#x?}"));
            }
            let (granule, kibibytes) = (self.granule().into(), self.granule() >> 10);
            if start == end || !(start | end).is_multiple_of(granule) {
                return Err(format!("section {this} needs a base and a length that are multiples of {kibibytes}KiB"));
            }
            if !section.physical().is_multiple_of(granule) {
                return Err(format!("section `{name}` needs a `physical` that is a multiple of {kibibytes}KiB"));
            }
            if !["r", "rw", "rx", "rwx"].contains(&section.access.as_str()) {
                return Err(format!("section `{name}` has the access {:?}, not r, rw, rx or rwx", section.access));
            }
        }
        for (index, &(a, low)) in in_order.iter().enumerate() {
            for &(b, high) in &in_order[index + 1..] {
                let both = || format!("sections {} and {}", describe(a, low), describe(b, high));
                if overlap(&low.addresses(), &high.addresses()) {
                    return Err(format!("{} overlap", both()));
                } else if overlap(&low.physical_addresses(), &high.physical_addresses()) {
                    return Err(format!("{} overlap in physical memory", both()));
                }
            }
        }
        Ok(())
    }

    fn check_cores(&self) -> Result<(), String> {
        match self.processor {
            Processor::Other if !self.is_board() => {
                return Err("this processor cannot be emulated: add `[[cores]]`".into());
            }
            Processor::Hexagon if self.is_board() => {
                return Err("a map with `[[cores]]` needs a `processor`, other than the emulated hexagon".into());
            }
            processor if processor.is_arm() && self.sizes.stack.0 < LEAST_ARM_STACK => {
                return Err(format!("the stack has {} bytes, and needs {LEAST_ARM_STACK}", self.sizes.stack.0));
            }
            _ if self.cores.len() > MOST_CORES => {
                return Err(format!("there are {} cores, and the limit is {MOST_CORES}", self.cores.len()));
            }
            _ if self.cores.len() > 1 && !self.coherent => {
                return Err("cores that share a device must see each other's writes: if they are coherent or do not \
                    cache these sections, set `coherent = true`, and otherwise list one core"
                    .into());
            }
            _ => {}
        }
        for (number, Core { firmware }) in self.cores.iter().enumerate() {
            let addresses = firmware.addresses();
            if addresses.is_empty()
                || addresses.end > BOARD_ADDRESSES.end
                || !(addresses.start | addresses.end).is_multiple_of(self.granule().into())
            {
                return Err(format!(
                    "the firmware of core {number} needs a base and a length that are multiples of 4KiB, below 4GiB"
                ));
            }
            if let Some((name, _)) = self.sections.iter().find(|(_, section)| overlap(&section.addresses(), &addresses))
            {
                return Err(format!("the firmware of core {number} and section `{name}` overlap"));
            }
            // The host clears every section while the firmware runs.
            let shares = |other: Range<u64>| overlap(&other, &firmware.physical_addresses());
            if let Some((name, _)) = self.sections.iter().find(|(_, section)| shares(section.physical_addresses())) {
                return Err(format!("the firmware of core {number} and section `{name}` overlap in physical memory"));
            }
            if let Some(other) = self.cores[..number].iter().position(|it| shares(it.firmware.physical_addresses())) {
                return Err(format!(
                    "the firmware of cores {other} and {number} overlap: move one, or if each core has a memory of its \
                     own at that address, give their `physical` addresses"
                ));
            }
        }
        Ok(())
    }

    fn check_places(&self) -> Result<(), String> {
        let Places { code, data, stack, heap, arguments, local, buffers, on_chip_buffers } = &self.place;
        let writable = [("data", data), ("stack", stack), ("heap", heap), ("arguments", arguments), ("local", local)];
        let writable = writable.into_iter().chain([("buffers", buffers)]);
        let writable = writable.chain(on_chip_buffers.iter().map(|name| ("on_chip_buffers", name)));
        let code_access = if self.processor.runs_loaded_code() { 'x' } else { 'r' };
        let custom = self.custom.iter().map(|(what, name)| (what.as_str(), name, 'r'));
        for (what, name, right) in
            writable.map(|(what, name)| (what, name, 'w')).chain([("code", code, code_access)]).chain(custom)
        {
            let section =
                self.sections.get(name).ok_or(format!("`{what}` goes in `{name}`, which is not a section"))?;
            if !section.access.contains(right) {
                return Err(format!("`{what}` goes in section `{name}`, whose access lacks `{right}`"));
            }
            if what == "on_chip_buffers" && section.kind != Kind::OnChip {
                return Err(format!("`{what}` goes in section `{name}`, which is not on-chip"));
            }
        }
        Ok(())
    }
}

fn span(start: u64, length: Size) -> Range<u64> {
    start..start.saturating_add(length.0.into())
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}
