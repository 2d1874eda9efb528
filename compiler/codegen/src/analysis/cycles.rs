//! A function's loops, in code of any shape. Unlike [`super::Cfg`], this needs no pass to have run, and changes
//! nothing.

use super::cfg::{number, reverse_postorder};
use ferricl_llvm::{Block, Function, Value, reach};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The blocks of every cycle whose first block, in reverse postorder, is one header.
pub struct Cycle {
    /// The header comes first.
    pub blocks: Vec<Block>,
    pub latches: Vec<Block>,
    numbers: HashMap<Block, usize>,
    /// Those within the cycle. A back edge leads to the number after the last block's, which is the iteration's end.
    successors: Vec<Vec<usize>>,
}

pub fn cycles(function: Function) -> Vec<Cycle> {
    let order = reverse_postorder(function);
    let numbers = number(&order);
    let (mut predecessors, mut latches) = (vec![Vec::new(); order.len()], BTreeMap::<_, BTreeSet<_>>::new());
    for (from, block) in order.iter().enumerate() {
        for to in block.successors().iter().map(|successor| numbers[successor]) {
            predecessors[to].push(from);
            if to <= from {
                latches.entry(to).or_default().insert(from);
            }
        }
    }
    let cycle = |(header, latches): (usize, BTreeSet<usize>)| {
        let earlier =
            |block: usize| predecessors[block].iter().copied().filter(move |&from| block > header && from > header);
        let body = BTreeSet::from_iter(reach(latches.iter().copied().chain([header]), earlier));
        let [blocks, latches] = [body, latches].map(|set| set.into_iter().map(|block| order[block]).collect());
        Cycle::new(blocks, latches)
    };
    latches.into_iter().map(cycle).collect()
}

impl Cycle {
    fn new(blocks: Vec<Block>, latches: Vec<Block>) -> Self {
        let numbers = number(&blocks);
        let within = |to: &Block| numbers.get(to).map(|&to| if to == 0 { blocks.len() } else { to });
        let successors = blocks.iter().map(|block| block.successors().iter().filter_map(within).collect()).collect();
        Self { blocks, latches, numbers, successors }
    }

    pub fn header(&self) -> Block {
        self.blocks[0]
    }

    pub fn contains(&self, block: Block) -> bool {
        self.numbers.contains_key(&block)
    }

    pub fn defines(&self, value: Value) -> bool {
        value.is_instruction() && self.contains(value.block())
    }

    /// Whether every iteration passes a block that `is_wanted`.
    pub fn always_passes(&self, is_wanted: impl Fn(Block) -> bool) -> bool {
        let goes_on = |&block: &usize| block < self.end() && !is_wanted(self.blocks[block]);
        let next = |block| Some(block).filter(goes_on).into_iter().flat_map(|block| self.successors[block].clone());
        !reach([0], next).any(|block| block == self.end())
    }

    /// The blocks that run or not as `branch` decides, among iterations that go on, and the block where its ways meet
    /// again.
    pub fn controlled_by(&self, branch: Block) -> (Vec<Block>, Block) {
        let start = self.numbers[&branch];
        // The ways meet at the first block of any path that no other way gets past.
        let path = self.path_to_end(start);
        let places: HashMap<usize, usize> = path.iter().enumerate().map(|(place, &block)| (block, place)).collect();
        let (mut seen, mut unvisited, mut farthest, mut next) = (BTreeSet::new(), self.successors[start].clone(), 0, 0);
        loop {
            while let Some(block) = unvisited.pop() {
                match places.get(&block) {
                    Some(&place) => farthest = farthest.max(place),
                    None if seen.insert(block) => unvisited.extend(&self.successors[block]),
                    None => {}
                }
            }
            if next >= farthest {
                break;
            }
            seen.insert(path[next]);
            unvisited.extend(&self.successors[path[next]]);
            next += 1;
        }
        let meeting = self.blocks.get(path[farthest]).copied().unwrap_or(self.header());
        (seen.into_iter().map(|block| self.blocks[block]).collect(), meeting)
    }

    fn end(&self) -> usize {
        self.blocks.len()
    }

    /// The blocks after `start` on some path to the iteration's end, which comes last.
    fn path_to_end(&self, start: usize) -> Vec<usize> {
        let (mut before, mut unvisited) = (HashMap::from([(start, start)]), vec![start]);
        while let Some(block) = unvisited.pop().filter(|_| !before.contains_key(&self.end())) {
            for &next in &self.successors[block] {
                before.entry(next).or_insert_with(|| {
                    unvisited.push(next);
                    block
                });
            }
        }
        let back =
            std::iter::successors(Some(self.end()), |block| before.get(block).copied().filter(|&it| it != start));
        let mut path: Vec<usize> = back.collect();
        path.reverse();
        path
    }
}
