//! Finds what is bound in the memory file, for whichever side has its descriptor.

use core::ops::Range;

use crate::layout::FRAME_SIZE;

const SEEK_DATA: u32 = 3;
const SEEK_HOLE: u32 = 4;

/// The runs of `range` that aren't holes. `seek` is `lseek`, with an offset and a whence.
pub fn of_data(
    range: Range<usize>,
    seek: impl Fn(usize, u32) -> Option<usize>,
) -> impl Iterator<Item = Range<usize>> {
    let mut at = range.start;
    core::iter::from_fn(move || {
        let start = (at < range.end).then(|| seek(at, SEEK_DATA))??;
        if start >= range.end {
            return None;
        }
        at = start + FRAME_SIZE;
        if at < range.end {
            at = seek(start, SEEK_HOLE).map_or(range.end, |end| end.clamp(at, range.end));
        }
        Some(start..at)
    })
}
