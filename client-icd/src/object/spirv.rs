//! The little that the client must know of a SPIR-V module: that it is one, and its specialisation constants.

use std::collections::BTreeMap;

const MAGIC: u32 = 0x0723_0203;
const HEADER_WORDS: usize = 5;

const OP_TYPE_BOOL: u32 = 20;
const OP_TYPE_INT: u32 = 21;
const OP_TYPE_FLOAT: u32 = 22;
const OP_SPEC_CONSTANT_TRUE: u32 = 48;
const OP_SPEC_CONSTANT: u32 = 50;
const OP_DECORATE: u32 = 71;
const DECORATION_SPEC_ID: u32 = 1;

/// The size in bytes of each specialisation constant, by its id. `None` if `module` is not SPIR-V.
pub fn constant_sizes(module: &[u8]) -> Option<BTreeMap<u32, usize>> {
    let (words, []) = module.as_chunks::<4>() else { return None };
    let decode = [u32::from_le_bytes, u32::from_be_bytes]
        .into_iter()
        .find(|decode| words.first().map(|&word| decode(word)) == Some(MAGIC))?;
    let words: Vec<u32> = words.iter().map(|&word| decode(word)).collect();
    let (mut spec_ids, mut type_sizes, mut sizes) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let mut rest = words.get(HEADER_WORDS..)?;
    while let Some(&first) = rest.first() {
        let (instruction, later) = rest.split_at_checked((first >> 16) as usize)?;
        match (first & 0xffff, instruction.get(1..)?) {
            (OP_DECORATE, &[target, DECORATION_SPEC_ID, spec_id]) => drop(spec_ids.insert(target, spec_id)),
            (OP_TYPE_BOOL, &[id]) => drop(type_sizes.insert(id, 1)),
            (OP_TYPE_INT | OP_TYPE_FLOAT, &[id, bits, ..]) => drop(type_sizes.insert(id, bits as usize / 8)),
            (OP_SPEC_CONSTANT_TRUE..=OP_SPEC_CONSTANT, &[type_id, id, ..]) => {
                sizes.extend(spec_ids.get(&id).copied().zip(type_sizes.get(&type_id).copied()));
            }
            _ => {}
        }
        rest = later;
    }
    Some(sizes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(instructions: &[&[u32]]) -> Vec<u8> {
        let mut words = vec![MAGIC, 0x0001_0000, 0, 9, 0];
        for instruction in instructions {
            words.push(u32::try_from(instruction.len()).unwrap() << 16 | instruction[0]);
            words.extend(&instruction[1..]);
        }
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    }

    #[test]
    fn constants_have_the_sizes_of_their_types() {
        let bytes = module(&[
            &[OP_DECORATE, 3, DECORATION_SPEC_ID, 100],
            &[OP_DECORATE, 4, DECORATION_SPEC_ID, 101],
            &[OP_TYPE_INT, 1, 64, 0],
            &[OP_TYPE_BOOL, 2],
            &[OP_SPEC_CONSTANT, 1, 3, 0, 0],
            &[OP_SPEC_CONSTANT_TRUE, 2, 4],
        ]);
        assert_eq!(constant_sizes(&bytes), Some([(100, 8), (101, 1)].into()));
        assert_eq!(constant_sizes(&bytes[..bytes.len() - 4]), None);
        assert_eq!(constant_sizes(&[bytes.as_slice(), &[0; 4]].concat()), None);
        assert_eq!(constant_sizes(b"kernel void not_spirv() {}  "), None);
    }
}
