//! Refreshes that no client waits for.

use std::sync::Arc;

use lakewire_catalog::{AuditEvent, AuditKind, Id, SourcesRead, Trigger};
use lakewire_planner::LockMode;
use lakewire_values::{Result, SqlState};
use tokio::task::JoinHandle;

use super::{Request, refresh};
use crate::datasets::Datasets;
use crate::runtime::Cancel;

pub(crate) fn refresh_in_background(
    datasets: &Arc<Datasets>,
    dataset: Id,
    full: bool,
    trigger: Trigger,
) -> JoinHandle<()> {
    let shared = datasets.clone();
    let work = move || {
        if let Err(error) = run(&shared, Request { alone: true, ..Request::new(dataset, full, trigger) }) {
            let root = shared.transactions.root();
            tracing::warn!(dataset = root.full_name(dataset), "a refresh failed: {error}");
            if error.state() == SqlState::InsufficientPrivilege {
                let event = shared.transactions.audit_event(
                    AuditKind::Denial,
                    "REFRESH",
                    root.get(dataset).map(|dataset| dataset.owner),
                );
                let objects = error.object().into_iter().map(String::from).chain([root.full_name(dataset)]).collect();
                shared.transactions.audit.record([AuditEvent { objects, failure: Some((&error).into()), ..event }]);
            }
        }
    };
    datasets.runtime.spawn_background(work)
}

fn run(datasets: &Arc<Datasets>, request: Request) -> Result<()> {
    let (mut transaction, cancel) = (datasets.transactions.begin(), Cancel::new(&datasets.runtime.stopping, None));
    let resets = request.full && datasets.transactions.root().object(request.dataset)?.kind().takes_flows();
    // The lock comes first, so that one dataset's wait takes no slot from the others.
    transaction.lock_object(request.dataset, if resets { LockMode::Exclusive } else { LockMode::Write }, &cancel)?;
    let _slot = cancel.wait(datasets.refresh_slots.acquire())?;
    let root = datasets.transactions.root();
    let is_wanted = root
        .relation(request.dataset)
        .is_ok_and(|dataset| request.trigger == Trigger::Manual || dataset.schedule.is_some());
    if !is_wanted {
        return Ok(());
    }
    transaction.started = datasets.runtime.now_micros();
    let outcome = refresh(datasets, &mut transaction, &cancel, request, &mut SourcesRead::default());
    for warning in transaction.notices.warnings() {
        tracing::warn!(dataset = root.full_name(request.dataset), "{warning}");
    }
    outcome?;
    transaction.commit()
}
