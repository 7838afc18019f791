//! The one refresh function, which a statement, a schedule and ASYNC all run.
//!
//! A refresh stages its rows together with its progress, and its caller commits them. A materialized view is one plan.
//! A streaming table or a sink runs its `flows`: each finds its `backlog` once, and then takes it a `batch` at a time.

mod background;
mod backlog;
mod batch;
mod binding;
mod flows;
mod reset;
mod scheduler;

use std::sync::Arc;
use std::time::Instant;

use lakewire_catalog::{Change, Counts, Cursor, Failure, Id, RefreshRecord, SourceVersion, Technique, Trigger};
use lakewire_planner::bind_recompute;
use lakewire_values::Result;

pub(crate) use background::refresh_in_background;
pub(crate) use scheduler::{next_run, start_scheduler};

use crate::cancel::Cancel;
use crate::transaction::{Snapshot, Transaction};

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub dataset: Id,
    pub full: bool,
    pub trigger: Trigger,
    /// Whether the refresh is all that its transaction does, so that a stream may commit batch by batch.
    pub alone: bool,
}

struct Run<'a> {
    transaction: &'a mut Transaction,
    cancel: &'a Cancel,
    request: Request,
    technique: Technique,
    /// What the open transaction holds, and what earlier ones of this refresh have committed.
    staged: Counts,
    committed: Counts,
    /// Whether the columns of its files were inferred from a sample, and whether a file has proved that wrong.
    is_provisional: bool,
    is_outgrown: bool,
}

/// The transaction holds the dataset's lock. Returns the count of rows written.
pub(crate) fn refresh(transaction: &mut Transaction, cancel: &Cancel, request: Request) -> Result<u64> {
    let Snapshot { core, root, notices, .. } = transaction.snapshot()?;
    let (started, timer) = (core.clock.now(), Instant::now());
    let (staged, committed) = Default::default();
    let mut run = Run {
        transaction,
        cancel,
        request,
        technique: Technique::Full,
        staged,
        committed,
        is_provisional: false,
        is_outgrown: false,
    };
    let outcome = if root.object(request.dataset)?.kind().takes_flows() { run.run_flows() } else { run.recompute() };
    let stands = request.trigger == Trigger::Create
        && core.committer.root().relation(request.dataset).is_ok_and(|dataset| dataset.sink.is_some());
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
        trigger: request.trigger,
        technique: run.technique,
        started,
        duration_micros: timer.elapsed().as_micros() as i64,
        counts,
        warnings: notices.warnings(),
        failure: outcome
            .as_ref()
            .err()
            .map(|error| Failure { sqlstate: error.state().code().into(), message: error.message().into() }),
    };
    // A run that the server's stop cut short is still due.
    let scheduled_run =
        (request.trigger == Trigger::Schedule && !core.stopping.is_cancelled()).then_some((request.dataset, started));
    let mut outside = Transaction::begin(core);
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

impl Run<'_> {
    fn recompute(&mut self) -> Result<()> {
        let view = self.request.dataset;
        let mut bound = self.bind(view, |context| bind_recompute(context, view))?;
        let mut cursor = Cursor::default();
        for &table in &bound.plan.tables {
            let (generation, version) =
                (bound.snapshot.root.relation(table)?.generation, bound.snapshot.version(table));
            cursor.set_source(SourceVersion { table, generation, version, first: version, part: None });
        }
        let counts = self.write(&mut bound, &Arc::default())?;
        self.staged.add(counts);
        self.advance(view, cursor)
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
        self.committed.add(std::mem::take(&mut self.staged));
        Ok(())
    }
}
