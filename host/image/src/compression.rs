//! Layers and archives are told apart by their first bytes, since their names and media types are
//! often wrong.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use crate::error::{Result, fail};

/// The size of reads and writes in bulk.
pub const CHUNK: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Tar,
    Gzip,
    Zstd,
    Unsupported(&'static str),
    Unknown,
}

/// Reads the start of a stream, and returns the whole of it too.
pub fn sniff<R: Read>(mut stream: R) -> io::Result<(Format, impl Read + use<R>)> {
    let mut start = Vec::new();
    (&mut stream).take(512).read_to_end(&mut start)?;
    let format = match start[..] {
        _ if start.get(257..262) == Some(b"ustar") => Format::Tar,
        [0x1f, 0x8b, 8, ..] => Format::Gzip,
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Format::Zstd,
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Format::Unsupported("xz"),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => Format::Unsupported("bzip2"),
        [b'P', b'K', 3, 4, ..] => Format::Unsupported("zip"),
        _ => Format::Unknown,
    };
    Ok((format, Cursor::new(start).chain(stream)))
}

pub fn decompress<'a>(stream: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let (format, stream) = sniff(stream)?;
    let input = BufReader::with_capacity(CHUNK, stream);
    Ok(match format {
        Format::Gzip => Box::new(MultiGzDecoder::new(input)),
        Format::Zstd => Box::new(Zstd {
            input,
            decoder: FrameDecoder::new(),
        }),
        Format::Unsupported(name) => fail!("it is compressed with {name}, not gzip or zstd"),
        Format::Tar | Format::Unknown => Box::new(input),
    })
}

/// A sequence of frames. `zstd:chunked` layers have many, and skippable ones among them.
struct Zstd<R> {
    input: R,
    decoder: FrameDecoder,
}

impl<R: BufRead> Read for Zstd<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoder.can_collect() == 0 {
            let step = if !self.decoder.is_finished() {
                let one = BlockDecodingStrategy::UptoBlocks(1);
                self.decoder.decode_blocks(&mut self.input, one).map(drop)
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.decoder.reset(&mut self.input)
            };
            match step {
                Ok(()) => {}
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                    length,
                    ..
                })) => _ = io::copy(&mut (&mut self.input).take(length.into()), &mut io::sink())?,
                Err(error) => return Err(io::Error::other(format!("bad zstd stream: {error}"))),
            }
        }
        self.decoder.read(buffer)
    }
}
