//! Decompresses a batch of records. Pure.

use std::io::{Error, Read, Result};

/// The most that a batch may come to.
pub(super) const BATCH_BYTES_MAX: usize = 128 << 20;

/// Java's producers divide Snappy data into blocks, after this mark and eight bytes of version numbers.
const SNAPPY_BLOCKS: &[u8] = b"\x82SNAPPY\0";

/// `codec` is as in a batch's attributes.
pub(super) fn decompress(codec: u8, data: &[u8]) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(BATCH_BYTES_MAX.min(3 * data.len()));
    match codec {
        1 => read(flate2::bufread::MultiGzDecoder::new(data), &mut out)?,
        2 => snappy(data, &mut out)?,
        3 => read(lz4_flex::frame::FrameDecoder::new(data), &mut out)?,
        4 => read(zstd::Decoder::with_buffer(data)?, &mut out)?,
        _ => return Err(Error::other("its compression is unknown")),
    }
    Ok(out)
}

fn read(decoder: impl Read, out: &mut Vec<u8>) -> Result<()> {
    check_size(decoder.take(BATCH_BYTES_MAX as u64 + 1).read_to_end(out)?)
}

fn check_size(bytes: usize) -> Result<()> {
    match bytes <= BATCH_BYTES_MAX {
        true => Ok(()),
        false => Err(Error::other("it is larger than 128 MiB once decompressed")),
    }
}

fn snappy(data: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let Some(mut blocks) = data.strip_prefix(SNAPPY_BLOCKS).and_then(|it| it.get(8..)) else {
        return snappy_block(data, out);
    };
    while let Some((size, rest)) = blocks.split_first_chunk() {
        let split = rest.split_at_checked(u32::from_be_bytes(*size) as usize);
        let (block, rest) = split.ok_or_else(|| Error::other("a Snappy block is cut short"))?;
        snappy_block(block, out)?;
        blocks = rest;
    }
    Ok(())
}

fn snappy_block(block: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let (start, size) = (out.len(), snap::raw::decompress_len(block)?);
    check_size(start + size)?;
    out.resize(start + size, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..])?;
    Ok(())
}
