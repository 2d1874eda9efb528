//! Turns batches into the bytes that go over a network: compressed, or as hashes of what the daemon has kept.
//!
//! The daemon says which contents it will keep until the session ends. So a hash is sent only when it is sure to be
//! enough, and nothing is ever asked for twice.

use bytes::Bytes;
use ferricl_ipc::{bulk, frame};
use ferricl_net::pack::{self, CONTENT_BYTES, Compressor, HashPrefix, LEAST_CONTENT_BYTES, MOST_KEPT, TIMED_BYTES};
use ferricl_proto::v1::command::Command;
use ferricl_proto::v1::enqueue::Operation;
use ferricl_proto::v1::packed::Content;
use ferricl_proto::v1::{CommandBatch, Enqueue, HelloResponse, Packed, Packing};
use prost::Message;
use rustc_hash::FxHashSet;

use super::outbox::Batch;

/// This much is sent before the daemon has said what it has. A new TCP connection needs longer than that to carry it.
const BLIND_BYTES: usize = 256 << 10;

/// A program that sends only short messages never learns that its link is fast. Only this much of their new content is kept.
const UNTIMED_BYTES: usize = 4 << 20;

const LINE_BYTES: usize = 64;

pub struct Packer {
    compressor: Compressor,
    may_keep: bool,
    kept: FxHashSet<HashPrefix>,
    /// What is left of `UNTIMED_BYTES`.
    untimed_bytes: usize,
    /// How many more bytes may be sent, until the daemon has said what it has.
    blind_bytes: Option<usize>,
}

impl Packer {
    pub fn new(packing: Packing, hello: &HelloResponse) -> Self {
        let may_keep = hello.keeps_uploads && packing != Packing::Never;
        let blind_bytes = (may_keep && hello.has_uploads).then_some(BLIND_BYTES);
        Self {
            compressor: Compressor::new(packing),
            may_keep,
            kept: FxHashSet::default(),
            untimed_bytes: UNTIMED_BYTES,
            blind_bytes,
        }
    }

    /// Takes what the daemon has to say. Returns whether the next batch no longer has to wait.
    pub fn hear(&mut self, packed: &Packed) -> bool {
        self.compressor.link.update(packed.bytes_per_second);
        self.kept.extend(packed.kept.as_chunks().0.iter().take(MOST_KEPT - self.kept.len()));
        self.blind_bytes.take().is_some()
    }

    pub fn is_automatic(&self) -> bool {
        self.compressor.packing == Packing::Auto
    }

    pub fn is_ready(&self) -> bool {
        self.blind_bytes != Some(0)
    }

    /// The start of `bytes`, if that should go in a frame of its own.
    pub fn split_lead(&mut self, bytes: &mut Bytes) -> Option<Bytes> {
        self.is_automatic().then(|| self.compressor.link.split_lead(bytes))?
    }

    /// The bytes of `batch`, after those in `out`. `in_flight` earlier bytes have not been acknowledged.
    pub fn encode(&mut self, batch: &Batch, mut out: Vec<u8>, in_flight: u64) -> Bytes {
        self.compressor.in_flight = in_flight;
        let (commands, Compressor { packing, link, .. }) = (&batch.commands, &self.compressor);
        self.blind_bytes = self.blind_bytes.map(|left| left.saturating_sub(commands.len() + batch.tail().len()));
        if *packing == Packing::Never || (*packing == Packing::Auto && link.is_fast()) {
            batch.put_head(&mut out);
            return join(out, batch.tail());
        }
        if !commands.is_empty() {
            self.put_commands(commands, &mut out);
        }
        let Some((event, piece)) = &batch.data else { return out.into() };
        let mut head = Vec::new();
        bulk::put_head(&mut head, bulk::COMMANDS_FIELD, *event, piece.len());
        let Some(packed) = self.pack(piece, true) else { return join([out, head].concat(), piece) };
        pack::put(&Packed { head: head.into(), ..packed }, &mut out);
        out.into()
    }

    /// Each payload is a content of its own, so that it has the same hash whatever commands are around it.
    fn put_commands(&mut self, commands: &Bytes, out: &mut Vec<u8>) {
        let (header, mut parts, mut end) = (frame::header(commands.len()), Vec::new(), 0);
        for payload in payloads(commands) {
            let start = payload.as_ptr().addr() - commands.as_ptr().addr();
            parts.extend([(commands.slice(end..start), false), (payload.clone(), true)]);
            end = start + payload.len();
        }
        parts.push((commands.slice(end..), false));
        let mut pieces = Vec::new();
        for (part, may_keep) in &parts {
            let each = part.chunks(CONTENT_BYTES).map(|piece| part.slice_ref(piece));
            pieces.extend(each.map(|piece| (self.pack(&piece, *may_keep), piece)));
        }
        if pieces.iter().all(|(packed, _)| packed.is_none()) {
            out.extend(header);
            return out.extend_from_slice(commands);
        }
        let mut head = Bytes::copy_from_slice(&header);
        for (packed, piece) in pieces {
            let packed = packed.unwrap_or(Packed { content: Some(Content::Plain(piece)), ..Packed::default() });
            pack::put(&Packed { head: std::mem::take(&mut head), ..packed }, out);
        }
    }

    /// `None` if the content may as well go as it is.
    fn pack(&mut self, content: &Bytes, may_keep: bool) -> Option<Packed> {
        let is_untimed =
            self.is_automatic() && self.compressor.link.bytes_per_second().is_none() && content.len() < TIMED_BYTES;
        let is_worthwhile = content.len() >= LEAST_CONTENT_BYTES && (!is_untimed || self.untimed_bytes > 0);
        let keep = may_keep && self.may_keep && is_worthwhile;
        let hash = (keep && !self.kept.is_empty()).then(|| blake3::hash(content));
        if let Some(hash) = hash.filter(|hash| self.kept.contains(&pack::hash_prefix(hash))) {
            return Some(Packed { content: Some(Content::Hash(hash.as_bytes().to_vec().into())), ..Packed::default() });
        }
        if keep && is_untimed {
            self.untimed_bytes = self.untimed_bytes.saturating_sub(content.len());
        }
        let compressed = self.compressor.wants(content.len()).then(|| self.compressor.compress(content)).flatten();
        let plain = || keep.then(|| Packed { content: Some(Content::Plain(content.clone())), ..Packed::default() });
        compressed.or_else(plain).map(|packed| Packed { keep, ..packed })
    }
}

/// The copy of `tail` lies in its cache lines as the original does. A short head would otherwise put it a few bytes further
/// into its page, and `memcpy` is then four times slower on AMD's processors.
fn join(head: Vec<u8>, tail: &[u8]) -> Bytes {
    if tail.is_empty() {
        return head.into();
    }
    let mut bytes = Vec::<u8>::with_capacity(LINE_BYTES + head.len() + tail.len());
    let padding = tail.as_ptr().addr().wrapping_sub(bytes.as_ptr().addr() + head.len()) % LINE_BYTES;
    bytes.resize(padding, 0);
    bytes.extend_from_slice(&head);
    bytes.extend_from_slice(tail);
    Bytes::from(bytes).slice(padding..)
}

/// The long data of writes and the programs' binaries, in order, as slices of `commands`.
fn payloads(commands: &Bytes) -> impl Iterator<Item = Bytes> {
    let batch = (commands.len() > LEAST_CONTENT_BYTES).then(|| CommandBatch::decode(commands.clone()).ok()).flatten();
    let payloads = batch.into_iter().flat_map(|batch| batch.commands).filter_map(|command| match command.command? {
        Command::Enqueue(Enqueue { operation: Some(Operation::Write(write)), .. }) => Some(write.data),
        Command::CreateProgram(program) => Some(program.binary),
        _ => None,
    });
    payloads.filter(|it| it.len() >= LEAST_CONTENT_BYTES && commands.as_ptr_range().contains(&it.as_ptr()))
}
