//! The one walk over a graph: of blocks, of operands, of users or of calls.

use std::collections::HashSet;
use std::hash::Hash;

/// The roots and all that `next` leads to from them, each once, depth first. It goes only as far as it is read.
pub fn reach<T: Copy + Eq + Hash, I: IntoIterator<Item = T>>(
    roots: impl IntoIterator<Item = T>,
    mut next: impl FnMut(T) -> I,
) -> impl Iterator<Item = T> {
    let mut seen = HashSet::new();
    let mut unvisited = Vec::from_iter(roots.into_iter().filter(|&root| seen.insert(root)));
    std::iter::from_fn(move || {
        let node = unvisited.pop()?;
        unvisited.extend(next(node).into_iter().filter(|&found| seen.insert(found)));
        Some(node)
    })
}
