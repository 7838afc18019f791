//! Deleting the files that no recent version has, that no running statement reads, and that no dataset has yet to read.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use lakewire_catalog::{Body, Id, Object, Volume};
use lakewire_values::datetime::{MICROS_PER_DAY, MICROS_PER_SECOND};
use lakewire_values::{Error, Result};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::core::Core;

/// Delta's own default for the entries of a log.
const LOG_RETENTION: i64 = 30 * MICROS_PER_DAY;

fn modified(path: &Path) -> io::Result<i64> {
    Ok(DateTime::<Utc>::from(fs::metadata(path)?.modified()?).timestamp_micros())
}

/// A link to an old file is itself new, which only the time of its last change of status tells.
fn was_left_before(path: &Path, time: i64) -> bool {
    fs::symlink_metadata(path).is_ok_and(|status| (status.ctime() + 1) * MICROS_PER_SECOND < time)
}

fn removed(path: &Path, outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(cause) if cause.kind() != ErrorKind::NotFound => {
            Err(Error::io(format_args!("remove \"{}\"", path.display()), &cause))
        }
        _ => Ok(()),
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let found = fs::read_dir(folder).into_iter().flatten().flatten();
    found.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}

/// The version that a file of `_delta_log` is about.
pub(crate) fn log_version(name: &str) -> Option<i64> {
    name.split_once('.')?.0.parse().ok()
}

impl Core {
    fn retention_cutoff(&self) -> i64 {
        self.clock.now().timestamp_micros().saturating_sub(self.file_retention)
    }

    /// Whatever was let go of or left before this time is read by nobody.
    fn unread_before(&self) -> i64 {
        self.retention_cutoff().min(self.committer.oldest_root_in_use())
    }

    /// The files that versions have let go of, and those that a crash or a rollback left and no version ever had.
    pub fn expired_files(&self, table: Id, storage: Uuid) -> Result<Vec<PathBuf>> {
        let (folder, in_use, unread_before) =
            (self.layout.table(storage), self.committer.oldest_root_in_use(), self.unread_before());
        let needed_after = self.committer.root().oldest_version_needed(table).unwrap_or(i64::MAX);
        let until = self.reader.version_at(table, in_use)?.unwrap_or(-1).min(needed_after);
        let names = entries(&folder)
            .chain(entries(&folder.join("_change_data")).map(|(name, path)| (format!("_change_data/{name}"), path)));
        let present: HashSet<String> = names.map(|(name, _)| name).filter(|name| name.ends_with(".parquet")).collect();
        // Other readers go on using a file until the version that removed it is published.
        let is_past = |version| match modified(&self.layout.log_file(storage, version)) {
            Ok(published) => published < self.retention_cutoff(),
            Err(_) => !self.outbox.has_backlog(storage),
        };
        let let_go = self.reader.files_removed(table, until)?.into_iter();
        let mut expired: Vec<_> = let_go
            .filter(|(name, version)| present.contains(name) && is_past(*version))
            .map(|(name, _)| folder.join(name))
            .collect();
        let known = self.reader.paths(table)?;
        expired.extend(
            present
                .difference(&known)
                .map(|name| folder.join(name))
                .filter(|path| was_left_before(path, unread_before)),
        );
        Ok(expired)
    }

    pub fn vacuum(&self, table: Id, storage: Uuid) -> Result<()> {
        let expired = self.expired_files(table, storage)?;
        self.unless_copied(|| expired.iter().try_for_each(|path| removed(path, fs::remove_file(path))))
    }

    /// A backup holds a shared lock on the data directory, and may need what has expired since it began.
    fn unless_copied(&self, remove: impl FnOnce() -> Result<()>) -> Result<()> {
        static REMOVING: Mutex<()> = Mutex::new(());
        let (_alone, failure) = (REMOVING.lock(), |cause| Error::io("lock the data directory", &cause));
        let directory = File::open(&self.layout.root).map_err(failure)?;
        match directory.try_lock() {
            Ok(()) => remove(),
            Err(TryLockError::WouldBlock) => Ok(()),
            Err(TryLockError::Error(cause)) => Err(failure(cause)),
        }
    }

    /// Removes what precedes the latest checkpoint that is itself past its time, oldest first, and forgotten drafts.
    pub fn trim_log(&self, storage: Uuid) -> Result<()> {
        let cutoff = self.retention_cutoff().min(self.clock.now().timestamp_micros() - LOG_RETENTION);
        let mut log: Vec<_> = entries(&self.layout.table(storage).join("_delta_log")).collect();
        log.sort();
        let is_old = |path: &Path| modified(path).is_ok_and(|time| time < cutoff);
        let kept = log
            .iter()
            .rfind(|(name, path)| name.ends_with(".checkpoint.parquet") && is_old(path))
            .and_then(|(name, _)| log_version(name));
        let goes = |(name, path): &&(String, PathBuf)| {
            log_version(name).is_some_and(|version| Some(version) < kept) || name.ends_with(".tmp") && is_old(path)
        };
        self.unless_copied(|| log.iter().filter(goes).try_for_each(|(_, path)| removed(path, fs::remove_file(path))))
    }

    /// Removes the folders of what was dropped, and of tables whose creation never committed. Gives the former.
    pub fn remove_unused_folders(&self) -> Result<Vec<Id>> {
        let unread_before = self.unread_before();
        let (root, dropped, mut purged) = (self.committer.root(), self.reader.dropped()?, Vec::new());
        for (object, _) in dropped.iter().filter(|(_, time)| *time < unread_before) {
            let is_published = object
                .relation()
                .and_then(|relation| relation.storage)
                .is_none_or(|storage| !self.outbox.has_backlog(storage));
            if let Some(folder) = self.folder_of(object).filter(|_| is_published) {
                self.unless_copied(|| removed(&folder, fs::remove_dir_all(&folder)).map(|()| purged.push(object.id)))?;
            }
        }
        let known: HashSet<PathBuf> = root
            .objects()
            .chain(dropped.iter().map(|(object, _)| object))
            .filter_map(|object| self.folder_of(object))
            .collect();
        for (name, folder) in entries(&self.layout.root.join("tables")) {
            // One with a log was committed, so if the catalog lacks it, it is the catalog that is amiss.
            if name.parse::<Uuid>().is_ok()
                && !known.contains(&folder)
                && was_left_before(&folder, unread_before)
                && !folder.join("_delta_log").exists()
            {
                removed(&folder, fs::remove_dir_all(&folder))?;
            }
        }
        Ok(purged)
    }

    /// The folder that the server keeps for a table or a managed volume.
    pub fn folder_of(&self, object: &Object) -> Option<PathBuf> {
        self.layout.place(object);
        match &object.body {
            Body::Volume(volume @ Volume::Managed(_)) => Some(self.layout.volume(volume)),
            _ => Some(self.layout.table(object.relation()?.storage?)),
        }
    }
}
