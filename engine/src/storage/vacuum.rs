//! Deleting the data files that no recent version has, and that no stream has yet to read.

use std::fs;
use std::io::ErrorKind;

use chrono::{DateTime, TimeDelta, Utc};
use lakewire_catalog::Id;
use lakewire_values::{Error, Result};
use uuid::Uuid;

use crate::core::Core;

/// Delta's own default, which readers elsewhere count on.
const RETENTION: TimeDelta = TimeDelta::days(7);

pub(crate) fn vacuum(core: &Core, table: Id, storage: Uuid) -> Result<()> {
    let cutoff = core.clock.now() - RETENTION;
    let needed_after = core.committer.root().oldest_version_needed(table).unwrap_or(i64::MAX);
    for (path, version) in core.reader.files_removed(table)?.into_iter().filter(|(_, version)| *version <= needed_after)
    {
        // Other readers go on using a file until the version that removed it is published.
        let published = fs::metadata(core.layout.log_file(storage, version)).and_then(|log| log.modified());
        if !published.is_ok_and(|time| DateTime::<Utc>::from(time) < cutoff) {
            continue;
        }
        let path = core.layout.table(storage).join(path);
        if let Some(cause) = fs::remove_file(&path).err().filter(|cause| cause.kind() != ErrorKind::NotFound) {
            return Err(Error::io(format_args!("remove \"{}\"", path.display()), &cause));
        }
    }
    Ok(())
}
