//! What the system tables and functions learn from the running server.

use std::sync::Arc;

use lakewire_catalog::{Feed, Id, RefreshRecord, Right, Root, Withheld};
use lakewire_planner::system::{Live, Record};
use lakewire_values::text::quote_ident;
use lakewire_values::{Interval, Result, Value};
use parking_lot::Mutex;

use super::Datasets;
use super::events::event_rows;
use super::progress::totals;
use crate::runtime::Row;
use crate::runtime::Settings;
use crate::transaction::Snapshot;

/// The calls of `set_config` that a session has yet to take up: a name, a value, and whether it is local.
pub(crate) type SettingChanges = Arc<Mutex<Vec<(String, String, bool)>>>;

pub(crate) struct LiveServer {
    pub datasets: Arc<Datasets>,
    pub snapshot: Snapshot,
    pub user: Id,
    pub settings: Mutex<Settings>,
    pub changes: SettingChanges,
    pub cursors: imbl::OrdMap<String, Record>,
    pub prepared: imbl::OrdMap<String, Record>,
}

impl LiveServer {
    pub fn new(datasets: Arc<Datasets>, snapshot: Snapshot, user: Id, settings: Settings) -> Self {
        let (changes, cursors, prepared) = Default::default();
        Self { datasets, snapshot, user, settings: Mutex::new(settings), changes, cursors, prepared }
    }

    /// Those that the user may see, each with its number and how much of it is theirs to see.
    fn refreshes(&self) -> Result<Vec<(Option<i64>, RefreshVisibility, RefreshRecord)>> {
        let datasets = &self.datasets;
        let staged = &self.snapshot.staged;
        let grants = datasets.transactions.root();
        // A dataset whose first refresh failed does not exist, but its pipeline does.
        let runs = |record: &RefreshRecord| {
            record.update.as_ref().is_some_and(|update| grants.allows(self.user, Right::Manage(update.pipeline)))
        };
        let committed = datasets
            .storage
            .reader
            .refreshes()?
            .into_iter()
            .filter(|(_, record)| grants.allows(self.user, Right::See(record.dataset)) || runs(record));
        let all = committed
            .map(|(id, record)| (Some(id), record))
            .chain(staged.refreshes.iter().map(|record| (None, record.clone())));
        let own_grants = self.grants();
        let shown = |(id, record): (Option<i64>, RefreshRecord)| {
            let visibility = if runs(&record) { RefreshVisibility::Whole } else { self.visibility(record.dataset) };
            (id, visibility, self.disclosed(&own_grants, visibility, record))
        };
        Ok(all.map(shown).collect())
    }

    /// The latest grants, with what the user's own transaction has made.
    fn grants(&self) -> Root {
        let committed = self.datasets.transactions.root();
        committed.apply(&self.snapshot.staged.changes).unwrap_or_else(|_| Root::clone(&committed))
    }

    /// The record without what it tells of sources that the user may not read.
    fn disclosed(&self, grants: &Root, visibility: RefreshVisibility, mut record: RefreshRecord) -> RefreshRecord {
        let withheld = match visibility {
            RefreshVisibility::Whole => grants.withheld_from(self.user, record.sources.as_ref()),
            RefreshVisibility::Outcome | RefreshVisibility::Counts => Some(Withheld::NotManaged),
        };
        if let Some(withheld) = withheld {
            record.withhold(withheld);
            record.conceals = true;
        }
        record
    }

    fn visibility(&self, dataset: Id) -> RefreshVisibility {
        let committed = self.datasets.transactions.root();
        match if committed.get(dataset).is_some() { &committed } else { &self.snapshot.root } {
            grants if grants.allows(self.user, Right::Manage(dataset)) => RefreshVisibility::Whole,
            grants if grants.may_count(self.user, dataset) => RefreshVisibility::Counts,
            _ => RefreshVisibility::Outcome,
        }
    }

    /// Those that the user may see, and the views of pipelines, each with its latest refresh.
    fn dataset_records(&self) -> Result<Vec<Record>> {
        let datasets = &self.datasets;
        let root = &self.snapshot.root;
        let (committed, mut rows) = (datasets.transactions.root(), Vec::new());
        let own_grants = self.grants();
        for object in root.objects() {
            let pipeline = root.pipeline_of(object.id);
            let grants = if committed.get(object.id).is_some() { &committed } else { root };
            if !(object.kind().is_dataset() || pipeline.is_some()) || !grants.allows(self.user, Right::See(object.id)) {
                continue;
            }
            let mut row = name_cells(&root.name_parts(object.id));
            let pipeline = pipeline.filter(|pipeline| grants.allows(self.user, Right::See(pipeline.id)));
            row.extend([
                ("type", object.kind().keyword().into()),
                ("pipeline", pipeline.map(|pipeline| pipeline.name.clone()).into()),
                ("comment", object.comment.clone().into()),
                ("refreshing_since", datasets.refreshing.since(object.id).map(Value::Timestamp).into()),
            ]);
            if let Some(latest) = self.snapshot.last_refresh(object.id, false)? {
                let visibility = self.visibility(object.id);
                if visibility >= RefreshVisibility::Counts {
                    row.extend(totals(&latest.counts.expectations));
                }
                // Of two cells with one name, the first is shown.
                row.extend(refresh_record(None, visibility, self.disclosed(&own_grants, visibility, latest)));
            }
            rows.push(row);
        }
        Ok(rows)
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum RefreshVisibility {
    Outcome,
    /// Of the dataset's own rows.
    Counts,
    /// Also what tells of its sources: reasons and, if the user may read those sources, errors, warnings and rows read.
    Whole,
}

impl Live for LiveServer {
    fn records(&self, table: &str) -> Result<Vec<Record>> {
        Ok(match table {
            "pg_settings" => self.settings.lock().records(),
            "pg_stat_activity" => {
                self.snapshot.storage.runtime.sessions.records(&self.datasets.transactions.root(), self.user)
            }
            "pg_cursors" => self.cursors.values().cloned().collect(),
            "pg_prepared_statements" => self.prepared.values().cloned().collect(),
            "progress" => self.datasets.pipelines.records(&self.datasets.transactions.root(), self.user),
            "datasets" => self.dataset_records()?,
            "audit" => self.datasets.transactions.audit_records(self.user)?,
            "expectations" => self
                .refreshes()?
                .iter()
                .filter(|(_, visibility, _)| *visibility >= RefreshVisibility::Counts)
                .flat_map(|(id, _, record)| expectation_records(*id, record))
                .collect(),
            _ => self
                .refreshes()?
                .into_iter()
                .map(|(id, visibility, record)| refresh_record(id, visibility, record))
                .collect(),
        })
    }

    fn events(&self, subject: Id, reader: Id) -> Result<Vec<Row>> {
        event_rows(&self.datasets, &self.snapshot.root, subject, reader)
    }

    fn feeds(&self) -> Result<Vec<Feed>> {
        Ok([self.snapshot.storage.reader.feeds()?, self.snapshot.staged.feeds.iter().cloned().collect()].concat())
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
        self.snapshot.storage.runtime.sessions.signal(
            &self.datasets.transactions.root(),
            self.user,
            process_id,
            terminate,
        )
    }
}

/// The columns that say which dataset's refresh a row is about.
fn naming(record: &RefreshRecord) -> Record {
    let mut cells = name_cells(&record.name);
    cells.push(("started_at", Value::Timestamp(record.started.timestamp_micros())));
    cells
}

fn name_cells(name: &[String]) -> Record {
    let full_name = name.iter().map(|part| quote_ident(part)).collect::<Vec<_>>().join(".");
    let is_private = name.len() < 3;
    let part =
        |index: usize| if is_private { name.last().filter(|_| index == 2) } else { name.get(index) }.cloned().into();
    vec![("catalog_name", part(0)), ("schema_name", part(1)), ("dataset_name", part(2)), ("dataset", full_name.into())]
}

fn refresh_record(id: Option<i64>, visibility: RefreshVisibility, record: RefreshRecord) -> Record {
    let (mut row, counts) = (naming(&record), &record.counts);
    row.extend([
        ("id", id.into()),
        ("pipeline", record.update.as_ref().map(|update| update.name.clone()).into()),
        ("update_id", record.update.as_ref().map(|update| update.id.to_string()).into()),
        ("trigger", record.trigger.name().into()),
        ("technique", record.technique.name().into()),
        ("status", record.status().into()),
        ("duration", Interval { micros: record.duration_micros, ..Interval::default() }.into()),
        ("sqlstate", record.failure.as_ref().map(|failure| failure.sqlstate.clone()).into()),
        ("error", record.failure.as_ref().map(|failure| failure.message.clone()).into()),
    ]);
    if visibility >= RefreshVisibility::Counts {
        let all = [
            ("rows_written", counts.written),
            ("rows_removed", counts.removed),
            ("rows_dropped", counts.dropped),
            ("rows_late", counts.late),
        ];
        row.extend(all.map(|(name, count)| (name, (count as i64).into())));
    }
    if visibility == RefreshVisibility::Whole {
        let warnings =
            (!record.warnings.is_empty()).then(|| Value::Array(record.warnings.into_iter().map(Value::from).collect()));
        row.extend([
            ("rows_read", (!record.conceals).then_some(counts.read as i64).into()),
            ("reason", record.reason.into()),
            ("warnings", warnings.into()),
        ]);
    }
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
