//! The steps of DDL, grants and refreshes.

use std::sync::Arc;

use lakewire_catalog::{Body, Cause, Change, ExternalLocation, Kind, Sink, Trigger, Volume};
use lakewire_planner::Step;
use lakewire_values::{Error, Notice, Result, bail};

use super::Status;
use super::state::State;
use crate::datasets::pipelines::{UpdateReport, update, update_in_background};
use crate::datasets::refresh::{Request, refresh_for};
use crate::execute;
use crate::execute::Execution;
use crate::maintenance;
use crate::storage::{Site, create_folder, expect_apart};
use crate::transaction::attach;

impl State {
    /// Returns the count of rows written.
    pub fn run_steps(&mut self, steps: Vec<Step>, execution: &Execution, alone: bool) -> Result<u64> {
        let in_block = self.status() != Status::Idle;
        let (mut rows, mut notices, user) = (0, Vec::new(), self.role(&self.settings, &execution.snapshot.root)?);
        let server = self.server.clone();
        let transaction = self.transaction();
        let alone = alone && !in_block && transaction.staged.is_empty();
        for step in steps {
            match step {
                Step::Change(change) => {
                    notices.extend(prepare_for(&change, execution)?);
                    transaction.change([change]);
                }
                Step::Write(write) => rows += execute::write(transaction, execution, *write)?.counts.written,
                Step::Truncate(table) => transaction.truncate(table, "TRUNCATE")?,
                Step::Refresh { dataset, creating, .. }
                    if in_block && transaction.snapshot()?.root.object(dataset)?.kind() == Kind::Sink =>
                {
                    if !creating {
                        bail!(ActiveSqlTransaction, "REFRESH SINK cannot run inside a transaction block");
                    }
                    notices.push(Notice::new(
                        "a sink delivers nothing inside a transaction block; its first refresh will",
                    ));
                }
                Step::Refresh { dataset, full, creating } => {
                    let trigger = if creating { Trigger::Create } else { Trigger::Manual };
                    let request = Request { alone: alone && !creating, ..Request::new(dataset, full, trigger) };
                    rows += refresh_for(&server.datasets, user, transaction, &execution.cancel, request)?;
                }
                Step::RefreshLater { .. } if in_block => {
                    bail!(ActiveSqlTransaction, "REFRESH … ASYNC cannot run inside a transaction block")
                }
                Step::RefreshLater { dataset, full } => transaction.staged.later.push((dataset, full)),
                Step::UpdatePipeline { .. } if in_block => {
                    bail!(ActiveSqlTransaction, "REFRESH PIPELINE cannot run inside a transaction block")
                }
                // It runs in transactions of its own, which must see what came before it and not wait for that.
                Step::UpdatePipeline { pipeline, selection, asynchronous } => {
                    transaction.commit()?;
                    if asynchronous {
                        update_in_background(&server.datasets, pipeline, Cause::User, selection);
                        continue;
                    }
                    let report = Arc::new(UpdateReport::default());
                    let outcome =
                        update(&server.datasets, pipeline, Cause::User, selection, &execution.cancel, &report);
                    report.tell(outcome, &server.transactions.root(), pipeline, user, &transaction.notices)?;
                }
                Step::Attach(_) if in_block => {
                    bail!(ActiveSqlTransaction, "CREATE TABLE … LOCATION cannot run inside a transaction block")
                }
                // Its versions are known only once they are committed.
                Step::Attach(table) => {
                    attach(transaction, *table, &execution.cancel)?;
                    transaction.commit()?;
                }
                Step::CancelPipeline(pipeline) => server.datasets.pipelines.cancel(pipeline),
                Step::ShareFiles { from, to, files, links } => transaction.share_files(from, to, files, links)?,
                Step::Vacuum(_) if in_block => {
                    bail!(ActiveSqlTransaction, "VACUUM cannot run inside a transaction block")
                }
                Step::Vacuum(tables) => {
                    let root = &execution.snapshot.root;
                    let mut stored =
                        tables.into_iter().filter_map(|table| Some((table, root.relation(table).ok()?.home()?)));
                    stored.try_for_each(|(table, home)| {
                        execution.cancel.check().and_then(|()| server.maintenance.vacuum(table, &home))
                    })?;
                }
                // A version that only moves rows must do nothing else, or readers would pass over its changes.
                Step::Optimize { table, z_order } => {
                    transaction.seal(table, &execution.cancel)?;
                    match &z_order[..] {
                        [] => maintenance::compact(transaction, execution, table, true),
                        keys => maintenance::order_by_z(transaction, execution, table, keys),
                    }?;
                    if !alone {
                        transaction.seal(table, &execution.cancel)?;
                    }
                }
                Step::Notice(notice) => notices.push(notice),
            }
        }
        // The statement itself must fail if its changes do not fit together.
        transaction.snapshot()?;
        notices.into_iter().for_each(|notice| self.notices.push(notice));
        Ok(rows)
    }
}

/// The part of a change that lies outside the catalog.
fn prepare_for(change: &Change, execution: &Execution) -> Result<Option<Notice>> {
    match change {
        Change::Identity { table, column, used: 0 } => {
            _ = execution.executor.transactions.identities.lock().remove(&(*table, *column))
        }
        Change::Put(object) => {
            let named = match &object.body {
                Body::Volume(Volume::External(path)) | Body::ExternalLocation(ExternalLocation { url: path, .. }) => {
                    Some(path)
                }
                Body::Pipeline(pipeline) => pipeline.storage.as_ref(),
                Body::Catalog { storage_root } | Body::Schema { storage_root, .. } => storage_root.as_ref(),
                _ if let Some(Some(Sink::Path(path))) = object.relation().map(|relation| &relation.sink) => Some(path),
                _ => None,
            };
            if let Some(path) =
                named.filter(|_| execution.snapshot.root.get(object.id).is_none_or(|old| old.body != object.body))
            {
                Site::of(execution.snapshot.places(), path)?;
                if object.kind() == Kind::Volume {
                    expect_apart(&execution.snapshot.root, path, false)?;
                }
            }
            if let Body::Volume(volume) = &object.body {
                let folder = execution.snapshot.storage.layout.volume(volume);
                match volume {
                    Volume::Managed(_) => create_folder(&folder)
                        .map_err(|cause| Error::io(format_args!("create \"{}\"", folder.display()), &cause))?,
                    Volume::External(_)
                        if execution.snapshot.root.get(object.id).is_some_and(|old| old.body != object.body) =>
                    {
                        return Ok(Some(Notice::new(
                            "streaming tables will take every file at the volume's new location as new",
                        )));
                    }
                    Volume::External(location) if folder.is_dir() || location.contains("://") => {}
                    Volume::External(_) => {
                        return Ok(Some(Notice::new(format!("there is no folder \"{}\" yet", folder.display()))));
                    }
                }
            }
        }
        _ => {}
    }
    Ok(None)
}
