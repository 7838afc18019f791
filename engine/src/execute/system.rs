//! The rows of the system tables.

use lakewire_catalog::{Id, Need, RefreshRecord, Right};
use lakewire_planner::system::SystemTable;
use lakewire_values::text::quote_ident;
use lakewire_values::{Interval, Result, Value};

use crate::transaction::Snapshot;

pub(super) fn rows(snapshot: &Snapshot, table: SystemTable, reader: Id) -> Result<Vec<Vec<Value<'static>>>> {
    match table {
        SystemTable::Refreshes => {
            let committed = snapshot.core.reader.refreshes()?.into_iter().map(|(id, record)| (Some(id), record));
            let own = snapshot.staged.refreshes.iter().map(|record| (None, record.clone()));
            let grants = snapshot.core.committer.root();
            let allows =
                |dataset, right: fn(Id) -> Right| grants.check(Need { user: reader, right: right(dataset) }).is_ok();
            let visible = committed.filter(|(_, record)| allows(record.dataset, Right::See)).chain(own);
            Ok(visible.map(|(id, record)| refresh_row(id, allows(record.dataset, Right::Manage), record)).collect())
        }
    }
}

/// An error may quote the data of a source, so only those who manage the dataset see its text.
fn refresh_row(id: Option<i64>, manages: bool, record: RefreshRecord) -> Vec<Value<'static>> {
    let full_name = record.name.iter().map(|part| quote_ident(part)).collect::<Vec<_>>().join(".");
    let part = |index: usize| record.name.get(index).cloned().into();
    vec![
        id.into(),
        part(0),
        part(1),
        part(2),
        full_name.into(),
        record.trigger.name().into(),
        record.technique.name().into(),
        record.status().into(),
        Value::Timestamp(record.started.timestamp_micros()),
        Interval { micros: record.duration_micros, ..Interval::default() }.into(),
        (record.rows_written as i64).into(),
        record.failure.as_ref().map(|failure| failure.sqlstate.clone()).into(),
        record.failure.filter(|_| manages).map(|failure| failure.message).into(),
    ]
}
