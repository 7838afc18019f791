//! Noticing an Avro file that is cut short. The decoder takes the end of its input for the end of the file.

use std::io::{self, Read};

use lakewire_values::error;

use super::input::Input;

const MARKER_BYTES: usize = 16;
/// The header, which holds the first marker, is a schema and little else.
const HEAD_BYTES: usize = 1 << 20;

/// The header and every block end with one random marker, so a whole file ends with bytes that its head has too.
pub(super) struct WholeBlocks {
    input: Input,
    head: Vec<u8>,
    tail: Vec<u8>,
}

impl WholeBlocks {
    pub fn new(input: Input) -> Self {
        Self { input, head: Vec::new(), tail: Vec::new() }
    }

    /// The header is four bytes, then blocks of a map that end with an empty one, then the marker.
    fn marker(&self) -> Option<&[u8]> {
        let mut rest = self.head.get(4..)?;
        loop {
            let count = long(&mut rest)?;
            if count == 0 {
                return rest.get(..MARKER_BYTES);
            }
            if count < 0 {
                long(&mut rest)?;
            }
            for _ in 0..count.unsigned_abs().checked_mul(2)? {
                let length = usize::try_from(long(&mut rest)?).ok()?;
                rest = rest.get(length..)?;
            }
        }
    }
}

/// A zigzag integer of variable length.
fn long(rest: &mut &[u8]) -> Option<i64> {
    let (bytes, after) = rest.split_at(rest.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1);
    *rest = after;
    let zigzag = bytes.iter().rev().fold(0_u64, |number, byte| number << 7 | u64::from(byte & 0x7f));
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

impl Read for WholeBlocks {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(out)?;
        self.head.extend(out[..length].iter().take(HEAD_BYTES - self.head.len()));
        self.tail.extend_from_slice(&out[length.saturating_sub(MARKER_BYTES)..length]);
        self.tail.drain(..self.tail.len().saturating_sub(MARKER_BYTES));
        if length == 0 && !out.is_empty() && self.marker() != Some(&self.tail) {
            return Err(io::Error::other(error!(BadCopyFileFormat, "not a whole Avro file")));
        }
        Ok(length)
    }
}
