//! Bringing the catalog up to an attached table's log.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use lakewire_catalog::{Change, Id, Object, TableVersion};
use lakewire_values::{Error, Result, SqlState, error};
use parking_lot::Mutex;

use super::actions::Mirror;
use crate::cancel::Cancel;
use crate::core::Core;
use crate::files::{Site, expect_apart};
use crate::storage::{Folder, Kernel, LOG_FOLDER, log_name, log_version};
use crate::transaction::{Staged, Transaction};

/// How far a table's history reaches back from when it is attached, and how many versions are recorded at once.
const VERSIONS_AT_ONCE: i64 = 100;

#[derive(Default)]
pub(crate) struct Followed {
    /// The version of each table that was last seen, with when its commit was written. While that holds, the log is the same.
    seen: Mutex<HashMap<Id, (i64, i64)>>,
    watched: Mutex<BTreeSet<Id>>,
}

impl Followed {
    /// The tables that a trigger waits on.
    pub fn watched(&self) -> BTreeSet<Id> {
        self.watched.lock().clone()
    }

    pub fn watch(&self, tables: BTreeSet<Id>) {
        *self.watched.lock() = tables;
    }
}

/// Versions to record, if the table is still as it was when they were read.
#[derive(Clone)]
pub(crate) struct Progress {
    pub table: Id,
    pub from: Option<(Object, i64)>,
    pub versions: Vec<TableVersion>,
}

fn no_table(folder: &Folder) -> Error {
    error!(UndefinedFile, "there is no Delta table at \"{folder}\"")
}

/// Stages a new object with the columns and the recent history of the table at its location.
pub(crate) fn attach(transaction: &mut Transaction, object: Object, cancel: &Cancel) -> Result<()> {
    let snapshot = transaction.snapshot()?;
    let location = object.attachment().map(|attachment| attachment.location.clone()).unwrap_or_default();
    let folder = Site::of(&snapshot, &location)?.into_folder()?.cancelled_by(cancel);
    expect_apart(&snapshot, &location, true)?;
    let log = folder.list(LOG_FOLDER)?;
    let versions = |is_wanted: fn(&str) -> bool| -> BTreeSet<i64> {
        log.iter().filter(|file| is_wanted(&file.name)).filter_map(|file| log_version(&file.name)).collect()
    };
    let latest = *versions(|_| true)
        .last()
        .ok_or_else(|| no_table(&folder).with_hint("A sink creates one, and read_files reads plain files."))?;
    let (kernel, earliest) = (Kernel::new(&folder)?, (latest - VERSIONS_AT_ONCE).max(0));
    let from = |start: i64| -> Result<Mirror<'_>> {
        let mut mirror = Mirror::new(&folder, object.clone(), -1, &[]);
        if start > 0 {
            mirror.jump(&kernel.replay(Some(start))?, transaction.started)?;
        }
        while mirror.advance()? {}
        if mirror.version < latest { Err(no_table(&folder)) } else { Ok(mirror) }
    };
    // The early commits may have been cleaned away, or may use what the table no longer does.
    let checkpoints = versions(|name| name.contains(".checkpoint."));
    let mut starts = std::iter::once(earliest).chain(checkpoints.range(earliest + 1..).copied());
    let Mirror { mut object, versions, .. } =
        starts.find_map(|start| from(start).ok()).map_or_else(|| from(latest), Ok)?;
    let description =
        object.attachment().and_then(|attachment| attachment.metadata["description"].as_str().map(String::from));
    object.comment = object.comment.or(description);
    transaction.staged.followed = Some(Progress { table: object.id, from: None, versions });
    transaction.change([Change::put(object)]);
    Ok(())
}

pub(crate) fn follow(core: &Arc<Core>, table: Id, cancel: &Cancel) -> Result<()> {
    loop {
        match follow_some(core, table, cancel) {
            Ok(false) => return Ok(()),
            // Another statement was following it too.
            Err(error) if error.state() != SqlState::SerializationFailure => return Err(error),
            _ => cancel.check()?,
        }
    }
}

/// Says whether there may be more.
fn follow_some(core: &Arc<Core>, table: Id, cancel: &Cancel) -> Result<bool> {
    let snapshot = Transaction::begin(core.clone()).snapshot()?;
    let (Some(object), Some(known)) = (snapshot.root.get(table), snapshot.root.version(table)) else {
        return Ok(false);
    };
    let Some(attachment) = object.attachment() else { return Ok(false) };
    let folder = snapshot.folder(table)?.cancelled_by(cancel);
    let stamp = |version| Ok::<_, Error>(folder.status(&log_name(version))?.map(|commit| (version, commit.modified)));
    let found = stamp(known)?;
    let is_same_log = found.is_some() && found.as_ref() == core.followed.seen.lock().get(&table);
    let has_next = stamp(known + 1)?.is_some();
    if is_same_log && !has_next {
        return Ok(false);
    }

    let mut mirror = Mirror::new(&folder, object.clone(), known, &snapshot.files(table)?);
    if !is_same_log {
        if found.is_none() && folder.list(LOG_FOLDER)?.is_empty() {
            return Err(no_table(&folder));
        }
        let latest = Kernel::new(&folder)?.replay(None)?;
        // Some writers give a table a new id when they overwrite it.
        let kept_its_past = || {
            Kernel::new(&folder)
                .and_then(|kernel| kernel.replay(Some(known)))
                .is_ok_and(|then| then.metadata()["id"] == attachment.metadata["id"])
        };
        if latest.version() < known || latest.metadata()["id"] != attachment.metadata["id"] && !kept_its_past() {
            return Err(error!(
                ObjectNotInPrerequisiteState,
                "the Delta table at \"{folder}\" is no longer the one that was attached"
            )
            .with_hint(format!("Drop {}, and attach it again.", snapshot.root.full_name(table))));
        }
        if latest.version() > known && stamp(known + 1)?.is_none() {
            mirror.jump(&latest, core.clock.now().timestamp_micros())?;
        }
    }
    while mirror.version < known + VERSIONS_AT_ONCE && mirror.advance()? {}
    let (reached, Mirror { object: now, version, versions, .. }) = (stamp(mirror.version)?, mirror);
    if !versions.is_empty() {
        let changes = (now != *object).then(|| Change::put(now)).into_iter().collect();
        let followed = Some(Progress { table, from: Some((object.clone(), known)), versions });
        core.committer.commit(core, Staged { changes, followed, ..Staged::default() })?;
    }
    core.followed.seen.lock().extend(reached.map(|reached| (table, reached)));
    Ok(version >= known + VERSIONS_AT_ONCE)
}
