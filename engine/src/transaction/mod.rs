//! A transaction is a list of changes, replayed onto the newest root, or onto a pinned one under REPEATABLE READ.

mod committer;
mod locks;
mod snapshot;
mod staged;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::RecordBatch;
use lakewire_catalog::{Change, DataFile, Id, Root};
use lakewire_planner::{Lock, LockMode, LockTarget};
use lakewire_values::{Error, Notice, Result, SqlState, bail};

pub(crate) use committer::Committer;
pub(crate) use locks::Locks;
pub(crate) use snapshot::Snapshot;
pub(crate) use staged::{FileChanges, Staged};

use crate::cancel::Cancel;
use crate::core::Core;
use crate::notices::Notices;
use crate::storage::{ChangeKind, ChangeWriter, Files, TableWriter, create_folder, has_change_files, sync};

/// The most that one table's small inserts hold in memory before they become a file.
pub(crate) const BUFFER_BYTES: usize = 16 << 20;

/// Dropping it rolls it back.
pub(crate) struct Transaction {
    pub core: Arc<Core>,
    number: u64,
    /// In microseconds since the Unix epoch.
    pub started: i64,
    pinned: Option<Arc<Root>>,
    /// These two keep maintenance from what it has written and read, and from making versions that it would conflict with.
    _since: Arc<i64>,
    pin_share: Option<Arc<()>>,
    /// Tables that it reads at these versions, whatever has been committed since.
    pub held_versions: Vec<(Id, i64)>,
    pub staged: Staged,
    pub notices: Notices,
    held: Vec<Lock>,
    /// Every file that it wrote, to remove those that do not commit.
    written: Vec<PathBuf>,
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
    pub fn begin(core: Arc<Core>) -> Self {
        static BEGUN: AtomicU64 = AtomicU64::new(0);
        let (number, started) = (BEGUN.fetch_add(1, Ordering::Relaxed), core.clock.now().timestamp_micros());
        let (staged, notices, held, written) = Default::default();
        let _since = core.committer.root().committed.clone();
        Self {
            core,
            number,
            started,
            _since,
            pin_share: None,
            pinned: None,
            held_versions: Vec::new(),
            staged,
            notices,
            held,
            written,
            replayed: None,
        }
    }

    /// From here on it reads what is committed now.
    pub fn pin(&mut self) {
        self.pin_share.get_or_insert_with(|| self.core.pinned.clone());
        self.pinned.get_or_insert_with(|| self.core.committer.root());
    }

    /// The committed root that its next statement builds on.
    pub fn base(&self) -> Arc<Root> {
        self.pinned.clone().unwrap_or_else(|| self.core.committer.root())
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
        Ok(Snapshot { core: self.core.clone(), root, staged: self.staged.clone(), notices: self.notices.clone() })
    }

    /// The latest grants, which hold whatever the isolation level.
    pub fn grants(&mut self) -> Result<Arc<Root>> {
        match self.pinned {
            Some(_) => self.core.committer.root().apply(&self.staged.changes).map(Arc::new),
            None => Ok(self.snapshot()?.root),
        }
    }

    /// Says whether it had to take any that it did not hold.
    pub fn lock(&mut self, locks: &[Lock], cancel: &Cancel) -> Result<bool> {
        let before = self.held.len();
        for lock in locks {
            if !self.held.iter().any(|held| held.target == lock.target && held.mode >= lock.mode) {
                self.core.locks.acquire(self.number, lock, cancel)?;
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
        let latest = self.core.committer.root();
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
        self.written.extend(added.iter().chain(change_files.iter().flatten()).map(|file| folder.join(&file.path)));
        let writes = self.staged.tables.entry(table).or_default();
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
        let failure = |cause| Error::io(format_args!("write a data file in \"{}\"", target.display()), &cause);
        create_folder(&target).map_err(failure)?;
        for file in files {
            let path = format!("part-{}.snappy.parquet", uuid::Uuid::new_v4());
            let (old, new) = (source.join(&file.path), self.written.push_mut(target.join(&path)));
            // There are no links from one disk to another.
            if !links || fs::hard_link(&old, &new).is_err() {
                fs::copy(&old, &new).and_then(|_| sync(new)).map_err(failure)?;
            }
            added.push(Arc::new(DataFile { path, ..DataFile::clone(&file) }));
        }
        sync(&target).map_err(failure)?;
        self.replace_files(to, "CLONE", &[], added, None)
    }

    pub fn truncate(&mut self, table: Id, operation: &'static str) -> Result<()> {
        self.take_buffer(table);
        let files = self.snapshot()?.files(table)?;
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
            self.written.extend(files.iter().filter(|_| kind.is_some()).map(|file| folder.join(&file.path)));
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
        self.core.locks.release(self.number, self.held.drain(savepoint.locks..));
    }

    pub fn commit(&mut self) -> Result<()> {
        self.commit_staged(true)
    }

    /// Commits what is staged, and goes on with its locks.
    pub fn commit_and_continue(&mut self) -> Result<()> {
        self.commit_staged(false)?;
        self.pinned = self.pinned.take().map(|_| self.core.committer.root());
        Ok(())
    }

    fn commit_staged(&mut self, release: bool) -> Result<()> {
        if self.staged.is_empty() {
            return Ok(());
        }
        let root = self.snapshot()?.root;
        let tables: Vec<Id> = self.staged.tables.keys().copied().filter(|table| root.get(*table).is_some()).collect();
        tables.iter().try_for_each(|table| self.complete(*table))?;
        let (staged, core) = (std::mem::take(&mut self.staged), self.core.clone());
        self.replayed = None;
        let added = tables
            .iter()
            .flat_map(|table| staged.tables[table].versions())
            .flat_map(|changes| changes.added.iter().chain(changes.change_files()));
        let kept: HashSet<&std::ffi::OsStr> = added.filter_map(|file| Path::new(&file.path).file_name()).collect();
        // Until the outcome is known, even to a panic, none of these may be removed.
        let committing: Vec<_> =
            self.written.extract_if(.., |path| path.file_name().is_some_and(|name| kept.contains(name))).collect();
        let to_publish = core.committer.commit(&core, staged).inspect_err(|error| {
            if error.state() != SqlState::StatementCompletionUnknown {
                self.written.extend(committing);
            }
        })?;
        if release {
            core.locks.release(self.number, self.held.drain(..));
        }
        for error in to_publish.into_iter().filter_map(|storage| core.outbox.publish(&core, storage).err()) {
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
            self.core.locks.release(self.number, self.held.drain(..));
        }
        self.written.iter().for_each(|path| _ = fs::remove_file(path));
    }
}
