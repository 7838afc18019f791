//! Copying a data directory that a server may be using.
//!
//! The catalog is copied first, as of one moment. Data files never change, so those that it names can be copied at leisure,
//! and the server removes none meanwhile.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use lakewire_catalog::{Body, Change, Commit, CommitError, Object, Reader, Relation, Store, Volume};
use lakewire_values::{Error, Result, bail};

use crate::storage::{Layout, create_folder, log_version, sync};

/// The copy is itself a data directory, which appears under its name only once it is whole. Gives its count of tables.
pub fn back_up(data_dir: &Path, destination: &Path) -> Result<usize> {
    let source = Layout::at(data_dir.to_owned());
    if !source.catalog().is_file() {
        bail!(UndefinedFile, "\"{}\" is no data directory", data_dir.display());
    }
    if destination.symlink_metadata().is_ok() {
        bail!(DuplicateObject, "\"{}\" already exists", destination.display());
    }
    let _keeps_old_files = File::open(data_dir)
        .and_then(|directory| directory.lock_shared().map(|()| directory))
        .map_err(|cause| Error::io(format_args!("lock \"{}\"", data_dir.display()), &cause))?;
    let failure = |cause| Error::io(format_args!("write \"{}\"", destination.display()), &cause);
    let destination = std::path::absolute(destination).map_err(failure)?;
    let draft = destination.with_file_name(format!(".lakewire-backup-{}", uuid::Uuid::new_v4()));
    let tables = copy_all(&source, &draft).inspect_err(|_| _ = fs::remove_dir_all(&draft))?;
    fs::rename(&draft, &destination)
        .and_then(|()| sync(destination.parent().unwrap_or(&destination)))
        .map_err(failure)?;
    Ok(tables)
}

fn copy_all(source: &Layout, draft: &Path) -> Result<usize> {
    let (target, _ownership) = Layout::open(draft)?;
    Store::copy(&source.catalog(), &target.catalog())?;
    let mut store = Store::open(&target.catalog())?;
    let (root, reader, mut tables) = (store.load_root()?, store.reader(), 0);
    // The copy must not reach into the original's storage, to write or to remove.
    let mut changes =
        Commit { purged: reader.dropped()?.iter().map(|(object, _)| object.id).collect(), ..Commit::default() };
    for object in root.objects().filter(|object| !root.is_temporary(object.id)) {
        if let Body::Volume(volume @ Volume::Managed(_)) = &object.body {
            copy_folder(&source.volume(volume), &target.volume(volume), &|_| true)
                .map_err(|cause| copy_failure(object, cause))?;
        }
        let Some((relation, storage)) = object.relation().and_then(|relation| Some((relation, relation.storage?)))
        else {
            continue;
        };
        source.place(object);
        copy_table(
            &reader,
            object,
            root.version(object.id).unwrap_or(-1),
            &source.table(storage),
            &target.table(storage),
        )?;
        let moved = || Change::put(object.with_relation(Relation { storage_root: None, ..relation.clone() }));
        changes.changes.extend(relation.storage_root.is_some().then(moved));
        tables += 1;
    }
    store
        .commit(&[], &[changes], &[])
        .map_err(|(CommitError::RolledBack(error) | CommitError::Unknown(error))| error)?;
    [target.catalog(), target.root]
        .iter()
        .try_for_each(|path| sync(path))
        .map_err(|cause| Error::io("sync the copy", &cause))?;
    Ok(tables)
}

fn copy_failure(object: &Object, cause: io::Error) -> Error {
    Error::io(format_args!("copy the files of {} \"{}\"", object.kind(), object.name), &cause)
}

fn copy_table(reader: &Reader, table: &Object, version: i64, from: &Path, to: &Path) -> Result<()> {
    let (known, failure) = (reader.paths(table.id)?, |cause| copy_failure(table, cause));
    // Of the log, a later version would be one that the copy's catalog never made.
    let is_wanted = |path: &Path| {
        let name = path.strip_prefix(from).unwrap_or(path).to_string_lossy();
        known.contains(&*name)
            || name.strip_prefix("_delta_log/").and_then(log_version).is_some_and(|own| own <= version)
    };
    copy_folder(from, to, &is_wanted).map_err(failure)?;
    reader
        .files_at(table.id, version)?
        .iter()
        .try_for_each(|file| fs::metadata(to.join(&file.path)).map(drop))
        .map_err(failure)
}

/// What is removed meanwhile is passed over. Files keep their times, by which streams and maintenance know them.
fn copy_folder(from: &Path, to: &Path, is_wanted: &dyn Fn(&Path) -> bool) -> io::Result<()> {
    let unless_gone = |outcome: io::Result<()>| {
        outcome.or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
    };
    let entries = match fs::read_dir(from) {
        Ok(entries) => entries,
        Err(cause) => return unless_gone(Err(cause)),
    };
    create_folder(to)?;
    for entry in entries {
        let entry = entry?;
        let (old, new) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            copy_folder(&old, &new, is_wanted)?;
        } else if entry.file_type()?.is_file() && is_wanted(&old) {
            unless_gone(File::open(&old).and_then(|mut old| {
                let mut new = File::create_new(new)?;
                io::copy(&mut old, &mut new)?;
                new.set_modified(old.metadata()?.modified()?).and_then(|()| new.sync_all())
            }))?;
        }
    }
    sync(to)
}
