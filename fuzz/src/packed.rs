//! A stream with packed messages in it. The input's first byte gives the size of the pieces in which it arrives.

use bytes::Bytes;
use ferricl_ipc::frame;
use ferricl_net::pack::{self, CONTENT_BYTES, Compressor, Error, Unpacked, Unpacker};
use ferricl_proto::v1::packed::Content;
use ferricl_proto::v1::{CommandBatch, Packed, Packing};

/// Whatever is accepted must stand for the same bytes however it is cut.
pub fn run(input: &[u8]) -> bool {
    let Some((&size, stream)) = input.split_first() else { return false };
    let (whole, cut) = (expand(stream, stream.len().max(1)), expand(stream, usize::from(size) + 1));
    assert_eq!(whole.as_ref().ok(), cut.as_ref().ok());
    whole.is_ok()
}

/// Gives a count of the bytes and their sum, since a short input may stand for very many.
fn expand(stream: &[u8], size: usize) -> Result<(usize, u64), Error> {
    let (mut unpacker, mut count, mut sum) = (Unpacker::default(), 0, 0);
    for mut piece in stream.chunks(size).map(Bytes::copy_from_slice) {
        while let Some(next) = unpacker.next(&mut piece)? {
            let parts = match next {
                Unpacked::Plain(bytes) => [bytes, Bytes::new()],
                Unpacked::Packed(Packed { head, content, size, .. }) => {
                    let content = match content {
                        Some(Content::Lz4(block)) => pack::decompress(&block, size)?,
                        Some(Content::Plain(bytes)) => bytes,
                        Some(Content::Hash(_)) | None => Bytes::new(),
                    };
                    assert!(content.len() <= CONTENT_BYTES);
                    [head, content]
                }
            };
            parts.iter().flatten().for_each(|&byte| (count, sum) = (count + 1, sum + u64::from(byte)));
        }
    }
    Ok((count, sum))
}

pub fn seeds() -> Vec<Vec<u8>> {
    let text = b"a buffer of floats, a buffer of floats, and a buffer of ints".repeat(9);
    let compressed = Compressor::new(Packing::Always).compress(&text).unwrap();
    let with = |content| Packed { head: "head".into(), content: Some(content), ..Packed::default() };
    let packed = [compressed, with(Content::Plain("plain".into())), with(Content::Hash(vec![7; 32].into()))];
    let ordinary = frame::encode(&CommandBatch { received: 9, ..CommandBatch::default() }).unwrap();
    let stream = packed.map(|packed| [&ordinary[..], &pack::encode(&packed)].concat()).concat();
    [0, 6].map(|size| [&[size][..], &stream].concat()).into()
}
