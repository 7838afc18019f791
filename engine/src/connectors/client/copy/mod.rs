//! COPY's three formats, streamed both ways.

mod input;
mod output;

use lakewire_planner::{CopyEncoding, CopyFormat};

pub use input::CopyIn;
pub(crate) use input::{Feed, bytes_in, copy_in};
pub use output::{CopyChunk, CopyOut};

use super::Format;

const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
const END_MARKER: &[u8] = b"\\.";

/// The control characters that the text format writes as a backslash and a letter.
const ESCAPES: [(u8, u8); 6] = [(8, b'b'), (12, b'f'), (b'\n', b'n'), (b'\r', b'r'), (b'\t', b't'), (11, b'v')];

fn wire_format(format: &CopyFormat) -> Format {
    if format.encoding == CopyEncoding::Binary { Format::Binary } else { Format::Text }
}
