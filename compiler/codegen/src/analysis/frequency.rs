//! How often blocks run, for weighing one way of compiling a kernel against another.

use super::cfg::Cfg;
use crate::cost;

/// A guess at how often each block runs, with both sides of a branch alike.
pub fn frequencies(cfg: &Cfg) -> Vec<f64> {
    let mut frequencies = vec![0.0; cfg.blocks.len()];
    frequencies[0] = 1.0;
    for (block, successors) in cfg.successors.iter().enumerate() {
        if cfg.loop_with_header(block).is_some() {
            frequencies[block] *= cost::TRIP_COUNT;
        }
        let inside = cfg.loops.iter().rfind(|found| (found.header..=found.latch).contains(&block));
        let exits = |next: &usize| inside.is_some_and(|found| *next > found.latch);
        for next in successors.iter().filter(|&&next| next > block) {
            let chance = match successors.len() {
                1 => 1.0,
                _ if exits(next) => 1.0 / cost::TRIP_COUNT,
                _ if successors.iter().any(exits) => 1.0 - 1.0 / cost::TRIP_COUNT,
                _ => 0.5,
            };
            frequencies[*next] += chance * frequencies[block];
        }
    }
    frequencies
}
