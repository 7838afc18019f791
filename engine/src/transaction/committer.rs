//! The commit point. Whoever gets the store first commits every waiting transaction with one sync.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak, mpsc};

use lakewire_catalog::{
    Body, Change, Commit, CommitError, Id, LogEntry, Object, Root, Store, TableVersion, Volume, expect_readable,
};
use lakewire_values::{Error, Result, bail, error};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use uuid::Uuid;

use super::{Progress, Staged};
use crate::storage::{describes_alike, features, log_entry};
use crate::transaction::TransactionManager;

/// The tables that now have versions to publish.
type Reply = mpsc::Sender<Result<Vec<Uuid>>>;

pub(crate) struct Committer {
    root: RwLock<Arc<Root>>,
    /// `None` after a commit of unknown outcome, which only recovery can settle.
    store: Mutex<Option<Store>>,
    has_failed: AtomicBool,
    waiting: Mutex<Vec<(Staged, Reply)>>,
    definitions_changed: AtomicU64,
    changes: watch::Sender<()>,
    /// The times of the roots that may still be in use.
    roots: Mutex<Vec<Weak<i64>>>,
    pins: Mutex<Vec<Weak<Root>>>,
    /// The tables that have gained files since maintenance last asked.
    written: Mutex<BTreeSet<Id>>,
}

fn unknown_outcome() -> Error {
    error!(
        StatementCompletionUnknown,
        "a commit may or may not have reached the disk, so the server takes no more writes"
    )
    .with_hint("Restart the server.")
}

impl Committer {
    pub fn new(store: Store, now: i64) -> Result<Self> {
        let (mut root, faults) = store.load_root()?;
        for fault in faults {
            tracing::error!("{fault}; the other objects are served");
        }
        root.committed = Arc::new(now);
        Ok(Self {
            roots: Mutex::new(vec![Arc::downgrade(&root.committed)]),
            pins: Mutex::default(),
            written: Mutex::default(),
            root: RwLock::new(Arc::new(root)),
            store: Mutex::new(Some(store)),
            has_failed: AtomicBool::new(false),
            waiting: Mutex::default(),
            definitions_changed: AtomicU64::new(0),
            changes: watch::Sender::default(),
        })
    }

    pub fn root(&self) -> Arc<Root> {
        self.root.read().clone()
    }

    /// A root for a transaction under REPEATABLE READ. Maintenance makes no version that it would conflict with.
    pub fn pin(&self, root: Root) -> Arc<Root> {
        let (mut pins, root) = (self.pins.lock(), Arc::new(root));
        pins.retain(|pin| pin.strong_count() > 0);
        pins.push(Arc::downgrade(&root));
        root
    }

    /// Whether such a transaction could still write to the table as it is now. One that is behind has lost already.
    pub fn is_pinned(&self, table: Id) -> bool {
        let latest = self.root().version(table);
        self.pins.lock().iter().filter_map(Weak::upgrade).any(|pinned| pinned.version(table) == latest)
    }

    /// Rises with every commit that creates, changes or removes an object.
    pub fn definitions_changed(&self) -> u64 {
        self.definitions_changed.load(Ordering::Acquire)
    }

    /// When the oldest root that anything holds was committed.
    pub fn oldest_root_in_use(&self) -> i64 {
        self.roots.lock().iter().filter_map(Weak::upgrade).map(|time| *time).min().unwrap_or(i64::MIN)
    }

    /// Makes the latest root count as new, so that on an idle server it does not keep old files.
    pub fn renew(&self, now: i64) {
        let _no_commit = self.store.lock();
        self.install(Root::clone(&self.root()), now);
    }

    fn install(&self, mut root: Root, now: i64) {
        root.committed = Arc::new(now);
        let mut roots = self.roots.lock();
        roots.retain(|root| root.strong_count() > 0);
        roots.push(Arc::downgrade(&root.committed));
        drop(roots);
        *self.root.write() = Arc::new(root);
    }

    /// Whether commits are taken.
    pub fn is_sound(&self) -> bool {
        !self.has_failed.load(Ordering::Relaxed)
    }

    pub fn note_written(&self, table: Id) {
        self.written.lock().insert(table);
    }

    pub fn take_written(&self) -> BTreeSet<Id> {
        std::mem::take(&mut self.written.lock())
    }

    /// Tells of each commit that changes the root.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(super) fn commit(&self, manager: &TransactionManager, staged: Staged) -> Result<Vec<Uuid>> {
        let (reply, outcome) = mpsc::channel();
        self.waiting.lock().push((staged, reply));
        let mut store = self.store.lock();
        let group = std::mem::take(&mut *self.waiting.lock());
        if !group.is_empty() {
            self.commit_group(manager, &mut store, group);
        }
        outcome.try_recv().unwrap_or_else(|_| Err(unknown_outcome()))
    }

    fn commit_group(&self, manager: &TransactionManager, store: &mut Option<Store>, group: Vec<(Staged, Reply)>) {
        let mut root = Root::clone(&self.root());
        let (mut commits, mut replies) = (Vec::new(), Vec::new());
        for (staged, reply) in group {
            match prepare(manager, &root, staged) {
                Ok((next, commit)) => {
                    root = next;
                    commits.push(commit);
                    replies.push(reply);
                }
                Err(error) => _ = reply.send(Err(error)),
            }
        }
        let waiting = manager.audit.take_waiting();
        let published = manager.storage.outbox.take_published();
        let written = store.as_mut().map(|store| store.commit(&waiting, &commits, &published));
        let failure = match written {
            Some(Ok(())) => return self.announce(manager, root, commits, replies),
            Some(Err(CommitError::RolledBack(error))) => error,
            Some(Err(CommitError::Unknown(cause))) => {
                *store = None;
                self.has_failed.store(true, Ordering::Relaxed);
                unknown_outcome().with_detail(cause.message())
            }
            None => unknown_outcome(),
        };
        manager.audit.record(waiting);
        manager.storage.outbox.keep_published(published);
        replies.iter().for_each(|reply| _ = reply.send(Err(failure.clone())));
    }

    fn announce(&self, manager: &TransactionManager, root: Root, commits: Vec<Commit>, replies: Vec<Reply>) {
        let grown =
            commits.iter().flat_map(|commit| &commit.versions).filter(|version| !version.changes.added.is_empty());
        self.written.lock().extend(grown.map(|version| version.table));
        self.install(root, manager.runtime.now_micros());
        manager.runtime.metrics.commits.inc_by(commits.len() as u64);
        let is_changed = commits.iter().any(|commit| !commit.changes.is_empty() || !commit.versions.is_empty());
        for (commit, reply) in commits.into_iter().zip(replies) {
            for change in &commit.changes {
                if let Change::Remove(id) = change {
                    manager.storage.file_lists.forget(*id);
                }
                self.definitions_changed
                    .fetch_add(u64::from(matches!(change, Change::Put(_) | Change::Remove(_))), Ordering::Release);
            }
            let tables =
                commit.versions.iter().filter_map(|version| Some(version.log.as_ref()?.home.storage)).collect();
            commit
                .versions
                .into_iter()
                .filter_map(|version| version.log)
                .for_each(|entry| manager.storage.outbox.push(entry));
            _ = reply.send(Ok(tables));
        }
        self.changes.send_if_modified(|()| is_changed);
    }
}

/// Checks a transaction against the latest root, and gives its writes their Delta versions.
fn prepare(manager: &TransactionManager, before: &Root, staged: Staged) -> Result<(Root, Commit)> {
    staged.changes.iter().try_for_each(|change| expect_readable(before, change))?;
    let mut root = before.apply(&staged.changes)?;
    let redefined = staged
        .changes
        .iter()
        .filter_map(|change| if let Change::Put(object) = change { Some(object.id) } else { None });
    let mut versions = followed_versions(before, &staged)?;
    for table in redefined.chain(staged.tables.keys().copied()).collect::<BTreeSet<Id>>() {
        versions.extend(table_versions(manager, before, &root, table, &staged)?);
    }
    versions.iter().for_each(|version: &TableVersion| root.set_version(version.table, version.changes.summary.version));
    let removed =
        staged.changes.iter().filter_map(|change| if let Change::Remove(id) = change { before.get(*id) } else { None });
    let dropped = removed.filter(|object| root.get(object.id).is_none() && leaves_something(object));
    let commit = Commit {
        dropped: dropped.map(|object| (object.clone(), manager.runtime.now_micros())).collect(),
        purged: staged.purged,
        changes: staged.changes.into_iter().collect(),
        versions,
        files_read: staged.files_read.into_iter().filter(|read| root.get(read.flow).is_some()).collect(),
        refreshes: staged.refreshes.into_iter().collect(),
        scheduled_run: staged.scheduled_run,
        feeds: staged.feeds.into_iter().filter(|feed| root.get(feed.target).is_some()).collect(),
        audit: staged.audit.into_iter().collect(),
        audit_expiry: staged.audit_expiry,
        events: staged.events.into_iter().collect(),
        event_expiry: staged.event_expiry,
    };
    Ok((root, commit))
}

/// A folder, or at least a history.
fn leaves_something(dropped: &Object) -> bool {
    matches!(dropped.body, Body::Volume(Volume::Managed(_)))
        || dropped.relation().is_some_and(|relation| relation.storage.is_some())
}

/// An attached table is followed without a lock, so neither that nor a statement may build on what the other has changed.
fn followed_versions(before: &Root, staged: &Staged) -> Result<Vec<TableVersion>> {
    let is_stale = |change: &Change| matches!(change, Change::Put(new) if before.get(new.id).is_some_and(|old| old.attachment() != new.attachment()));
    match &staged.followed {
        None if !staged.changes.iter().any(is_stale) => Ok(Vec::new()),
        Some(Progress { table, from, versions })
            if before.get(*table).cloned().zip(before.version(*table)) == *from =>
        {
            Ok(versions.clone())
        }
        _ => bail!(SerializationFailure, "an attached table was changed concurrently"),
    }
}

fn table_versions(
    manager: &TransactionManager,
    before: &Root,
    after: &Root,
    table: Id,
    staged: &Staged,
) -> Result<Vec<TableVersion>> {
    let Some(last) = after.get(table) else {
        if staged.changes.iter().any(|change| matches!(change, Change::Remove(id) if *id == table)) {
            return Ok(Vec::new());
        }
        bail!(SerializationFailure, "a table that this transaction wrote to was dropped concurrently");
    };
    let Some(home) = last.relation().and_then(|relation| relation.home()) else { return Ok(Vec::new()) };
    let writes = staged.tables.get(&table).cloned().unwrap_or_default();
    let committed = before.version(table).unwrap_or(-1);
    if writes
        .removed_from
        .map(|read| manager.storage.reader.first_removal(table, read, committed))
        .transpose()?
        .flatten()
        .is_some()
    {
        bail!(
            SerializationFailure,
            "could not serialize access due to concurrent update of {}",
            after.full_name(table)
        );
    }
    let (mut old, mut versions) = (before.get(table).filter(|_| committed >= 0), Vec::<TableVersion>::new());
    let sealed = writes.sealed.iter().map(|(object, changes)| (object, changes));
    for (version, (new, files)) in (committed + 1..).zip(sealed.chain([(last, &writes.open)])) {
        // Delta has no table without columns, so a streaming table is one only once its first flow has given it some.
        let has_columns = new.relation().is_some_and(|relation| !relation.columns.is_empty());
        if !has_columns || files.is_empty() && old.is_some_and(|old| describes_alike(old, new)) {
            continue;
        }
        manager.storage.outbox.admit(&after.full_name(table), &home, || manager.folder(&home), version)?;
        let changes = files.as_version(new, version, manager.runtime.now_micros());
        let used = changes.summary.features;
        // A protocol is never lowered, so it has every feature that any version has used.
        let protocol = match old.map(features) {
            Some(earlier) if earlier.union(used) == earlier => None,
            Some(_) => {
                let history = manager
                    .storage
                    .reader
                    .summaries(table, -1)?
                    .into_iter()
                    .chain(versions.iter().map(|version| version.changes.summary));
                Some(history.fold(used, |all, summary| all.union(summary.features)))
            }
            None => Some(used),
        };
        let operation = if old.is_none() { "CREATE TABLE" } else { files.operation.unwrap_or("ALTER TABLE") };
        let log = LogEntry { home: home.clone(), version, actions: log_entry(old, new, operation, protocol, &changes) };
        let author = staged.author.and_then(|user| Some(after.get(user)?.name.clone()));
        let shape = new.relation().filter(|_| old.is_none_or(|old| !describes_alike(old, new))).cloned();
        versions.push(TableVersion { table, changes, log: Some(log), operation: operation.into(), author, shape });
        old = Some(new);
    }
    Ok(versions)
}
