//! A transaction is a list of changes, replayed onto the newest root, or onto a pinned one under REPEATABLE READ.

mod attached;
mod audit;
mod committer;
mod files_read;
mod history;
mod locks;
mod manager;
mod snapshot;
mod staged;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::RecordBatch;
use lakewire_catalog::{Change, DataFile, Id, Root};
use lakewire_planner::{Lock, LockMode, LockTarget};
use lakewire_values::{Notice, Result, SqlState, bail};

use attached::{Followed, Progress};
pub(crate) use attached::{ReadSet, attach, expect_writable, follow};
pub(crate) use audit::abridged;
use committer::Committer;
pub(crate) use files_read::{file_key, files_read};
pub(crate) use history::{TableFile, changed_rows};
use locks::Locks;
pub(crate) use manager::TransactionManager;
pub(crate) use snapshot::Snapshot;
pub(crate) use staged::{FileChanges, Staged, TableWrites};

use crate::runtime::{Cancel, Notices, fault_point};
use crate::storage::{ChangeKind, ChangeWriter, Files, Folder, TableWriter, has_change_files};

/// The most that one table's small inserts hold in memory before they become a file.
pub(crate) const BUFFER_BYTES: usize = 16 << 20;

/// Dropping it rolls it back.
pub(crate) struct Transaction {
    pub manager: Arc<TransactionManager>,
    number: u64,
    /// In microseconds since the Unix epoch.
    pub started: i64,
    pinned: Option<Arc<Root>>,
    /// Keeps maintenance from what it has written and read.
    _since: Arc<i64>,
    /// The attached tables whose logs it has followed, under REPEATABLE READ.
    followed: Vec<Id>,
    reads: ReadSet,
    /// Tables that it reads at these versions, whatever has been committed since.
    pub held_versions: Vec<(Id, i64)>,
    pub staged: Staged,
    pub notices: Notices,
    pub uses_data_cache: bool,
    held: Vec<Lock>,
    /// Every file that it wrote, to remove those that do not commit.
    written: Vec<(Folder, String)>,
    replayed: Option<Replayed>,
}

/// A root, and the same after the first `changes` of the transaction.
struct Replayed {
    base: Arc<Root>,
    changes: usize,
    root: Arc<Root>,
}

pub(crate) struct Savepoint {
    staged: Staged,
    locks: usize,
}

impl Transaction {
    fn begin(manager: Arc<TransactionManager>) -> Self {
        static BEGUN: AtomicU64 = AtomicU64::new(0);
        let (number, started) = (BEGUN.fetch_add(1, Ordering::Relaxed), manager.runtime.now_micros());
        let (staged, notices, held, written) = Default::default();
        let _since = manager.root().committed.clone();
        Self {
            manager,
            number,
            started,
            _since,
            followed: Vec::new(),
            reads: ReadSet::default(),
            pinned: None,
            held_versions: Vec::new(),
            staged,
            notices,
            uses_data_cache: true,
            held,
            written,
            replayed: None,
        }
    }

    /// From here on it reads what is committed now.
    pub fn pin(&mut self) {
        self.pinned.get_or_insert_with(|| self.manager.committer.pin(Root::clone(&self.manager.root())));
    }

    /// The committed root that its next statement builds on.
    pub fn base(&self) -> Arc<Root> {
        self.pinned.clone().unwrap_or_else(|| self.manager.root())
    }

    pub fn snapshot(&mut self) -> Result<Snapshot> {
        self.snapshot_on(self.base())
    }

    /// Its changes so far, over a root that it took earlier.
    pub fn snapshot_on(&mut self, base: Arc<Root>) -> Result<Snapshot> {
        let known = self.replayed.take().filter(|known| Arc::ptr_eq(&known.base, &base));
        let (root, applied) = known.map_or((base.clone(), 0), |known| (known.root, known.changes));
        let changes = &self.staged.changes;
        let mut root = if applied == changes.len() { root } else { Arc::new(root.apply(&changes.skip(applied))?) };
        self.replayed = Some(Replayed { base, changes: changes.len(), root: root.clone() });
        for &(table, version) in &self.held_versions {
            if root.version(table).is_some_and(|latest| latest > version) {
                Arc::make_mut(&mut root).set_version(table, version);
            }
        }
        Ok(Snapshot {
            storage: self.manager.storage.clone(),
            root,
            staged: self.staged.clone(),
            reads: self.reads.clone(),
            notices: self.notices.clone(),
            uses_data_cache: self.uses_data_cache,
        })
    }

    /// The latest grants, which hold whatever the isolation level.
    pub fn grants(&mut self) -> Result<Arc<Root>> {
        match self.pinned {
            Some(_) => self.manager.root().apply(&self.staged.changes).map(Arc::new),
            None => Ok(self.snapshot()?.root),
        }
    }

    /// Says whether it had to take any that it did not hold.
    pub fn lock(&mut self, locks: &[Lock], cancel: &Cancel) -> Result<bool> {
        let before = self.held.len();
        for lock in locks {
            if !self.held.iter().any(|held| held.target == lock.target && held.mode >= lock.mode) {
                self.manager.locks.acquire(self.number, lock, cancel)?;
                self.held.push(lock.clone());
                self.expect_unchanged(lock)?;
            }
        }
        Ok(self.held.len() > before)
    }

    pub fn lock_object(&mut self, id: Id, mode: LockMode, cancel: &Cancel) -> Result<()> {
        self.lock(&[Lock { target: LockTarget::Object(id), mode }], cancel).map(drop)
    }

    fn expect_unchanged(&self, lock: &Lock) -> Result<()> {
        let (Some(pinned), LockTarget::Object(id)) = (&self.pinned, &lock.target) else { return Ok(()) };
        let latest = self.manager.root();
        if pinned.get(*id) != latest.get(*id)
            || lock.mode > LockMode::Shared && pinned.version(*id) != latest.version(*id)
        {
            bail!(
                SerializationFailure,
                "could not serialize access due to concurrent update of {}",
                pinned.full_name(*id)
            );
        }
        Ok(())
    }

    pub fn change(&mut self, changes: impl IntoIterator<Item = Change>) {
        self.staged.changes.extend(changes);
    }

    /// Takes over the files of a finished writer, and removes others from the table. Without `change_files`, every row of
    /// those came or went.
    pub fn replace_files(
        &mut self,
        table: Id,
        operation: &'static str,
        removed: &[Arc<DataFile>],
        added: Files,
        change_files: Option<Files>,
    ) -> Result<()> {
        let snapshot = self.snapshot()?;
        let folder = snapshot.folder(table)?;
        self.written
            .extend(added.iter().chain(change_files.iter().flatten()).map(|file| (folder.clone(), file.path.clone())));
        let writes = self.staged.tables.entry(table).or_default();
        writes.attachment = writes.attachment.take().or(snapshot.root.relation(table)?.attachment.clone());
        if !removed.is_empty() {
            writes.removed_from = writes.removed_from.or(snapshot.root.version(table));
        }
        let whole =
            |files: &[Arc<DataFile>], kind| files.iter().map(|file| (file.clone(), Some(kind))).collect::<Vec<_>>();
        writes.open.rows.extend(match change_files {
            Some(files) => files.into_iter().map(|file| (file, None)).collect(),
            None => [whole(removed, ChangeKind::Delete), whole(&added, ChangeKind::Insert)].concat(),
        });
        writes.open.remove(removed);
        writes.open.added.extend(added);
        writes.open.operation =
            Some(writes.open.operation.filter(|earlier| *earlier != operation).map_or(operation, |_| "WRITE"));
        Ok(())
    }

    /// Gives a table files of another. With links, neither takes more room, and each outlives the other's removal.
    pub fn share_files(&mut self, from: Id, to: Id, files: Option<Files>, links: bool) -> Result<()> {
        self.flush(from)?;
        let snapshot = self.snapshot()?;
        let files = files.map_or_else(|| snapshot.files(from).map(|files| files.to_vec()), Ok)?;
        let (source, target, mut added) = (snapshot.folder(from)?, snapshot.folder(to)?, Vec::new());
        for file in files {
            let (_, path) =
                self.written.push_mut((target.clone(), format!("part-{}.snappy.parquet", uuid::Uuid::new_v4())));
            target.copy_from(&source, &file.path, path, links)?;
            added.push(Arc::new(DataFile { path: path.clone(), ..DataFile::clone(&file) }));
        }
        added.first().map(|file| target.settle(&file.path)).transpose()?;
        self.replace_files(to, "CLONE", &[], added, None)
    }

    pub fn truncate(&mut self, table: Id, operation: &'static str) -> Result<()> {
        self.take_buffer(table);
        let snapshot = self.snapshot()?;
        self.reads.note_scan(&snapshot.root, table, None);
        let files = snapshot.files(table)?;
        self.replace_files(table, operation, &files, Vec::new(), None)
    }

    /// Swaps files for others with the same rows. The transaction has no other unsealed write to the table.
    pub fn rearrange_files(&mut self, table: Id, removed: &[Arc<DataFile>], added: Files) -> Result<()> {
        self.replace_files(table, "OPTIMIZE", removed, added, Some(Vec::new()))?;
        self.staged.tables.entry(table).or_default().open.rearranges = true;
        Ok(())
    }

    pub fn buffer(&mut self, table: Id, batches: Vec<RecordBatch>, bytes: usize) -> Result<()> {
        let writes = self.staged.tables.entry(table).or_default();
        writes.buffered.extend(batches);
        writes.buffered_bytes += bytes;
        if writes.buffered_bytes > BUFFER_BYTES { self.flush(table) } else { Ok(()) }
    }

    fn take_buffer(&mut self, table: Id) -> imbl::Vector<RecordBatch> {
        let Some(writes) = self.staged.tables.get_mut(&table) else { return imbl::Vector::new() };
        writes.buffered_bytes = 0;
        std::mem::take(&mut writes.buffered)
    }

    /// Puts a table's buffered rows in a file.
    pub fn flush(&mut self, table: Id) -> Result<()> {
        let batches = self.take_buffer(table);
        if batches.is_empty() {
            return Ok(());
        }
        let snapshot = self.snapshot()?;
        let mut writer = TableWriter::of(snapshot.folder(table)?, snapshot.root.relation(table)?);
        batches.iter().try_for_each(|batch| writer.write(batch))?;
        self.replace_files(table, "WRITE", &[], writer.finish()?, None)
    }

    /// Readies a table's writes to be a version. Delta's readers take its change files, if it has any, for all of its
    /// changes, so they must be complete or absent.
    fn complete(&mut self, table: Id) -> Result<()> {
        self.flush(table)?;
        let (snapshot, base) = (self.snapshot()?, self.base());
        let (relation, writes) = (snapshot.root.relation(table)?, self.staged.tables.entry(table).or_default());
        let before =
            writes.sealed.last().map(|(object, _)| object).or(base.get(table)).and_then(|object| object.relation());
        let is_needed = writes.open.change_files().next().is_some()
            && !writes.open.removed.is_empty()
            && has_change_files(relation)
            && before.is_some_and(|before| before.generation == relation.generation);
        let folder = snapshot.folder(table)?;
        for (file, kind) in std::mem::take(&mut writes.open.rows).into_iter().filter(|_| is_needed) {
            let files = kind
                .map_or_else(|| Ok(vec![file.clone()]), |kind| ChangeWriter::of_file(&folder, relation, &file, kind))?;
            self.written
                .extend(files.iter().filter(|_| kind.is_some()).map(|file| (folder.clone(), file.path.clone())));
            writes.open.rows.extend(files.into_iter().map(|file| (file, None)));
        }
        Ok(())
    }

    /// Makes its writes to a table so far a version of their own, whose number no other commit can now take. Says
    /// whether there were any.
    pub fn seal(&mut self, table: Id, cancel: &Cancel) -> Result<bool> {
        if !self.staged.tables.get(&table).is_some_and(|writes| writes.has_unsealed_rows()) {
            return Ok(false);
        }
        self.lock_object(table, LockMode::Exclusive, cancel)?;
        self.complete(table)?;
        let object = self.snapshot()?.root.object(table)?.clone();
        let writes = self.staged.tables.entry(table).or_default();
        writes.sealed.push((object, std::mem::take(&mut writes.open)));
        Ok(true)
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint { staged: self.staged.clone(), locks: self.held.len() }
    }

    pub fn roll_back_to(&mut self, savepoint: &Savepoint) {
        (self.staged, self.replayed) = (savepoint.staged.clone(), None);
        self.manager.locks.release(self.number, self.held.drain(savepoint.locks..));
    }

    pub fn commit(&mut self) -> Result<()> {
        self.commit_staged(true)
    }

    /// Commits what is staged, and goes on with its locks.
    pub fn commit_and_continue(&mut self) -> Result<()> {
        self.commit_staged(false)?;
        self.pinned = self.pinned.take().map(|_| self.manager.committer.pin(Root::clone(&self.manager.root())));
        Ok(())
    }

    fn commit_staged(&mut self, release: bool) -> Result<()> {
        let reads = std::mem::take(&mut self.reads);
        if self.staged.is_empty() {
            return Ok(());
        }
        let (attached, root) = (self.attached_target()?, self.snapshot()?.root);
        let tables: Vec<Id> = self.staged.tables.keys().copied().filter(|table| root.get(*table).is_some()).collect();
        tables.iter().try_for_each(|table| self.complete(*table))?;
        let (staged, manager) = (std::mem::take(&mut self.staged), self.manager.clone());
        self.replayed = None;
        let added = tables
            .iter()
            .flat_map(|table| staged.tables[table].versions())
            .flat_map(|changes| changes.added.iter().chain(changes.change_files()));
        let kept: HashSet<&str> = added.map(|file| file.path.as_str()).collect();
        // Until the outcome is known, even to a panic, none of these may be removed.
        let committing: Vec<_> = self.written.extract_if(.., |(_, name)| kept.contains(name.as_str())).collect();
        fault_point("commit.prepared");
        let outcome = match attached {
            Some((table, folder)) => {
                Self::commit_attached(&manager, table, &folder, staged, &reads).map(|()| Vec::new())
            }
            None => manager.commit(staged),
        };
        let to_publish = outcome.inspect_err(|error| {
            if error.state() != SqlState::StatementCompletionUnknown {
                self.written.extend(committing);
            }
        })?;
        fault_point("commit.recorded");
        if release {
            manager.locks.release(self.number, self.held.drain(..));
        }
        for error in to_publish.into_iter().filter_map(|folder_id| manager.publish(folder_id).err()) {
            tracing::warn!("{error}");
            self.notices.push(Notice::warning(
                error.with_detail("The commit stands. Other Delta readers will see it once the log can be written."),
            ));
        }
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if !self.held.is_empty() {
            self.manager.locks.release(self.number, self.held.drain(..));
        }
        self.written.drain(..).for_each(|(folder, name)| folder.discard(vec![name]));
    }
}
