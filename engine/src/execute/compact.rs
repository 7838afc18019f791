//! OPTIMIZE: writing a table's small files anew as fewer, larger ones.

use std::collections::BTreeMap;

use futures::StreamExt;
use lakewire_catalog::Id;
use lakewire_planner::columns;
use lakewire_values::Result;

use super::Execution;
use super::scan::Scan;
use crate::storage::{FILE_BYTES, Files, TableWriter};
use crate::transaction::Transaction;

/// The transaction holds the table's lock for writing, and has no unsealed write to it.
pub(crate) fn compact(transaction: &mut Transaction, execution: &Execution, table: Id) -> Result<()> {
    let snapshot = transaction.snapshot()?;
    let (relation, folder) = (snapshot.root.relation(table)?, snapshot.folder(table)?);
    let mut partitions: BTreeMap<_, Files> = BTreeMap::new();
    for file in snapshot.files(table)?.iter().filter(|file| (file.bytes as usize) < FILE_BYTES / 2) {
        partitions.entry(file.partition.clone()).or_default().push(file.clone());
    }
    for small in partitions.into_values().filter(|small| small.len() > 1) {
        let mut writer = TableWriter::new(folder.clone(), &relation.arrangement);
        let mut batches =
            execution.run(Scan::whole(&folder, &small, columns::stored_schema(&relation.fields())).plan()?)?;
        while let Some(batch) = execution.cancel.wait(batches.next())?.transpose()? {
            writer.write(&batch)?;
        }
        transaction.rearrange_files(table, &small, writer.finish()?)?;
    }
    Ok(())
}
