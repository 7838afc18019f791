//! What the server does to its tables unasked: merging small files, and removing what nothing needs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lakewire_catalog::{Id, Relation};
use lakewire_planner::LockMode;
use lakewire_values::{Env, Result, SqlState};

use crate::cancel::Cancel;
use crate::core::Core;
use crate::execute::{Execution, compact, mergeable};
use crate::transaction::{Staged, Transaction};

const BETWEEN_COMPACTIONS: Duration = Duration::from_millis(250);
/// Or the retention, if that is shorter.
const BETWEEN_SWEEPS: Duration = Duration::from_secs(3600);
const BEFORE_FIRST_SWEEP: Duration = Duration::from_secs(60);
/// A table that is busy for longer is left for the next round.
const LOCK_PATIENCE: Duration = Duration::from_millis(50);

const AUTO_COMPACT: &str = "delta.autoOptimize.autoCompact";

pub(crate) fn start(core: Arc<Core>) {
    let shared = core.clone();
    let work = move || {
        let (cancel, retention) =
            (Cancel::new(&core.stopping, None), Duration::from_micros(core.file_retention as u64));
        let (mut written, mut next_sweep) = (BTreeSet::new(), Instant::now() + BEFORE_FIRST_SWEEP.min(retention));
        while cancel.wait(tokio::time::sleep(BETWEEN_COMPACTIONS)).is_ok() {
            written.append(&mut core.committer.take_written());
            // To a transaction under REPEATABLE READ, a newer version is a conflict.
            if !core.has_pinned_transaction() {
                for table in std::mem::take(&mut written) {
                    match compact_crowds(&core, table, &cancel) {
                        Err(error) if error.state() == SqlState::QueryCanceled => _ = written.insert(table),
                        Err(error) => tracing::warn!("could not compact a table: {error}"),
                        Ok(()) => {}
                    }
                }
            }
            if Instant::now() >= next_sweep {
                sweep(&core, &cancel);
                next_sweep = Instant::now() + BETWEEN_SWEEPS.min(retention);
            }
        }
    };
    shared.background.spawn_blocking_on(work, &shared.runtime);
}

fn compact_crowds(core: &Arc<Core>, table: Id, cancel: &Cancel) -> Result<()> {
    let mut transaction = Transaction::begin(core.clone());
    let snapshot = transaction.snapshot()?;
    let is_wanted =
        |relation: &&Relation| !relation.property_is(AUTO_COMPACT, "false") && !snapshot.root.is_temporary(table);
    let Some(relation) = snapshot.root.relation(table).ok().filter(is_wanted) else { return Ok(()) };
    if mergeable(relation, &*snapshot.files(table)?, false).is_empty() {
        return Ok(());
    }
    // A state is written under the lock of its dataset.
    let dataset =
        snapshot.root.lineage(table).find(|object| object.kind().is_dataset()).map_or(table, |dataset| dataset.id);
    transaction.lock_object(dataset, LockMode::Write, &Cancel::new(&cancel.token, Some(LOCK_PATIENCE)))?;
    let execution = Execution::new(transaction.snapshot()?, cancel.clone(), Env::default());
    if execution.snapshot.root.get(table).is_some() {
        compact(&mut transaction, &execution, table, false)?;
    }
    transaction.commit()
}

fn sweep(core: &Arc<Core>, cancel: &Cancel) {
    let report =
        |outcome: Result<()>| outcome.unwrap_or_else(|error| tracing::warn!("could not remove old files: {error}"));
    // A commit makes a new root, so that an idle server's last one does not count as an old reader.
    report(core.committer.commit(core, Staged::default()).map(drop));
    let tables: Vec<_> =
        core.committer.root().objects().filter_map(|object| Some((object.id, object.relation()?.storage?))).collect();
    for (table, storage) in tables.into_iter().take_while(|_| cancel.check().is_ok()) {
        report(core.vacuum(table, storage).and_then(|()| core.trim_log(storage)));
    }
    report(
        core.remove_unused_folders()
            .and_then(|purged| core.committer.commit(core, Staged { purged, ..Staged::default() }).map(drop)),
    );
}
