//! The one path of every change to a table's rows. Only the files that hold a removed row are rewritten.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Int64Type, SchemaRef};
use futures::StreamExt;
use lakewire_catalog::{Change, ColumnDefault, DataFile, Id, Relation};
use lakewire_planner::{IntoSql, Operation, Write, columns};
use lakewire_values::{Error, Result, error};

use super::Execution;
use super::scan::Scan;
use crate::storage::TableWriter;
use crate::transaction::{BUFFER_BYTES, Transaction};

pub(crate) struct Written {
    pub rows: u64,
    pub returning: Vec<RecordBatch>,
}

/// The plan reads the execution's snapshot. Its rows go into the table as the transaction has it now.
pub(crate) fn write(transaction: &mut Transaction, execution: &Execution, write: Write) -> Result<Written> {
    let Write { table, operation, plan, removes, adds, checks, returning } = write;
    let now = transaction.snapshot()?;
    let relation = now.root.relation(table)?;
    let schema = columns::stored_schema(&relation.fields());
    let mut sink = Sink {
        writer: TableWriter::new(now.folder(table)?),
        small: Some(Vec::new()).filter(|_| operation == Operation::Insert),
        bytes: 0,
    };
    let mut removed_rows: BTreeMap<i64, Vec<i64>> = BTreeMap::new();
    let mut written = Written { rows: 0, returning: Vec::new() };

    sync_identities(transaction, table)?;
    let mut batches = execution.stream(plan)?;
    while let Some(batch) = execution.cancel.wait(batches.next())?.transpose()? {
        written.rows += batch.num_rows() as u64;
        if removes {
            let [files, rows] = [0, 1].map(|index| batch.column(index).as_primitive::<Int64Type>());
            for (file, row) in files.iter().zip(rows).filter_map(|(file, row)| file.zip(row)) {
                removed_rows.entry(file).or_default().push(row);
            }
        }
        if adds {
            sink.add(new_rows(&batch, if removes { 2 } else { 0 }, relation, &schema, &checks)?)?;
        }
        if !returning.is_empty() {
            let last: Vec<usize> = (batch.num_columns() - returning.len()..batch.num_columns()).collect();
            written.returning.push(batch.project(&last).sql()?);
        }
    }
    sync_identities(transaction, table)?;

    let mut removed = Vec::new();
    if !removed_rows.is_empty() {
        let files = execution.snapshot.files(table)?;
        for (number, rows) in removed_rows {
            keep_other_rows(
                execution,
                table,
                removed.push_mut(files[number as usize].clone()),
                &schema,
                rows,
                &mut sink,
            )?;
        }
    }
    let name = match operation {
        Operation::Insert | Operation::Overwrite => "WRITE",
        Operation::Update => "UPDATE",
        Operation::Delete => "DELETE",
        Operation::Merge => "MERGE",
    };
    if operation == Operation::Overwrite {
        transaction.truncate(table, name)?;
    }
    match sink.small {
        _ if written.rows == 0 => {}
        Some(batches) => transaction.buffer(table, batches, sink.bytes)?,
        None => transaction.replace_files(table, name, &removed, sink.writer.finish()?)?,
    }
    Ok(written)
}

/// Holds an insert's rows in memory until there are enough for a file.
struct Sink {
    writer: TableWriter,
    small: Option<Vec<RecordBatch>>,
    bytes: usize,
}

impl Sink {
    fn add(&mut self, batch: RecordBatch) -> Result<()> {
        let Some(small) = &mut self.small else { return self.writer.write(&batch) };
        self.bytes += batch.get_array_memory_size();
        small.push(batch);
        if self.bytes > BUFFER_BYTES {
            self.small.take().into_iter().flatten().try_for_each(|batch| self.writer.write(&batch))?;
        }
        Ok(())
    }
}

/// Checks the rows to add, whose part of the batch begins at `start`, and puts them in their stored forms.
fn new_rows(
    batch: &RecordBatch,
    start: usize,
    relation: &Relation,
    schema: &SchemaRef,
    checks: &[Error],
) -> Result<RecordBatch> {
    let batch = filter_record_batch(batch, batch.column(start).as_boolean()).sql()?;
    let (values, verdicts) = batch.columns()[start + 1..].split_at(relation.columns.len());
    let first_failure = |verdict: &Arc<dyn Array>| verdict.as_boolean().iter().position(|holds| holds == Some(false));
    if let Some((_, error)) = verdicts
        .iter()
        .zip(checks)
        .filter_map(|(verdict, error)| Some((first_failure(verdict)?, error)))
        .min_by_key(|(row, _)| *row)
    {
        return Err(error.clone());
    }
    let stored = values.iter().zip(&relation.columns).map(|(values, column)| {
        columns::to_stored(values, &column.ty)
            .map_err(|error| error.map_message(|message| format!("column \"{}\": {message}", column.name)))
    });
    RecordBatch::try_new(schema.clone(), stored.collect::<Result<_>>()?).sql()
}

fn keep_other_rows(
    execution: &Execution,
    table: Id,
    file: &Arc<DataFile>,
    schema: &SchemaRef,
    mut removed: Vec<i64>,
    sink: &mut Sink,
) -> Result<()> {
    removed.sort_unstable();
    if removed.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(error!(CardinalityViolation, "MERGE command cannot affect row a second time")
            .with_hint("Ensure that not more than one source row matches any one target row."));
    }
    if removed.len() as i64 == file.rows {
        return Ok(());
    }
    let (folder, files) = (&execution.snapshot.folder(table)?, std::slice::from_ref(file));
    let mut batches = execution
        .run(Scan { folder, files, schema: schema.clone(), row_ids: false, projection: None, filters: &[] }.plan()?)?;
    let (mut removed, mut numbers) = (removed.into_iter().peekable(), 0..);
    while let Some(batch) = execution.cancel.wait(batches.next())?.transpose()? {
        let kept: BooleanArray =
            numbers.by_ref().take(batch.num_rows()).map(|row| Some(removed.next_if_eq(&row).is_none())).collect();
        sink.add(filter_record_batch(&batch, &kept).sql()?)?;
    }
    Ok(())
}

/// Brings the server's count of each identity column and the transaction's up to the greater of the two.
fn sync_identities(transaction: &mut Transaction, table: Id) -> Result<()> {
    let snapshot = transaction.snapshot()?;
    for column in &snapshot.root.relation(table)?.columns {
        if matches!(column.default, Some(ColumnDefault::Identity { .. })) {
            let recorded = snapshot.root.identity_values_used(table, column.id);
            let used = *snapshot
                .core
                .identities
                .lock()
                .entry((table, column.id))
                .and_modify(|used| *used = recorded.max(*used))
                .or_insert(recorded);
            transaction.change((used > recorded).then_some(Change::Identity { table, column: column.id, used }));
        }
    }
    Ok(())
}
