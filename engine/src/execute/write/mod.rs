//! The one path of every change to a table's rows. Only the files that hold a removed row are rewritten.

mod change;
mod expectations;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{filter_record_batch, not};
use datafusion::arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use futures::{Stream, StreamExt};
use lakewire_catalog::{Change, ColumnDefault, Counts, DataFile, Expectation, Id, Relation};
use lakewire_planner::{Column, IntoSql, Operation, Write, columns};
use lakewire_values::{Error, Result, error};

use self::expectations::ExpectationChecker;
use super::Execution;
use super::scan::Scan;
use crate::runtime::memory::SpillBuffer;
use crate::storage::{ChangeKind, ChangeWriter, TableWriter, writes_change_files};
use crate::transaction::{BUFFER_BYTES, Transaction, expect_writable};

pub(crate) use change::{apply_change, stored_rows};

pub(crate) struct Written {
    pub counts: Counts,
    pub returning: SpillBuffer,
}

/// The rows to remove from one file, each with whether another takes its place.
type Removals = Vec<(i64, bool)>;

/// A write, apart from its plan.
#[derive(Clone)]
pub(crate) struct Target {
    pub table: Id,
    pub operation: Operation,
    pub removes: bool,
    pub adds: bool,
    pub checks: Vec<Error>,
    pub returning: Vec<Column>,
    pub expectations: Vec<Expectation>,
    /// Further rows to remove, by the numbers of their files.
    pub removals: BTreeMap<i64, Removals>,
}

impl Target {
    pub fn of(write: Write) -> (Self, LogicalPlan) {
        let Write { table, operation, plan, removes, adds, checks, returning, expectations } = write;
        (Self { table, operation, removes, adds, checks, returning, expectations, removals: BTreeMap::new() }, plan)
    }

    /// For the rows that [`stored_rows`](super::stored_rows) gives.
    pub fn state(table: Id, operation: Operation) -> Self {
        let (checks, returning, expectations, removals) = Default::default();
        Self { table, operation, removes: false, adds: true, checks, returning, expectations, removals }
    }
}

/// The plan reads the execution's snapshot. Its rows go into the table as the transaction has it now.
pub(crate) fn write(transaction: &mut Transaction, execution: &Execution, write: Write) -> Result<Written> {
    let (target, plan) = Target::of(write);
    execution.scope.run(|| {
        expect_writable(transaction.snapshot()?.root.relation(target.table)?)?;
        sync_identities(transaction, target.table)?;
        let mut running = execution.start(execution.plan(plan)?.1)?.for_discarding_reader();
        loop {
            match write_batches(transaction, execution, target.clone(), &mut running) {
                Err(_) if running.has_started_over() => {}
                outcome => return outcome,
            }
        }
    })
}

/// The batches have the columns of a [`Write`]'s plan.
pub(crate) fn write_batches(
    transaction: &mut Transaction,
    execution: &Execution,
    target: Target,
    mut batches: impl Stream<Item = Result<RecordBatch>> + Unpin,
) -> Result<Written> {
    let Target { table, operation, removes, adds, checks, returning, expectations, mut removals } = target;
    let now = transaction.snapshot()?;
    let (relation, folder) = (now.root.relation(table)?, now.folder(table)?.cancelled_by(&execution.cancel));
    expect_writable(relation)?;
    let schema = columns::stored_schema(&relation.fields());
    // A partition's value may be refused, and that must be told to the statement that gave it.
    let may_wait = operation == Operation::Insert
        && relation.arrangement.partition_columns().is_empty()
        && relation.attachment.is_none();
    let mut sink = Sink {
        writer: TableWriter::of(folder.clone(), relation),
        changes: ((removes || !removals.is_empty()) && writes_change_files(relation))
            .then(|| ChangeWriter::new(folder, relation)),
        small: may_wait.then(Vec::new),
        bytes: 0,
    };
    let (mut checker, mut returned) = (ExpectationChecker::new(&expectations), SpillBuffer::new(&execution.spills()));
    let start = if removes { 2 } else { 0 };

    while let Some(batch) = execution.cancel.wait(batches.next())?.transpose()? {
        checker.counts.written += batch.num_rows() as u64;
        let last = batch.num_columns() - returning.len() - expectations.len();
        if removes {
            let [files, rows] = [0, 1].map(|index| batch.column(index).as_primitive::<Int64Type>());
            for index in (0..batch.num_rows()).filter(|index| files.is_valid(*index)) {
                let is_replaced = adds
                    && batch.column(start).as_boolean().is_valid(index)
                    && batch.column(start).as_boolean().value(index);
                removals.entry(files.value(index)).or_default().push((rows.value(index), is_replaced));
            }
        }
        if adds {
            let (present, values) =
                (batch.column(start).as_boolean(), &batch.columns()[start + 1..][..relation.columns.len()]);
            let kept = checker.keep(present, &batch.columns()[last..], (relation, values), &execution.env)?;
            let batch = filter_record_batch(&batch, &kept).sql()?;
            let rows = new_rows(&batch.columns()[start + 1..], relation, &schema, &checks)?;
            let kind = |index| {
                if removes && batch.column(0).is_valid(index) { ChangeKind::AfterUpdate } else { ChangeKind::Insert }
            };
            sink.changes.iter_mut().try_for_each(|changes| changes.write(&rows, (0..rows.num_rows()).map(kind)))?;
            sink.add(rows)?;
        }
        if !returning.is_empty() {
            returned.add(batch.project(&Vec::from_iter(last..batch.num_columns())).sql()?)?;
        }
    }
    sync_identities(transaction, table)?;

    let mut removed = Vec::new();
    if !removals.is_empty() {
        let files = execution.snapshot.files(table)?;
        for (number, rows) in removals {
            remove_rows(execution, table, removed.push_mut(files[number as usize].clone()), &schema, rows, &mut sink)?;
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
    let counts = Counts { written: checker.counts.written - checker.counts.dropped, ..checker.counts };
    match sink.small {
        _ if counts.written == 0 && removed.is_empty() => {}
        Some(batches) => transaction.buffer(table, batches, sink.bytes)?,
        None => {
            // Where rows were only added, their own files are the changes.
            let changes = sink.changes.filter(|_| !removed.is_empty()).map(ChangeWriter::finish).transpose()?;
            transaction.replace_files(table, name, &removed, sink.writer.finish()?, changes)?
        }
    }
    Ok(Written { counts, returning: returned })
}

/// Holds an insert's rows in memory until there are enough for a file.
struct Sink {
    writer: TableWriter,
    changes: Option<ChangeWriter>,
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

/// Checks the rows to add, given their values and then the verdicts, and puts them in their stored forms.
fn new_rows(columns: &[ArrayRef], relation: &Relation, schema: &SchemaRef, checks: &[Error]) -> Result<RecordBatch> {
    let (values, verdicts) = columns.split_at(relation.columns.len());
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

/// Writes a file's other rows anew, and the removed ones as changes.
fn remove_rows(
    execution: &Execution,
    table: Id,
    file: &Arc<DataFile>,
    schema: &SchemaRef,
    mut removals: Removals,
    sink: &mut Sink,
) -> Result<()> {
    removals.sort_unstable();
    if removals.windows(2).any(|pair| pair[0].0 == pair[1].0) {
        return Err(error!(CardinalityViolation, "MERGE command cannot affect row a second time")
            .with_hint("Ensure that not more than one source row matches any one target row."));
    }
    if removals.len() as i64 == file.rows && sink.changes.is_none() {
        return Ok(());
    }
    let mut batches = execution.run(execution.plan_scan(Scan::whole(
        &execution.snapshot,
        table,
        std::slice::from_ref(file),
        schema.clone(),
    )?)?)?;
    let (mut rows, mut numbers) = (removals.iter().map(|(row, _)| *row).peekable(), 0..);
    let mut kinds = removals
        .iter()
        .map(|(_, is_replaced)| if *is_replaced { ChangeKind::BeforeUpdate } else { ChangeKind::Delete });
    while let Some(batch) = execution.cancel.wait(batches.next())?.transpose()? {
        let gone: BooleanArray =
            numbers.by_ref().take(batch.num_rows()).map(|row| Some(rows.next_if_eq(&row).is_some())).collect();
        if let Some(changes) = &mut sink.changes {
            changes.write(&filter_record_batch(&batch, &gone).sql()?, &mut kinds)?;
        }
        sink.add(filter_record_batch(&batch, &not(&gone).sql()?).sql()?)?;
    }
    Ok(())
}

/// Brings the server's count of each identity column and the transaction's up to the greater of the two.
fn sync_identities(transaction: &mut Transaction, table: Id) -> Result<()> {
    let snapshot = transaction.snapshot()?;
    for column in &snapshot.root.relation(table)?.columns {
        if matches!(column.default, Some(ColumnDefault::Identity { .. })) {
            let recorded = snapshot.root.identity_values_used(table, column.id);
            let used = *transaction
                .manager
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
