//! Which devices hold the newest bytes of each part of a buffer.
//!
//! It follows the order in which commands are enqueued. `D` names a device, and `E` is an event.

use std::ops::Range;

#[derive(Clone)]
pub struct Holder<D, E> {
    pub device: D,
    /// The transfer that brings the bytes here, until it has succeeded. Every use here waits for it.
    pub arrival: Option<E>,
    /// Commands here that may still be writing. A transfer from here waits for them.
    pub writers: Vec<E>,
}

#[derive(Clone)]
pub struct Span<D, E> {
    pub range: Range<usize>,
    /// No command has written here, so the buffer's first contents are still the newest.
    pub pristine: bool,
    pub holders: Vec<Holder<D, E>>,
}

pub struct Residency<D, E> {
    /// In order, and covering the buffer.
    spans: Vec<Span<D, E>>,
}

impl<D: Clone + PartialEq, E: Clone> Residency<D, E> {
    pub fn new(size: usize) -> Self {
        Self { spans: vec![Span { range: 0..size, pristine: true, holders: Vec::new() }] }
    }

    /// The spans that make up exactly `range`.
    pub fn spans(&mut self, range: &Range<usize>) -> &mut [Span<D, E>] {
        let first = self.split_at(range.start);
        let end = self.split_at(range.end);
        &mut self.spans[first..end]
    }

    pub fn is_pristine_anywhere(&self) -> bool {
        self.spans.iter().any(|span| span.pristine)
    }

    /// Forgets the events that no longer matter, and joins neighbours that have come to be alike.
    pub fn tidy(&mut self, succeeded: impl Fn(&E) -> bool, ended: impl Fn(&E) -> bool) {
        for holder in self.spans.iter_mut().flat_map(|span| &mut span.holders) {
            holder.arrival.take_if(|arrival| succeeded(arrival));
            holder.writers.retain(|writer| !ended(writer));
        }
        self.spans.dedup_by(|next, span| {
            let settled = |holder: &Holder<D, E>| holder.arrival.is_none() && holder.writers.is_empty();
            let alike = span.pristine == next.pristine
                && span.holders.iter().chain(&next.holders).all(settled)
                && span
                    .holders
                    .iter()
                    .map(|holder| &holder.device)
                    .eq(next.holders.iter().map(|holder| &holder.device));
            if alike {
                span.range.end = next.range.end;
            }
            alike
        });
    }

    /// Returns the index of the span that starts at `at`.
    fn split_at(&mut self, at: usize) -> usize {
        let index = self.spans.partition_point(|span| span.range.end <= at);
        match self.spans.get_mut(index) {
            Some(span) if span.range.start < at => {
                let rest = Span { range: at..span.range.end, ..span.clone() };
                span.range.end = at;
                self.spans.insert(index + 1, rest);
                index + 1
            }
            _ => index,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(residency: &Residency<char, bool>) -> Vec<Range<usize>> {
        residency.spans.iter().map(|span| span.range.clone()).collect()
    }

    #[test]
    fn spans_split_on_use_and_join_once_their_events_end() {
        let mut residency = Residency::new(100);
        residency.spans(&(0..100))[0].holders.push(Holder { device: 'a', arrival: None, writers: Vec::new() });
        residency.spans(&(20..50))[0].holders[0].writers.push(false);
        residency.tidy(|&ended| ended, |&ended| ended);
        assert_eq!(ranges(&residency), [0..20, 20..50, 50..100]);
        assert_eq!(residency.spans(&(10..60)).len(), 3);

        residency.spans(&(50..100)).iter_mut().for_each(|span| span.holders[0].device = 'b');
        residency.tidy(|_| true, |_| true);
        assert_eq!(ranges(&residency), [0..50, 50..100]);
    }
}
