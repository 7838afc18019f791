//! What the system tables and functions learn from the running server.

use std::sync::Arc;

use lakewire_catalog::{Id, Need, RefreshRecord, Right};
use lakewire_planner::system::{Live, Record};
use lakewire_values::text::quote_ident;
use lakewire_values::{Interval, Result, Value};
use parking_lot::Mutex;

use crate::settings::Settings;
use crate::transaction::Snapshot;

/// The calls of `set_config` that a session has yet to take up: a name, a value, and whether it is local.
pub(crate) type SettingChanges = Arc<Mutex<Vec<(String, String, bool)>>>;

pub(crate) struct LiveServer {
    pub snapshot: Snapshot,
    pub user: Id,
    pub settings: Mutex<Settings>,
    pub changes: SettingChanges,
    pub cursors: imbl::OrdMap<String, Record>,
    pub prepared: imbl::OrdMap<String, Record>,
}

impl LiveServer {
    pub fn new(snapshot: Snapshot, user: Id, settings: Settings) -> Self {
        let (changes, cursors, prepared) = Default::default();
        Self { snapshot, user, settings: Mutex::new(settings), changes, cursors, prepared }
    }

    /// Those that the user may see, each with its number and whether they manage its dataset.
    fn refreshes(&self) -> Result<Vec<(Option<i64>, bool, RefreshRecord)>> {
        let Snapshot { core, staged, .. } = &self.snapshot;
        let grants = core.committer.root();
        let allows = |dataset, right: fn(Id) -> Right| grants.allows(Need { user: self.user, right: right(dataset) });
        let committed = core.reader.refreshes()?.into_iter().filter(|(_, record)| allows(record.dataset, Right::See));
        let all = committed
            .map(|(id, record)| (Some(id), record))
            .chain(staged.refreshes.iter().map(|record| (None, record.clone())));
        Ok(all.map(|(id, record)| (id, allows(record.dataset, Right::Manage), record)).collect())
    }
}

impl Live for LiveServer {
    fn records(&self, table: &str) -> Result<Vec<Record>> {
        Ok(match table {
            "pg_settings" => self.settings.lock().records(),
            "pg_stat_activity" => self.snapshot.core.sessions.records(&self.snapshot.core.committer.root(), self.user),
            "pg_cursors" => self.cursors.values().cloned().collect(),
            "pg_prepared_statements" => self.prepared.values().cloned().collect(),
            "expectations" => {
                self.refreshes()?.iter().flat_map(|(id, _, record)| expectation_records(*id, record)).collect()
            }
            _ => {
                self.refreshes()?.into_iter().map(|(id, manages, record)| refresh_record(id, manages, record)).collect()
            }
        })
    }

    fn size(&self, table: Id) -> Result<(i64, i64)> {
        let buffered = self.snapshot.buffered(table).iter().map(|batch| batch.num_rows() as i64).sum();
        Ok(self
            .snapshot
            .files(table)?
            .iter()
            .fold((buffered, 0), |(rows, bytes), file| (rows + file.rows, bytes + file.bytes)))
    }

    fn setting(&self, name: &str) -> Result<String> {
        self.settings.lock().get(name).map(String::from)
    }

    fn set(&self, name: &str, value: &str, local: bool) -> Result<String> {
        self.settings.lock().set(name, Some(value), local)?;
        self.changes.lock().push((name.to_owned(), value.to_owned(), local));
        self.setting(name)
    }

    fn signal(&self, process_id: i64, terminate: bool) -> Result<bool> {
        self.snapshot.core.sessions.signal(&self.snapshot.core.committer.root(), self.user, process_id, terminate)
    }
}

/// The columns that say which dataset's refresh a row is about.
fn naming(record: &RefreshRecord) -> Record {
    let full_name = record.name.iter().map(|part| quote_ident(part)).collect::<Vec<_>>().join(".");
    let part = |index: usize| record.name.get(index).cloned().into();
    vec![
        ("catalog_name", part(0)),
        ("schema_name", part(1)),
        ("dataset_name", part(2)),
        ("dataset", full_name.into()),
        ("started_at", Value::Timestamp(record.started.timestamp_micros())),
    ]
}

/// An error or a warning may quote the data of a source, so only those who manage the dataset see its text.
fn refresh_record(id: Option<i64>, manages: bool, record: RefreshRecord) -> Record {
    let warnings = (manages && !record.warnings.is_empty())
        .then(|| Value::Array(record.warnings.iter().cloned().map(Value::from).collect()));
    let mut row = naming(&record);
    row.extend([
        ("id", id.into()),
        ("trigger", record.trigger.name().into()),
        ("technique", record.technique.name().into()),
        ("status", record.status().into()),
        ("duration", Interval { micros: record.duration_micros, ..Interval::default() }.into()),
        ("rows_written", (record.counts.written as i64).into()),
        ("rows_removed", (record.counts.removed as i64).into()),
        ("rows_read", (record.counts.read as i64).into()),
        ("reason", record.reason.clone().into()),
        ("rows_dropped", (record.counts.dropped as i64).into()),
        ("rows_late", (record.counts.late as i64).into()),
        ("warnings", warnings.into()),
        ("sqlstate", record.failure.as_ref().map(|failure| failure.sqlstate.clone()).into()),
        ("error", record.failure.filter(|_| manages).map(|failure| failure.message).into()),
    ]);
    row
}

fn expectation_records(id: Option<i64>, record: &RefreshRecord) -> impl Iterator<Item = Record> {
    record.counts.expectations.iter().map(move |tally| {
        let mut row = naming(record);
        row.extend([
            ("refresh_id", id.into()),
            ("name", tally.name.clone().into()),
            ("action", tally.on_violation.name().into()),
            ("passed_records", (tally.passed as i64).into()),
            ("failed_records", (tally.failed as i64).into()),
        ]);
        row
    })
}
