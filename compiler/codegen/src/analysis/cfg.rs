//! A function's blocks, numbered so that every edge but a loop's back edge goes up, and every loop is a range.

use crate::ir::edit;
use crate::ir::primitive::Primitive;
use ferricl_llvm::{Block, Function, reach};
use std::collections::{BTreeSet, HashMap, HashSet};

pub struct Cfg {
    pub blocks: Vec<Block>,
    pub successors: Vec<Vec<usize>>,
    pub loops: Vec<Loop>,
    numbers: HashMap<Block, usize>,
    loop_by_end: HashMap<usize, usize>,
}

/// The blocks from `header` to `latch`. The latch does nothing but jump back.
pub struct Loop {
    pub header: usize,
    pub latch: usize,
    pub exits: BTreeSet<usize>,
}

impl Cfg {
    /// The function must have been through `normalise_control_flow`.
    pub fn of(function: Function) -> Self {
        for (latch, header) in back_edges(&reverse_postorder(function)) {
            if latch == header || latch.successors().len() > 1 {
                edit::split_edge(latch, header);
            }
        }
        let order = reverse_postorder(function);
        let back_edges = back_edges(&order);
        let blocks = gather_loops(order, &back_edges);
        let numbers = number(&blocks);
        let successors: Vec<Vec<usize>> = blocks
            .iter()
            .map(|block| block.successors().iter().map(|successor| numbers[successor]).collect())
            .collect();
        let as_loop = |(latch, header): &(Block, Block)| {
            let (header, latch) = (numbers[header], numbers[latch]);
            let exits = successors[header..latch].iter().flatten().copied().filter(|&target| target > latch).collect();
            Loop { header, latch, exits }
        };
        let loops: Vec<Loop> = back_edges.iter().map(as_loop).collect();
        let ends = loops.iter().enumerate().flat_map(|(index, found)| [(found.header, index), (found.latch, index)]);
        Self { loop_by_end: ends.collect(), blocks, successors, loops, numbers }
    }

    /// By block: whether it runs only near the edges of the range, since `version_interior` has given the rest a copy.
    pub fn edge_blocks(&self) -> Vec<bool> {
        let check = self.blocks[0].terminator().condition().filter(|check| check.is_instruction());
        let mut is_edge = vec![false; self.blocks.len()];
        if check.and_then(Primitive::called_by) == Some(Primitive::AllItems) {
            for side in [1, 0] {
                let blocks = reach([self.successors[0][side]], |block| self.successors[block].clone());
                blocks.for_each(|block| is_edge[block] = side == 1);
            }
        }
        is_edge
    }

    pub fn number(&self, block: Block) -> usize {
        self.numbers[&block]
    }

    pub fn loop_with_header(&self, block: usize) -> Option<usize> {
        self.loop_by_end.get(&block).copied().filter(|&index| self.loops[index].header == block)
    }

    pub fn loop_with_latch(&self, block: usize) -> Option<usize> {
        self.loop_by_end.get(&block).copied().filter(|&index| self.loops[index].latch == block)
    }
}

/// Whether some loop can be entered at more than one block.
pub fn is_irreducible(function: Function) -> bool {
    back_edges(&reverse_postorder(function))
        .into_iter()
        .any(|(latch, header)| body(latch, header).contains(&function.entry()))
}

/// The header, and the blocks that reach the latch without passing it.
fn body(latch: Block, header: Block) -> HashSet<Block> {
    reach([header, latch], |block| if block == header { Vec::new() } else { block.predecessors() }).collect()
}

pub(super) fn number(blocks: &[Block]) -> HashMap<Block, usize> {
    blocks.iter().enumerate().map(|(number, &block)| (block, number)).collect()
}

pub(super) fn reverse_postorder(function: Function) -> Vec<Block> {
    let entry = function.entry();
    let (mut order, mut seen, mut path) = (Vec::new(), HashSet::from([entry]), vec![(entry, entry.successors())]);
    while let Some((block, unvisited)) = path.last_mut() {
        match unvisited.pop() {
            Some(next) if seen.insert(next) => path.push((next, next.successors())),
            Some(_) => {}
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}

/// Each loop's latch and header, outer loops before those inside them.
fn back_edges(order: &[Block]) -> Vec<(Block, Block)> {
    let numbers = number(order);
    let edges = order.iter().flat_map(|&from| from.successors().into_iter().map(move |to| (from, to)));
    let mut back: Vec<_> = edges.filter(|(from, to)| numbers[to] <= numbers[from]).collect();
    back.sort_by_key(|(_, header)| numbers[header]);
    back.dedup();
    back
}

/// Moves each loop's blocks up behind its header, and the return to the end.
fn gather_loops(mut order: Vec<Block>, back_edges: &[(Block, Block)]) -> Vec<Block> {
    let numbers = number(&order);
    let mut headers_around = vec![Vec::new(); order.len()];
    for &(latch, header) in back_edges {
        body(latch, header).iter().for_each(|block| headers_around[numbers[block]].push(numbers[&header]));
    }
    order.sort_by_cached_key(|block| {
        let number = numbers[block];
        (block.successors().is_empty(), [headers_around[number].as_slice(), &[number]].concat())
    });
    order
}
