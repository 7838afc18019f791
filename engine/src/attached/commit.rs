//! Committing to an attached table, beside its other writers. Whoever first puts the next version in the log has it.

use std::sync::Arc;

use lakewire_catalog::{Effect, Id, Relation};
use lakewire_values::{Error, Result, bail, error};

use super::{Table, follow};
use crate::cancel::Cancel;
use crate::core::Core;
use crate::faults::fault_point;
use crate::storage::{CHECKPOINT_INTERVAL, Folder, log_entry, log_name, write_checkpoint};
use crate::transaction::TableWrites;

pub(crate) fn expect_writable(relation: &Relation) -> Result<()> {
    relation.attachment.iter().try_for_each(|attachment| Table::of(attachment)?.expect_writable())
}

/// Appends never conflict. A write that removes rows does with any other that has since.
pub(crate) fn commit(core: &Arc<Core>, table: Id, folder: &Folder, writes: &TableWrites) -> Result<()> {
    let Some(files) = writes.versions().find(|files| !files.is_empty()) else { return Ok(()) };
    let cancel = Cancel::new(&core.stopping, None);
    loop {
        follow(core, table, &cancel)?;
        let root = core.committer.root();
        let (object, latest) = (root.object(table)?, root.version(table).unwrap_or(-1));
        let removal = writes.removed_from.map(|read| core.reader.first_removal(table, read, latest)).transpose()?;
        let attachment =
            object.attachment().filter(|now| Some(*now) == writes.attachment.as_ref() && removal.flatten().is_none());
        let Some(attachment) = attachment else {
            bail!(
                SerializationFailure,
                "could not serialize access due to concurrent update of {}",
                root.full_name(table)
            );
        };
        let (version, rules) = (latest + 1, Table::of(attachment)?);
        let changes = files.as_version(object, version, core.clock.now().timestamp_micros());
        rules.expect_writable()?;
        if changes.summary.effect == Effect::Changes
            && rules.property("delta.appendOnly").is_some_and(|set| set.eq_ignore_ascii_case("true"))
        {
            return Err(Error::unsupported(format!(
                "removing rows from the table at \"{folder}\", which uses appendOnly,"
            )));
        }
        let actions = log_entry(Some(object), object, files.operation.unwrap_or("WRITE"), None, &changes);
        fault_point("attached.prepared");
        let is_ours = folder.put_if_absent(&log_name(version), &actions).map_err(|cause| {
            if folder.local_path().is_some() && matches!(folder.status(&log_name(version)), Ok(None)) {
                return cause;
            }
            error!(StatementCompletionUnknown, "the commit to {} may or may not have been made", root.full_name(table))
                .with_detail(cause.message())
                .with_hint("DESCRIBE HISTORY tells, once the table can be reached.")
        })?;
        if is_ours {
            fault_point("attached.committed");
            if version % CHECKPOINT_INTERVAL == 0 {
                let folder = folder.clone();
                core.background.spawn_blocking_on(move || write_checkpoint(&folder, version), &core.runtime);
            }
            // The commit stands, and the next statement follows again.
            _ = follow(core, table, &cancel);
            return Ok(());
        }
    }
}
