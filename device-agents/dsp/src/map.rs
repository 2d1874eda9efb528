//! The memory map: the sections of the DSP's address space, and what goes in each.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;

const VERSION: u32 = 1;

/// Sections are mapped one by one, and this is the largest page size.
pub const GRANULE: u32 = 64 << 10;
/// The monitor lies below this.
const ADDRESSES: Range<u64> = 0x8000_0000..0xF000_0000;
/// As many as one message describes.
pub const MOST_SECTIONS: usize = 24;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Map {
    version: u32,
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
        self.base.into()..u64::from(self.base) + u64::from(self.length.0)
    }
}

impl Map {
    pub fn parse(text: &str) -> Result<Self, String> {
        let map: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        if map.version != VERSION {
            return Err(format!("the memory map has version {}, and this daemon reads version {VERSION}", map.version));
        }
        map.check_sections()?;
        map.check_places()?;
        Ok(map)
    }

    /// The same placement as a script for `ld.lld`, for inspecting a layout or linking for a board.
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
            if start < ADDRESSES.start || end > ADDRESSES.end {
                return Err(format!("section {this} is not within {ADDRESSES:#x?}"));
            }
            if start == end || !(start | end).is_multiple_of(GRANULE.into()) {
                return Err(format!("section {this} needs a base and a length that are multiples of 64KiB"));
            }
            if !["r", "rw", "rx", "rwx"].contains(&section.access.as_str()) {
                return Err(format!("section `{name}` has the access {:?}, not r, rw, rx or rwx", section.access));
            }
        }
        match in_order.windows(2).find(|pair| pair[0].1.addresses().end > pair[1].1.addresses().start) {
            Some(&[(a, low), (b, high)]) => {
                Err(format!("sections {} and {} overlap", describe(a, low), describe(b, high)))
            }
            _ => Ok(()),
        }
    }

    fn check_places(&self) -> Result<(), String> {
        let Places { code, data, stack, heap, arguments, local, buffers, on_chip_buffers } = &self.place;
        let writable = [("data", data), ("stack", stack), ("heap", heap), ("arguments", arguments), ("local", local)];
        let writable = writable.into_iter().chain([("buffers", buffers)]);
        let writable = writable.chain(on_chip_buffers.iter().map(|name| ("on_chip_buffers", name)));
        let custom = self.custom.iter().map(|(what, name)| (what.as_str(), name, 'r'));
        for (what, name, right) in
            writable.map(|(what, name)| (what, name, 'w')).chain([("code", code, 'x')]).chain(custom)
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
