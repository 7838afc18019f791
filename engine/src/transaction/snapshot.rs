//! The catalog and the data as one statement sees them.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use lakewire_catalog::{Id, RefreshRecord, Root};
use lakewire_values::{Error, Result};

use super::Staged;
use crate::core::Core;
use crate::storage::Files;

/// The version of a table that has none yet.
const BEFORE_CREATION: i64 = -1;

#[derive(Clone)]
pub(crate) struct Snapshot {
    pub core: Arc<Core>,
    /// With the transaction's own changes. Its table versions are the committed ones.
    pub root: Arc<Root>,
    pub staged: Staged,
}

impl Snapshot {
    pub fn folder(&self, table: Id) -> Result<PathBuf> {
        let storage = self.root.relation(table)?.storage.ok_or_else(|| Error::internal("a view has no folder"))?;
        Ok(self.core.layout.table(storage))
    }

    pub fn files(&self, table: Id) -> Result<Arc<Files>> {
        let committed =
            self.root.version(table).map(|version| self.core.file_lists.get(&self.core.reader, table, version));
        let mut files = committed.transpose()?.unwrap_or_default();
        for changes in self.staged.tables.get(&table).into_iter().flat_map(|writes| writes.versions()) {
            changes.apply_to(Arc::make_mut(&mut files));
        }
        Ok(files)
    }

    pub fn buffered(&self, table: Id) -> Vec<RecordBatch> {
        self.staged.tables.get(&table).map(|writes| writes.buffered.iter().cloned().collect()).unwrap_or_default()
    }

    /// The latest version whose number is certain: a committed one, or a sealed one.
    pub fn version(&self, table: Id) -> i64 {
        self.committed_version(table) + self.staged.tables.get(&table).map_or(0, |writes| writes.sealed.len() as i64)
    }

    fn committed_version(&self, table: Id) -> i64 {
        self.root.version(table).unwrap_or(BEFORE_CREATION)
    }

    /// The files appended after a version, or `None` if any was removed since.
    pub fn appended(&self, table: Id, after: i64) -> Result<Option<Files>> {
        let (reader, committed) = (&self.core.reader, self.committed_version(table));
        if reader.first_removal(table, after, committed)?.is_some() {
            return Ok(None);
        }
        let mut files = reader.files_added(table, after, committed)?;
        let sealed = self.staged.tables.get(&table).into_iter().flat_map(|writes| &writes.sealed);
        for (_, changes) in sealed.skip((after - committed).max(0) as usize) {
            if !changes.removed.is_empty() {
                return Ok(None);
            }
            files.extend_from_slice(&changes.added);
        }
        Ok(Some(files))
    }

    /// The latest refresh of a dataset, or the latest that succeeded.
    pub fn last_refresh(&self, dataset: Id, succeeded: bool) -> Result<Option<RefreshRecord>> {
        match self.staged.refreshes.iter().rfind(|record| record.dataset == dataset) {
            Some(own) => Ok(Some(own.clone())),
            None if succeeded => self.core.reader.latest_success(dataset),
            None => self.core.reader.latest_refresh(dataset),
        }
    }
}
