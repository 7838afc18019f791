//! Turning the actions of another engine's commits into versions of the catalog.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use lakewire_catalog::{
    Attachment, ChangedRows, DataFile, DeletionVector, Effect, Listing, Object, TableVersion, VersionChanges,
    VersionSummary,
};
use lakewire_values::{Error, Result, error};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::Table;
use super::read::count_rows;
use crate::storage::{Files, Folder, Replayed, features, log_name, within};

/// An `add`, a `remove` or a `cdc`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FileAction {
    path: String,
    size: Option<i64>,
    partition_values: Option<BTreeMap<String, Option<String>>>,
    stats: Option<String>,
    deletion_vector: Option<DeletionVector>,
    data_change: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    add: Option<FileAction>,
    remove: Option<FileAction>,
    cdc: Option<FileAction>,
    protocol: Option<Json>,
    meta_data: Option<Json>,
    commit_info: Option<Json>,
}

/// A table as its log is read, version by version.
pub(crate) struct Mirror<'a> {
    folder: &'a Folder,
    pub object: Object,
    pub version: i64,
    live: HashMap<String, Arc<DataFile>>,
    pub versions: Vec<TableVersion>,
}

impl<'a> Mirror<'a> {
    pub fn new(folder: &'a Folder, object: Object, version: i64, files: &[Arc<DataFile>]) -> Self {
        let live = files.iter().map(|file| (file.path.clone(), file.clone())).collect();
        Self { folder, object, version, live, versions: Vec::new() }
    }

    fn damaged(&self, version: i64, cause: impl std::fmt::Display) -> Error {
        error!(DataCorrupted, "version {version} of the Delta table at \"{}\" is damaged: {cause}", self.folder)
    }

    /// Says whether there was a next commit.
    pub fn advance(&mut self) -> Result<bool> {
        let version = self.version + 1;
        let Some((text, modified)) = self.folder.read(&log_name(version))? else { return Ok(false) };
        let actions = serde_json::Deserializer::from_slice(&text).into_iter::<Action>().collect::<Result<Vec<_>, _>>();
        let actions = actions.map_err(|cause| self.damaged(version, cause))?;
        if actions.is_empty() {
            return Err(self.damaged(version, "it is empty"));
        }
        let last = |part: fn(&Action) -> &Option<Json>| actions.iter().rev().find_map(|action| part(action).clone());
        let is_reshaped = self.describe(last(|action| &action.protocol), last(|action| &action.meta_data))?;

        let (mut added, mut removed) = (Files::new(), Files::new());
        for action in actions.iter().filter_map(|action| action.remove.as_ref()) {
            let path = within(self.folder, &action.path)?;
            let is_it =
                |file: &Arc<DataFile>| file.identity().1.map(place) == action.deletion_vector.as_ref().map(place);
            if self.live.get(&path).is_some_and(is_it) {
                removed.extend(self.live.remove(&path));
            }
        }
        for action in actions.iter().filter_map(|action| action.add.as_ref()) {
            let file = added.push_mut(self.file(action, version)?);
            removed.extend(self.live.insert(file.path.clone(), file.clone()));
        }
        let moved = || actions.iter().flat_map(|action| action.add.iter().chain(&action.remove));
        let effect = match moved().filter(|action| action.data_change != Some(false)).count() {
            0 => Effect::None,
            all if removed.is_empty() && all == moved().count() => Effect::Appends,
            _ => Effect::Changes,
        };
        let written = actions.iter().filter_map(|action| action.cdc.as_ref()).filter(|_| effect == Effect::Changes);
        let mut change_files = written.map(|action| self.file(action, version)).collect::<Result<Files>>()?;
        if change_files.is_empty() && effect == Effect::Changes {
            change_files = changed_vectors(&removed, &added);
        }

        let info = last(|action| &action.commit_info).unwrap_or_default();
        let time = info["inCommitTimestamp"].as_i64().map_or(modified, |millis| millis.saturating_mul(1000));
        self.record(
            VersionChanges { summary: self.summary(version, time, effect), added, removed, change_files },
            &info,
            is_reshaped,
        );
        Ok(true)
    }

    /// Goes straight to a version, since the commits before it are not to be had or were overwritten. No reader can follow across that.
    pub fn jump(&mut self, to: &Replayed, now: i64) -> Result<()> {
        self.describe(Some(to.protocol()), Some(to.metadata()))?;
        if let Some(relation) = self.object.relation() {
            self.object = self
                .object
                .with_relation(lakewire_catalog::Relation { generation: relation.generation + 1, ..relation.clone() });
        }
        let version = to.version();
        let parsed = |action| serde_json::from_value(action).map_err(|cause| self.damaged(version, cause));
        let mut added =
            to.files()?.into_iter().map(|action| self.file(&parsed(action)?, version)).collect::<Result<Files>>()?;
        // The log is replayed from its end.
        added.reverse();
        let live = added.iter().map(|file| (file.path.clone(), file.clone())).collect();
        let removed = std::mem::replace(&mut self.live, live).into_values().collect();
        let time = self.folder.status(&log_name(version))?.map_or(now, |commit| commit.modified);
        let changes = VersionChanges {
            summary: self.summary(version, time, Effect::Changes),
            added,
            removed,
            change_files: Vec::new(),
        };
        self.record(changes, &json!({"operation": "CHECKPOINT"}), true);
        Ok(())
    }

    fn summary(&self, version: i64, time: i64, effect: Effect) -> VersionSummary {
        VersionSummary { version, time, generation: self.object.generation(), effect, features: features(&self.object) }
    }

    fn record(&mut self, changes: VersionChanges, info: &Json, is_reshaped: bool) {
        self.version = changes.summary.version;
        self.versions.push(TableVersion {
            table: self.object.id,
            changes,
            log: None,
            operation: info["operation"].as_str().unwrap_or_default().to_owned(),
            author: info["userName"].as_str().map(String::from),
            shape: self.object.relation().filter(|_| is_reshaped).cloned(),
        });
    }

    /// Says whether there was anything new.
    fn describe(&mut self, protocol: Option<Json>, metadata: Option<Json>) -> Result<bool> {
        let (Some(relation), Some(known)) = (self.object.relation(), self.object.attachment()) else {
            return Err(Error::internal("only an attached table is followed"));
        };
        if protocol.is_none() && metadata.is_none() {
            return Ok(false);
        }
        let attachment = Attachment {
            location: known.location.clone(),
            dropped_masks: known.dropped_masks.clone(),
            protocol: protocol.unwrap_or_else(|| known.protocol.clone()),
            metadata: metadata.unwrap_or_else(|| known.metadata.clone()),
        };
        self.object = self.object.with_relation(Table::of(&attachment)?.redefine(relation)?);
        Ok(true)
    }

    fn file(&self, action: &FileAction, version: i64) -> Result<Arc<DataFile>> {
        let (path, statistics) = (within(self.folder, &action.path)?, action.stats.clone().unwrap_or_default());
        let bytes = action.size.ok_or_else(|| self.damaged(version, "a file has no size"))?;
        let stated = serde_json::from_str::<Json>(&statistics).ok().and_then(|stats| stats["numRecords"].as_i64());
        // A file that has been vacuumed is never read, so any count will do.
        let rows = stated.map_or_else(|| count_rows(self.folder, &path, bytes).map(|rows| rows.unwrap_or(1)), Ok)?;
        let deleted = action.deletion_vector.clone();
        Ok(Arc::new(DataFile {
            path,
            bytes,
            rows: rows.saturating_sub(deleted.as_ref().map_or(0, |vector| vector.cardinality)).max(0),
            statistics,
            partition: action.partition_values.clone().unwrap_or_default(),
            listing: Some(Listing { uri: action.path.clone(), deleted, change: None }),
        }))
    }
}

fn place(vector: &DeletionVector) -> (&str, &str, Option<i32>) {
    (&vector.storage_type, &vector.path_or_inline_dv, vector.offset)
}

/// Stand-ins for change files, where a version gave files other deletion vectors. Only the rows in which those differ
/// have changed.
fn changed_vectors(removed: &Files, added: &Files) -> Files {
    let by_path = |files: &Files| files.iter().map(|file| (file.path.clone(), file.clone())).collect::<HashMap<_, _>>();
    let (before, after) = (by_path(removed), by_path(added));
    if !before.keys().any(|path| after.contains_key(path)) {
        return Files::new();
    }
    let stand_in = |file: &Arc<DataFile>, other: Option<&Arc<DataFile>>, are_deleted| {
        let (among, rows) = match other {
            None => (None, file.rows),
            Some(other) => (Some(other.identity().1?.clone()), (file.rows - other.rows).max(1)),
        };
        let listing = Listing { change: Some(ChangedRows { are_deleted, among }), ..file.listing.clone()? };
        Some(Arc::new(DataFile { rows, listing: Some(listing), ..DataFile::clone(file) }))
    };
    let deleted = removed.iter().filter_map(|file| stand_in(file, after.get(&file.path), true));
    deleted.chain(added.iter().filter_map(|file| stand_in(file, before.get(&file.path), false))).collect()
}
