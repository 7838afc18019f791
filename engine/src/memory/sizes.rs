//! The size of a batch's own values, and cutting it into batches that hold nothing else.
//!
//! Arrow's slices and string views share buffers. Its own measure counts all of a buffer for each of them, and only once
//! for a value that many rows point to.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array, make_array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use lakewire_planner::IntoSql;
use lakewire_values::Result;

/// What its rows would take if they shared nothing.
pub(crate) fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column_bytes(column)).sum()
}

fn column_bytes(column: &dyn Array) -> usize {
    let rows = column.len();
    let spanned = |offsets: &[i32]| (offsets[rows] - offsets[0]) as usize;
    let elements = |all: &dyn Array, offsets: &[i32]| column_bytes(&all.slice(offsets[0] as usize, spanned(offsets)));
    match column.data_type() {
        DataType::Utf8View => rows * size_of::<u128>() + column.as_string_view().total_buffer_bytes_used(),
        DataType::Utf8 => spanned(column.as_string::<i32>().offsets()),
        DataType::Binary => spanned(column.as_binary::<i32>().offsets()),
        DataType::LargeBinary => {
            let offsets = column.as_binary::<i64>().offsets();
            (offsets[rows] - offsets[0]) as usize
        }
        DataType::List(_) => elements(column.as_list::<i32>().values(), column.as_list::<i32>().offsets()),
        DataType::Map(..) => elements(column.as_map().entries(), column.as_map().offsets()),
        DataType::Struct(_) => column.as_struct().columns().iter().map(|field| column_bytes(field)).sum(),
        other => rows * other.primitive_width().unwrap_or(1),
    }
}

/// Slices of at most so many rows and bytes, each with its bytes. A row that is larger is a slice by itself.
pub(crate) fn pieces(
    batch: RecordBatch,
    most_rows: usize,
    most_bytes: usize,
) -> impl Iterator<Item = (RecordBatch, usize)> {
    let (mut start, mut length) = (0, most_rows);
    std::iter::from_fn(move || {
        length = length.min(batch.num_rows() - start);
        while length > 0 {
            let piece = if length == batch.num_rows() { batch.clone() } else { batch.slice(start, length) };
            let bytes = batch_bytes(&piece);
            if bytes <= most_bytes || length == 1 {
                start += length;
                length = if bytes < most_bytes / 2 { most_rows.min(2 * length) } else { length };
                return Some((piece, bytes));
            }
            length = (length * most_bytes / bytes).clamp(1, length * 3 / 4).max(1);
        }
        None
    })
}

/// A copy that keeps no larger buffer alive.
pub(crate) fn owned(batch: &RecordBatch) -> Result<RecordBatch> {
    let all = UInt32Array::from_iter_values(0..batch.num_rows() as u32);
    with_columns(batch, |column| own_text(&take(column, &all, None)?))
}

/// The same rows, whose text is in buffers that hold nothing else.
pub(crate) fn with_own_text(batch: &RecordBatch) -> Result<RecordBatch> {
    with_columns(batch, own_text)
}

fn with_columns(
    batch: &RecordBatch,
    change: impl Fn(&ArrayRef) -> Result<ArrayRef, ArrowError>,
) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(change).collect::<Result<_, _>>().sql()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(batch.schema(), columns, &options).sql()
}

fn own_text(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if let Some(text) = column.as_string_view_opt() {
        return Ok(std::sync::Arc::new(text.gc()));
    }
    if !column.data_type().is_nested() {
        return Ok(column.clone());
    }
    let data = column.to_data();
    let own = |child: &_| own_text(&make_array(Clone::clone(child))).map(|child| child.to_data());
    let children = data.child_data().iter().map(own).collect::<Result<_, _>>()?;
    data.into_builder().child_data(children).build().map(make_array)
}
