//! The little that the client must know of a SPIR-V module: that it is one, and its specialisation constants.

use std::collections::BTreeMap;

use spirv::{Decoration, MAGIC_NUMBER, Op};

const HEADER_WORDS: usize = 5;
const SPEC_ID: u32 = Decoration::SpecId as u32;

/// The size in bytes of each specialisation constant, by its id. `None` if `module` is not SPIR-V.
pub fn constant_sizes(module: &[u8]) -> Option<BTreeMap<u32, usize>> {
    let (words, []) = module.as_chunks::<4>() else { return None };
    let decode = [u32::from_le_bytes, u32::from_be_bytes]
        .into_iter()
        .find(|decode| words.first().map(|&word| decode(word)) == Some(MAGIC_NUMBER))?;
    let words: Vec<u32> = words.iter().map(|&word| decode(word)).collect();
    let (mut spec_ids, mut type_sizes, mut sizes) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let mut rest = words.get(HEADER_WORDS..)?;
    while let Some(&first) = rest.first() {
        let (instruction, later) = rest.split_at_checked((first >> 16) as usize)?;
        match (Op::from_u32(first & 0xffff), instruction.get(1..)?) {
            (Some(Op::Decorate), &[target, SPEC_ID, spec_id]) => drop(spec_ids.insert(target, spec_id)),
            (Some(Op::TypeBool), &[id]) => drop(type_sizes.insert(id, 1)),
            (Some(Op::TypeInt | Op::TypeFloat), &[id, bits, ..]) => drop(type_sizes.insert(id, bits as usize / 8)),
            (Some(Op::SpecConstantTrue | Op::SpecConstantFalse | Op::SpecConstant), &[type_id, id, ..]) => {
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
        let mut words = vec![MAGIC_NUMBER, 0x0001_0000, 0, 9, 0];
        for instruction in instructions {
            words.push(u32::try_from(instruction.len()).unwrap() << 16 | instruction[0]);
            words.extend(&instruction[1..]);
        }
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    }

    #[test]
    fn constants_have_the_sizes_of_their_types() {
        let bytes = module(&[
            &[Op::Decorate as u32, 3, SPEC_ID, 100],
            &[Op::Decorate as u32, 4, SPEC_ID, 101],
            &[Op::TypeInt as u32, 1, 64, 0],
            &[Op::TypeBool as u32, 2],
            &[Op::SpecConstant as u32, 1, 3, 0, 0],
            &[Op::SpecConstantTrue as u32, 2, 4],
        ]);
        assert_eq!(constant_sizes(&bytes), Some([(100, 8), (101, 1)].into()));
        assert_eq!(constant_sizes(&bytes[..bytes.len() - 4]), None);
        assert_eq!(constant_sizes(&[bytes.as_slice(), &[0; 4]].concat()), None);
        assert_eq!(constant_sizes(b"kernel void not_spirv() {}  "), None);
    }
}
