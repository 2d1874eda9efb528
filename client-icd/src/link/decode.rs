//! Reads reports from bytes that arrive in any pieces. The bytes of a large read go straight to the program's memory.

use ferricl_ipc::{bulk, frame, streaming};
use ferricl_proto::v1::ReportBatch;
use prost::Message;

use super::Session;
use super::report::Violation;

/// A message up to this size is gathered whole.
const SMALL_BYTES: usize = 4 << 10;

/// Bytes that have arrived.
pub trait Source {
    fn available(&self) -> usize;

    /// Fills `target`, which is no longer than what is available. With `streaming`, it is left out of the cache.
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

#[derive(Default)]
pub struct Decoder {
    stage: Stage,
    gathered: Vec<u8>,
    /// How many bytes of commands the daemon last said that it has had.
    pub receipt: u64,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Header,
    /// The start of a long message of this length, which shows whether it is all one read's bytes.
    Head(usize),
    Whole(usize),
    Bytes {
        event: u64,
        left: usize,
    },
}

impl Decoder {
    /// Takes all that is available.
    pub fn feed(&mut self, source: &mut impl Source, session: &Session) -> Result<(), Violation> {
        while source.available() > 0 {
            let wanted = match self.stage {
                Stage::Header => frame::HEADER_BYTES,
                Stage::Head(_) => bulk::HEAD_BYTES,
                Stage::Whole(length) => length,
                Stage::Bytes { event, left } => {
                    let count = left.min(source.available());
                    session.store(event, count, source)?;
                    self.stage = if count == left { Stage::Header } else { Stage::Bytes { event, left: left - count } };
                    continue;
                }
            };
            let had = self.gathered.len();
            self.gathered.resize(wanted.min(had + source.available()), 0);
            source.fill(&mut self.gathered[had..], false)?;
            if self.gathered.len() == wanted {
                self.stage = self.use_gathered(session)?;
            }
        }
        Ok(())
    }

    fn use_gathered(&mut self, session: &Session) -> Result<Stage, Violation> {
        const GARBLED: Violation = "its reports are garbled";
        let next = match self.stage {
            Stage::Head(length) => match bulk::batch_head(&self.gathered, bulk::REPORTS_FIELD, length) {
                Some(bulk::Head { event, count, mut first }) => {
                    let left = count - first.len();
                    session.store(event, first.len(), &mut first)?;
                    Stage::Bytes { event, left }
                }
                None => return Ok(Stage::Whole(length)),
            },
            Stage::Whole(_) => {
                let batch = ReportBatch::decode(&*self.gathered).map_err(|_| GARBLED)?;
                self.receipt = self.receipt.max(batch.received);
                session.receive(batch)?;
                Stage::Header
            }
            _ => match frame::read_length(&mut &*self.gathered).map_err(|_| GARBLED)? {
                None | Some(0) => Stage::Header,
                Some(length @ ..=SMALL_BYTES) => Stage::Whole(length),
                Some(length) => Stage::Head(length),
            },
        };
        self.gathered.clear();
        Ok(next)
    }
}
