//! Rows to and from a client: results, and COPY.

mod cells;
pub(crate) mod copy;
mod rows;

pub use cells::{Batch, Cells, Format};
pub use copy::{CopyChunk, CopyIn, CopyOut};
pub(crate) use rows::Delivery;
pub use rows::{RowStream, Rows, Tag};
