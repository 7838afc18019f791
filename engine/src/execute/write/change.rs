//! Changing a table by the values of the rows that come and go.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{and, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema};
use datafusion::common::Column;
use datafusion::logical_expr::Expr;
use futures::{StreamExt, stream};
use lakewire_catalog::{Counts, OnViolation, Relation};
use lakewire_planner::incremental::{Multiset, RowChange, Stop, bounds};
use lakewire_planner::{IntoSql, Operation, Source, columns};
use lakewire_values::Result;

use crate::execute::scan::{Added, Scan};
use crate::execute::{Execution, Target, write_batches};
use crate::transaction::Transaction;

/// Each costs a comparison for every page, and one or two usually find the rows.
const SKIPPING_COLUMNS: usize = 4;

/// Rows in their stored form, as a write without checks takes them.
pub(crate) fn stored_rows(rows: &RecordBatch) -> Result<RecordBatch> {
    let present: ArrayRef = Arc::new(BooleanArray::from(vec![true; rows.num_rows()]));
    let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
    RecordBatch::try_from_iter([("present", present)].into_iter().chain(names.zip(rows.columns().to_vec()))).sql()
}

/// Both sides of the change have the columns of a plan that only adds rows. The execution sees the table as it is.
pub(crate) fn apply_change(
    transaction: &mut Transaction,
    execution: &Execution,
    mut target: Target,
    change: RowChange,
) -> Result<Counts, Stop> {
    let (table, relation) = (target.table, execution.snapshot.root.relation(target.table)?);
    let removed = as_stored(&change.removed, &target, relation)?;
    if removed.num_rows() > 0 && !find_rows(execution, &removed, &mut target)? {
        return Err(Stop::Inconsistent);
    }
    target.operation = if removed.num_rows() > 0 { Operation::Merge } else { Operation::Insert };
    let written = write_batches(transaction, execution, target, stream::iter([Ok(change.added)]))?;
    transaction.flush(table)?;
    Ok(Counts { removed: removed.num_rows() as u64, ..written.counts })
}

/// What was stored of these rows when they came: nothing, of one that an expectation dropped.
fn as_stored(rows: &RecordBatch, target: &Target, relation: &Relation) -> Result<RecordBatch> {
    let verdicts = &rows.columns()[rows.num_columns() - target.expectations.len()..];
    let mut kept = rows.column(0).as_boolean().clone();
    for (expectation, verdict) in target.expectations.iter().zip(verdicts) {
        if expectation.on_violation == OnViolation::Drop {
            kept = and(&kept, verdict.as_boolean()).sql()?;
        }
    }
    let rows = filter_record_batch(rows, &kept).sql()?;
    let stored = rows.columns()[1..]
        .iter()
        .zip(&relation.columns)
        .map(|(values, column)| columns::to_stored(values, &column.ty));
    RecordBatch::try_new(columns::stored_schema(&relation.fields()), stored.collect::<Result<_>>()?).sql()
}

/// Notes a place in the table for each of the rows, and says whether all were there.
fn find_rows(execution: &Execution, rows: &RecordBatch, target: &mut Target) -> Result<bool> {
    let (fields, width) = (rows.schema_ref().fields(), rows.num_columns());
    let skip = |(field, values): (&Arc<Field>, _)| bounds(Expr::Column(Column::new_unqualified(field.name())), values);
    let skips = fields.iter().zip(rows.columns()).filter_map(|column| skip(column).transpose());
    let filters = &skips.take(SKIPPING_COLUMNS).collect::<Result<Vec<_>>>()?;
    let ids = Source::ROW_IDS.map(|name| Arc::new(Field::new(name, DataType::Int64, false)));
    let schema = Arc::new(Schema::new([&fields[..], &ids].concat()));
    let files = execution.snapshot.files(target.table)?;
    let scan =
        Scan { added: Added::RowIds, filters, ..Scan::whole(&execution.snapshot, target.table, &files, schema)? };

    let (mut sought, mut batches) = (Multiset::new(rows)?, execution.run(execution.plan_scan(scan)?)?);
    while !sought.is_empty()
        && let Some(batch) = execution.cancel.wait(batches.next())?.transpose()?
    {
        let [files, numbers] = [width, width + 1].map(|index| batch.column(index).as_primitive::<Int64Type>());
        let found = sought.take(&batch.project(&Vec::from_iter(0..width)).sql()?)?;
        for index in (0..found.len()).filter(|index| found[*index]) {
            target.removals.entry(files.value(index)).or_default().push((numbers.value(index), false));
        }
    }
    Ok(sought.is_empty())
}
