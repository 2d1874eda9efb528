//! Decodes reports from bytes that arrive in arbitrary pieces. A large read's bytes are left in their source, so that
//! the caller can copy them straight to the program's memory.

use ferricl_ipc::{bulk, frame, streaming};
use ferricl_proto::v1::report::Report as Kind;
use ferricl_proto::v1::{Data, Report, ReportBatch};
use prost::Message;

/// How a device broke the protocol.
pub type Violation = &'static str;

/// A message up to this size is gathered whole.
const SMALL_BYTES: usize = 4 << 10;

/// Bytes that have arrived.
pub trait Source {
    fn available(&self) -> usize;

    /// Fills `target`, which is no longer than what is available. With `streaming`, the copy bypasses the cache.
    fn fill(&mut self, target: &mut [u8], streaming: bool) -> Result<(), Violation>;
}

impl Source for &[u8] {
    fn available(&self) -> usize {
        self.len()
    }

    fn fill(&mut self, target: &mut [u8], streaming: bool) -> Result<(), Violation> {
        let source = self.split_off(..target.len()).unwrap_or_default();
        if streaming {
            streaming::copy_slice(source, target)
        } else {
            target.copy_from_slice(source)
        }
        Ok(())
    }
}

pub enum Decoded {
    Reports(ReportBatch),
    /// The source's next `count` bytes belong to this read. The caller must take them.
    Data {
        event: u64,
        count: usize,
    },
}

#[derive(Default)]
pub struct Decoder {
    stage: Stage,
    gathered: Vec<u8>,
    /// How many bytes of commands the daemon has acknowledged.
    pub receipt: u64,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Header,
    /// The first bytes of a long message of this length. They show whether the rest is one read's data.
    Head(usize),
    Whole(usize),
    Bytes {
        event: u64,
        left: usize,
    },
}

impl Decoder {
    /// Returns `None` once it has taken all that is available.
    pub fn next(&mut self, source: &mut impl Source) -> Result<Option<Decoded>, Violation> {
        while source.available() > 0 {
            let wanted = match self.stage {
                Stage::Header => frame::HEADER_BYTES,
                Stage::Head(_) => bulk::HEAD_BYTES,
                Stage::Whole(length) => length,
                Stage::Bytes { event, left } => {
                    let count = left.min(source.available());
                    self.stage = if count == left { Stage::Header } else { Stage::Bytes { event, left: left - count } };
                    return Ok(Some(Decoded::Data { event, count }));
                }
            };
            let had = self.gathered.len();
            self.gathered.resize(wanted.min(had + source.available()), 0);
            source.fill(&mut self.gathered[had..], false)?;
            if self.gathered.len() == wanted
                && let Some(batch) = self.decode_gathered()?
            {
                return Ok(Some(Decoded::Reports(batch)));
            }
        }
        Ok(None)
    }

    fn decode_gathered(&mut self) -> Result<Option<ReportBatch>, Violation> {
        const GARBLED: Violation = "its reports are garbled";
        let mut batch = None;
        self.stage = match self.stage {
            Stage::Head(length) => match bulk::batch_head(&self.gathered, bulk::REPORTS_FIELD, length) {
                Some(bulk::Head { event, count, first }) => {
                    let report = Some(Kind::Data(Data { event, bytes: first.to_vec().into() }));
                    batch = Some(ReportBatch { reports: vec![Report { report }], ..ReportBatch::default() });
                    Stage::Bytes { event, left: count - first.len() }
                }
                None => {
                    self.stage = Stage::Whole(length);
                    return Ok(None);
                }
            },
            Stage::Whole(_) => {
                let whole = batch.insert(ReportBatch::decode(&*self.gathered).map_err(|_| GARBLED)?);
                self.receipt = self.receipt.max(whole.received);
                Stage::Header
            }
            _ => match frame::read_length(&mut &*self.gathered).map_err(|_| GARBLED)? {
                None | Some(0) => Stage::Header,
                Some(length @ ..=SMALL_BYTES) => Stage::Whole(length),
                Some(length) => Stage::Head(length),
            },
        };
        self.gathered.clear();
        Ok(batch)
    }
}
