//! Moves a part between memory's order, work-item after work-item, and a vector for each component.
//!
//! One wide shuffle says the same, but LLVM takes long to split it, into several times the instructions. Where the
//! number of components is a power of two, the move only permutes the bits of an element's index. Each stage here moves
//! one of them, with shuffles of two vectors that every processor has.

use crate::cost;
use ferricl_llvm::{Builder, Value};

pub struct Transpose {
    stages: Vec<Stage>,
    /// For each vector after the last stage, its place in memory.
    places: Vec<usize>,
}

/// Shuffles each pair of vectors whose numbers differ in `bit`. `picks` makes the two new ones, end to end.
struct Stage {
    bit: usize,
    picks: Vec<usize>,
}

impl Transpose {
    /// All three are powers of two.
    pub fn new(components: usize, lanes: usize, element_bytes: usize) -> Self {
        let block = (cost::SHUFFLE_BLOCK_BYTES / element_bytes).min(lanes);
        let [component_bits, lane_bits, block_bits] = [components, lanes, block].map(|count| count.ilog2() as usize);
        // Which bit of the index in memory each bit of a vector's number, and of a place in a vector, stands for.
        let mut of_vector: Vec<usize> = (0..component_bits).collect();
        let mut of_place: Vec<usize> = (component_bits..component_bits + lane_bits).collect();
        let mut stages = Vec::new();

        // Interleaving takes a component's bit in at the bottom of a block, and pushes the top one out.
        for bit in (0..component_bits.min(block_bits)).rev() {
            of_place.insert(0, bit);
            of_vector[bit] = of_place.remove(block_bits);
            let pick = |index: usize| {
                let (half, place) = (index / lanes, index % lanes);
                place % 2 * lanes + place / block * block + half * block / 2 + place % block / 2
            };
            stages.push(Stage { bit, picks: (0..2 * lanes).map(pick).collect() });
        }
        // Then whole blocks change vectors.
        for (wanted, held) in of_place.iter_mut().enumerate() {
            let Some(bit) = of_vector.iter().position(|&label| label == wanted) else { continue };
            std::mem::swap(&mut of_vector[bit], held);
            let both = lanes | 1 << wanted;
            let pick = |index: usize| if (index & both).count_ones() == 1 { index ^ both } else { index };
            stages.push(Stage { bit, picks: (0..2 * lanes).map(pick).collect() });
        }
        let place = |vector: usize| {
            of_vector.iter().enumerate().map(|(bit, label)| (vector >> bit & 1) << (label - lane_bits)).sum()
        };
        Self { stages, places: (0..components).map(place).collect() }
    }

    pub fn to_memory(&self, builder: &Builder, components: &[Value]) -> Vec<Value> {
        let mut vectors = components.to_vec();
        self.stages.iter().for_each(|stage| stage.apply(builder, &mut vectors));
        invert(&self.places).into_iter().map(|vector| vectors[vector]).collect()
    }

    pub fn to_components(&self, builder: &Builder, memory: &[Value]) -> Vec<Value> {
        let mut vectors: Vec<Value> = self.places.iter().map(|&place| memory[place]).collect();
        for stage in self.stages.iter().rev() {
            Stage { bit: stage.bit, picks: invert(&stage.picks) }.apply(builder, &mut vectors);
        }
        vectors
    }
}

impl Stage {
    fn apply(&self, builder: &Builder, vectors: &mut [Value]) {
        let (first, second) = self.picks.split_at(self.picks.len() / 2);
        for low in (0..vectors.len()).filter(|vector| vector >> self.bit & 1 == 0) {
            let high = low | 1 << self.bit;
            [vectors[low], vectors[high]] =
                [first, second].map(|picks| builder.shuffle(vectors[low], vectors[high], picks.iter().copied()));
        }
    }
}

fn invert(permutation: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; permutation.len()];
    permutation.iter().enumerate().for_each(|(index, &target)| inverse[target] = index);
    inverse
}

#[cfg(test)]
mod tests {
    use ferricl_llvm::{Module, Type};

    use super::*;

    #[test]
    fn every_shape_goes_to_memorys_order_and_back() {
        let module = Module::empty();
        let builder = Builder::at_end(module.add_function("f", Type::void().function(&[])).add_block());
        let sizes = [2, 4, 8, 16];
        for (components, lanes) in sizes.into_iter().flat_map(|components| sizes.map(|lanes| (components, lanes))) {
            let vectors = |index: &dyn Fn(usize, usize) -> usize| -> Vec<Value> {
                let vector = |row| Value::vector(&Vec::from_iter((0..lanes).map(|at| Value::i32(index(row, at)))));
                (0..components).map(vector).collect()
            };
            let (by_component, memory) =
                (vectors(&|component, lane| lane * components + component), vectors(&|row, at| row * lanes + at));
            for bytes in [1, 2, 4, 8] {
                let transpose = Transpose::new(components, lanes, bytes);
                assert_eq!(transpose.to_memory(&builder, &by_component), memory);
                assert_eq!(transpose.to_components(&builder, &memory), by_component);
            }
        }
    }
}
