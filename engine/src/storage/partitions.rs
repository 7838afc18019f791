//! Sorting rows by the columns that their table is partitioned or clustered by.
//!
//! A file of a partitioned table holds one partition, whose values the Delta log gives. The file has those columns too,
//! as Delta allows, so a scan needs nothing but the file, and a value never has to be spelled in a path.

use std::collections::BTreeMap;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use lakewire_catalog::Arrangement;
use lakewire_planner::IntoSql;
use lakewire_values::{Error, Result, error};

use crate::runtime::BATCH_ROWS;

pub(super) type Partition = BTreeMap<String, Option<String>>;

/// Gives `write` the rows in order, in batches that each lie in one partition.
pub(super) fn arrange(
    batches: &[RecordBatch],
    arrangement: &Arrangement,
    mut write: impl FnMut(&Partition, RecordBatch) -> Result<()>,
) -> Result<()> {
    let Some(first) = batches.first() else { return Ok(()) };
    let keys = |batch: &RecordBatch| -> Result<Vec<ArrayRef>> {
        let column = |name: &String| {
            batch.column_by_name(name).cloned().ok_or_else(|| Error::internal("rows lack a column that arranges them"))
        };
        arrangement.columns().iter().map(column).collect()
    };
    let converter =
        RowConverter::new(keys(first)?.iter().map(|key| SortField::new(key.data_type().clone())).collect()).sql()?;
    let sortable =
        batches.iter().map(|batch| converter.convert_columns(&keys(batch)?).sql()).collect::<Result<Vec<_>>>()?;
    let key = |&(batch, row): &(usize, usize)| sortable[batch].row(row);
    let mut places: Vec<_> = batches
        .iter()
        .enumerate()
        .flat_map(|(index, batch)| (0..batch.num_rows()).map(move |row| (index, row)))
        .collect();
    places.sort_by(|left, right| key(left).cmp(&key(right)));

    let (names, sources) = (arrangement.partition_columns(), Vec::from_iter(batches));
    for run in places.chunk_by(|left, right| names.is_empty() || key(left) == key(right)) {
        let (batch, row) = run[0];
        let values = names
            .iter()
            .zip(keys(&batches[batch])?)
            .map(|(name, column)| Ok((name.clone(), partition_value(name, &column, row)?)));
        let partition = values.collect::<Result<_>>()?;
        run.chunks(BATCH_ROWS)
            .try_for_each(|part| write(&partition, interleave_record_batch(&sources, part).sql()?))?;
    }
    Ok(())
}

fn partition_value(name: &str, column: &dyn Array, row: usize) -> Result<Option<String>> {
    if column.is_null(row) {
        return Ok(None);
    }
    let options =
        FormatOptions::new().with_timestamp_format(Some("%F %T%.6f")).with_timestamp_tz_format(Some("%FT%T%.6fZ"));
    let text = ArrayFormatter::try_new(column, &options).and_then(|formatter| formatter.value(row).try_to_string());
    match text.ok().filter(|text| !column.data_type().is_temporal() || text.as_bytes().get(4) == Some(&b'-')) {
        Some(text) if text.is_empty() => {
            Err(error!(InvalidParameterValue, "the partition column \"{name}\" cannot hold an empty string")
                .with_detail("Other Delta readers would take it for NULL.")
                .with_hint("Use nullif, or CLUSTER BY in place of PARTITIONED BY."))
        }
        Some(text) => Ok(Some(text)),
        None => Err(error!(DatetimeFieldOverflow, "the partition column \"{name}\" can hold only the years 0 to 9999")),
    }
}
