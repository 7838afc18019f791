//! The one refresh function, which a statement, a schedule and ASYNC all run.
//!
//! A refresh stages its rows together with its progress, and its caller commits them. A materialized `view` is one step.
//! A streaming table or a sink runs its `flows`: each finds its `backlog` once, and then takes it a `batch` at a time.

mod background;
mod backlog;
mod batch;
mod binding;
mod flows;
mod reset;
mod retracing;
mod view;

use std::sync::Arc;
use std::time::Instant;

use lakewire_catalog::{
    Change, Counts, Cursor, Failure, Id, RefreshRecord, SourcesRead, Technique, Trigger, UpdateTag, may_quote_rows,
};
use lakewire_values::{Notice, Result, Severity, error};
use uuid::Uuid;

pub(crate) use background::refresh_in_background;
pub(crate) use binding::acting_as;
pub(crate) use view::{explain_refresh, fingerprint};

use crate::datasets::Datasets;
use crate::runtime::memory::Scope;
use crate::runtime::{Cancel, fault_point};
use crate::transaction::{Snapshot, Transaction};

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub dataset: Id,
    pub full: bool,
    pub trigger: Trigger,
    /// Whether the dataset was defined in the same transaction.
    pub creating: bool,
    /// The pipeline and the update that it is part of.
    pub update: Option<(Id, Uuid)>,
    /// Whether the refresh is all that its transaction does, so that a stream may commit batch by batch.
    pub alone: bool,
}

impl Request {
    /// For a standalone dataset, beside other work in its transaction.
    pub fn new(dataset: Id, full: bool, trigger: Trigger) -> Self {
        Self { dataset, full, trigger, creating: trigger == Trigger::Create, update: None, alone: false }
    }
}

struct Run<'a> {
    datasets: &'a Arc<Datasets>,
    transaction: &'a mut Transaction,
    cancel: &'a Cancel,
    request: Request,
    technique: Technique,
    /// Why a view was refreshed in full.
    reason: Option<String>,
    /// What the open transaction holds, and what earlier ones of this refresh have committed.
    staged: Counts,
    committed: Counts,
    /// Whether the columns of its files were inferred from a sample, and whether a file has proved that wrong.
    is_provisional: bool,
    is_outgrown: bool,
    /// Whether it has read rows that its owner may not see.
    conceals: bool,
    /// What its error and its warnings may quote.
    sources: SourcesRead,
}

/// The transaction holds the dataset's lock. Returns the count of rows written. What it read is added to `sources`,
/// whether or not it fails.
pub(crate) fn refresh(
    datasets: &Arc<Datasets>,
    transaction: &mut Transaction,
    cancel: &Cancel,
    request: Request,
    sources: &mut SourcesRead,
) -> Result<u64> {
    let Snapshot { root, notices, .. } = transaction.snapshot()?;
    let (started, timer) = (datasets.runtime.clock.now(), Instant::now());
    let mut run = Run::new(datasets, transaction, cancel, request);
    let takes_flows = root.object(request.dataset)?.kind().takes_flows();
    let underway = datasets.refreshing.begin(request.dataset, started.timestamp_micros());
    let outcome = run.supervised(if takes_flows { Run::run_flows } else { Run::refresh_view });
    drop(underway);
    sources.add(&run.sources);
    let stands = request.creating
        && datasets.transactions.root().relation(request.dataset).is_ok_and(|dataset| dataset.sink.is_some());
    let outcome = outcome.map_err(|error| {
        if stands && error.detail().is_none() {
            error.with_detail("The sink exists, and its next refresh tries again.")
        } else {
            error
        }
    });
    let mut counts = run.committed;
    if outcome.is_ok() {
        counts.add(run.staged);
    }

    let rows = counts.written;
    let record = RefreshRecord {
        dataset: request.dataset,
        name: root.name_parts(request.dataset),
        update: request.update.map(|(pipeline, id)| UpdateTag {
            pipeline,
            name: root.name_parts(pipeline).concat(),
            id,
        }),
        trigger: request.trigger,
        technique: run.technique,
        reason: run.reason,
        started,
        duration_micros: timer.elapsed().as_micros() as i64,
        counts,
        conceals: run.conceals,
        warnings: notices.warnings(),
        failure: outcome.as_ref().err().map(Failure::from),
        sources: Some(sources.clone()),
    };
    if outcome.is_ok() && !takes_flows && request.trigger == Trigger::Manual {
        notices.push(summary(&record));
    }
    // Looking and finding nothing is no event.
    if outcome.is_ok() && request.trigger == Trigger::Continuous && record.technique == Technique::NoOp {
        return Ok(0);
    }
    report(datasets, &record);
    fault_point("refresh.staged");
    // A run that the server's stop cut short is still due.
    let scheduled_run = (matches!(request.trigger, Trigger::Schedule | Trigger::Update)
        && !datasets.runtime.stopping.is_cancelled())
    .then_some((request.dataset, started));
    let mut outside = datasets.transactions.begin();
    let recording = if outcome.is_ok() { transaction } else { &mut outside };
    recording.staged.refreshes.push_back(record);
    recording.staged.scheduled_run = scheduled_run;
    if let Err(error) = outside.commit() {
        tracing::warn!("could not record a failed refresh: {error}");
    }
    outcome
        .map(|()| rows)
        .map_err(|error| error.with_context(format!("refresh of {}", root.full_name(request.dataset))))
}

/// A refresh that a user waits for. They get as much of its error and its notices as is theirs to see.
pub(crate) fn refresh_for(
    datasets: &Arc<Datasets>,
    user: Id,
    transaction: &mut Transaction,
    cancel: &Cancel,
    request: Request,
) -> Result<u64> {
    let grants = transaction.grants()?;
    let mut sources = SourcesRead::default();
    let to_client = std::mem::take(&mut transaction.notices);
    let outcome = refresh(datasets, transaction, cancel, request, &mut sources);
    let raised = std::mem::replace(&mut transaction.notices, to_client);
    let withheld = grants.withheld_about(request.dataset, user, Some(&sources));
    transaction.notices.pass_on(raised.take(), withheld);
    match (outcome, withheld) {
        (Err(error), Some(withheld)) if may_quote_rows(error.state().code()) => {
            Err(withheld.error(error).with_context(format!("refresh of {}", grants.full_name(request.dataset))))
        }
        (outcome, _) => outcome,
    }
}

fn report(datasets: &Datasets, record: &RefreshRecord) {
    let (technique, rows, seconds) =
        (record.technique.name(), record.counts.written, record.duration_micros as f64 / 1e6);
    datasets.runtime.metrics.refreshes.get_or_create(&[("technique", technique), ("status", record.status())]).inc();
    datasets.runtime.metrics.refreshed_rows.inc_by(rows);
    datasets.runtime.metrics.refresh_seconds.observe(seconds);
    tracing::info!(dataset = record.name.join("."), technique, status = record.status(), rows, seconds, "refreshed");
}

fn summary(RefreshRecord { technique, reason, counts, duration_micros, .. }: &RefreshRecord) -> Notice {
    let (technique, millis) = (technique.name(), *duration_micros as f64 / 1000.0);
    let report = error!(
        SuccessfulCompletion,
        "{technique} refresh in {millis:.1} ms: rows added {}, removed {}", counts.written, counts.removed
    );
    let report =
        reason.iter().fold(report, |report, reason| report.with_detail(format!("It was full since {reason}.")));
    Notice { severity: Severity::Notice, report }
}

impl<'a> Run<'a> {
    fn new(
        datasets: &'a Arc<Datasets>,
        transaction: &'a mut Transaction,
        cancel: &'a Cancel,
        request: Request,
    ) -> Self {
        let (reason, staged, committed) = Default::default();
        let (technique, is_provisional, is_outgrown, conceals) = (Technique::Full, false, false, false);
        Self {
            datasets,
            transaction,
            cancel,
            request,
            technique,
            reason,
            staged,
            committed,
            is_provisional,
            is_outgrown,
            conceals,
            sources: SourcesRead::default(),
        }
    }

    /// Work with an account of its own, so that running out of memory fails it and nothing that follows.
    fn supervised<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        Scope::new(&self.datasets.runtime.memory, self.cancel).run(|| work(self))
    }

    fn cursor(&mut self, progress: Id) -> Result<Cursor> {
        Ok(Cursor::clone(&self.transaction.snapshot()?.root.cursor(progress)))
    }

    fn advance(&mut self, progress: Id, cursor: Cursor) -> Result<()> {
        let batch = self.cursor(progress)?.batch + 1;
        self.transaction.change([Change::Advance(progress, Arc::new(Cursor { batch, ..cursor }))]);
        Ok(())
    }

    /// Commits what is staged, and goes on.
    fn commit(&mut self) -> Result<()> {
        self.transaction.commit_and_continue()?;
        fault_point("refresh.batch_committed");
        self.committed.add(std::mem::take(&mut self.staged));
        Ok(())
    }
}
