//! Bounding in bytes the batches of a Parquet file that another program wrote.

use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};

use crate::runtime::{BATCH_BYTES, BATCH_ROWS};

/// How many of a Parquet file's rows to decode at once.
pub(crate) fn parquet_batch_rows(footer: &ParquetMetaData) -> usize {
    let row_bytes = |group: &RowGroupMetaData| {
        // A dictionary stores each value once, and the reader gives each row its own.
        let of_column = |column: &ColumnChunkMetaData| {
            let distinct = column.statistics().and_then(|statistics| statistics.distinct_count_opt());
            let stored = column.uncompressed_size().max(column.unencoded_byte_array_data_bytes().unwrap_or(0));
            let is_text =
                column.column_type() == PhysicalType::BYTE_ARRAY && column.unencoded_byte_array_data_bytes().is_none();
            stored / distinct.filter(|_| is_text).map_or(group.num_rows(), |distinct| distinct as i64).max(1)
        };
        group.columns().iter().map(of_column).sum::<i64>()
    };
    let row_bytes = footer.row_groups().iter().map(row_bytes).max();
    (BATCH_BYTES / row_bytes.unwrap_or(1).max(1) as usize).clamp(1, BATCH_ROWS)
}
