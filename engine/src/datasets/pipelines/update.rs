//! One update, from its place in the queue to the record of how it ended.

use std::sync::Arc;
use std::time::Duration;

use lakewire_catalog::{
    Cause, Change, Cursor, Event, Failure, Id, Mode, Object, Selection, SourcesRead, Technique, Update, UpdateState,
    UpdateTag,
};
use lakewire_planner::{Bound, Context, Graph, Outline, bind_foreign_keys, bind_setup, validate};
use lakewire_values::{Error, Result, SqlState, error};
use serde_json::json;
use tokio::task::JoinHandle;
use uuid::Uuid;

use super::UpdateReport;
use crate::datasets::Datasets;
use crate::datasets::events::EventMaker;
use crate::datasets::progress::{Activity, Claim, Progress, Status};
use crate::datasets::refresh::acting_as;
use crate::execute::{BindingHost, Execution};
use crate::runtime::Cancel;
use crate::transaction::Transaction;

/// Before a continuous pipeline that cannot start tries again, unless a definition changes sooner.
const RESTART_DELAY: Duration = Duration::from_secs(60);

/// An update that has passed its checks.
pub(super) struct Run {
    pub datasets: Arc<Datasets>,
    pub tag: UpdateTag,
    pub selection: Selection,
    pub outline: Outline,
    /// For each node, those that it reads.
    pub inputs: Vec<Vec<usize>>,
    pub order: Vec<usize>,
    pub activity: Arc<Activity>,
    pub cancel: Cancel,
    pub report: Arc<UpdateReport>,
    pub is_continuous: bool,
}

/// Waits for any update before it.
pub(crate) fn update(
    datasets: &Arc<Datasets>,
    pipeline: Id,
    cause: Cause,
    selection: Selection,
    cancel: &Cancel,
    report: &Arc<UpdateReport>,
) -> Result<()> {
    claimed(datasets, datasets.pipelines.claim(pipeline), pipeline, cause, selection, cancel, report)
}

pub(crate) fn update_in_background(
    datasets: &Arc<Datasets>,
    pipeline: Id,
    cause: Cause,
    selection: Selection,
) -> JoinHandle<()> {
    let (shared, claim) = (datasets.clone(), datasets.pipelines.claim(pipeline));
    let work = move || {
        let (cancel, definitions) =
            (Cancel::new(&shared.runtime.stopping, None), shared.transactions.committer.definitions_changed());
        let outcome = claimed(&shared, claim, pipeline, cause, selection, &cancel, &Arc::default());
        let Some(error) = outcome.err().filter(|error| error.state() != SqlState::QueryCanceled) else { return };
        tracing::warn!(pipeline = shared.transactions.root().full_name(pipeline), "an update failed: {error}");
        let (mut commits, delay) =
            (shared.transactions.committer.subscribe(), Cancel::new(&shared.runtime.stopping, Some(RESTART_DELAY)));
        while cause == Cause::Continuous
            && definitions == shared.transactions.committer.definitions_changed()
            && delay.wait(commits.changed()).is_ok()
        {}
    };
    datasets.runtime.spawn_background(work)
}

/// Starts again the updates that the last stop of the server cut short. What one had already started over is not emptied twice.
pub(crate) fn resume_interrupted(datasets: &Arc<Datasets>) -> Vec<(Id, JoinHandle<()>)> {
    let root = datasets.transactions.root();
    let resume = |pipeline: &Object| {
        let update = root.cursor(pipeline.id).update.clone();
        let Update { id, mut selection, started, .. } =
            update.filter(|update| update.state == UpdateState::Running && update.cause != Cause::Continuous)?;
        for (_, record) in datasets.storage.reader.refreshes_of(pipeline.id, started).unwrap_or_default() {
            let is_done = record.update.is_some_and(|tag| tag.id == id)
                && record.failure.is_none()
                && record.technique == Technique::Full;
            let membership = root.get(record.dataset).and_then(Object::membership).filter(|_| is_done);
            selection.full.retain(|key| membership.is_none_or(|done| done.key != *key));
        }
        Some((pipeline.id, update_in_background(datasets, pipeline.id, Cause::Recovery, selection)))
    };
    root.children(Id::SERVER).filter(|object| object.pipeline().is_some()).filter_map(resume).collect()
}

fn claimed(
    datasets: &Arc<Datasets>,
    claim: Claim,
    pipeline: Id,
    cause: Cause,
    selection: Selection,
    outer: &Cancel,
    report: &Arc<UpdateReport>,
) -> Result<()> {
    let cancel = Cancel::new(&claim.cancelled, None);
    let stopping = Cancel::new(&datasets.runtime.stopping, None);
    let work = || {
        let _turn = cancel.wait(claim.activity.turn.lock())?;
        let object = datasets.transactions.root().object(pipeline)?.clone();
        let still_runs = object.pipeline().is_some_and(|pipeline| match cause {
            Cause::Continuous => !pipeline.paused && pipeline.mode == Mode::Continuous,
            Cause::Schedule => !pipeline.paused,
            Cause::User | Cause::Recovery => true,
        });
        if !still_runs {
            return Ok(());
        }
        let started = datasets.runtime.now_micros();
        let mut update = Update { id: Uuid::new_v4(), cause, selection, state: UpdateState::Running, started };
        let tag = UpdateTag { pipeline, name: object.name.clone(), id: update.id };
        *claim.activity.datasets.lock() = (update.id, Vec::new());
        begin(datasets, &tag, &update)?;
        let outcome = prepare(datasets, &object, &update, tag.clone(), &claim, &cancel, report).and_then(|run| {
            let run = Arc::new(run);
            if run.is_continuous { run.keep_going() } else { run.once() }
        });
        // It stays on record as running, so that the next start takes it up.
        if outcome.is_err() && datasets.runtime.stopping.is_cancelled() {
            return outcome;
        }
        let failure = outcome.as_ref().err().filter(|_| !cancel.token.is_cancelled()).map(Failure::from);
        update.state = match (&outcome, &failure) {
            (Ok(()), _) => UpdateState::Completed,
            (_, Some(_)) => UpdateState::Failed,
            (_, None) => UpdateState::Canceled,
        };
        let ending =
            EventMaker { update: &tag, time: datasets.runtime.now_micros() }.update_is(update.state.name(), failure);
        let ending = Event { sources: Some(report.error_sources.lock().clone()), ..ending };
        outcome.and(record(datasets.transactions.begin(), pipeline, &update, vec![ending]))
    };
    outer.forwarded_to(&cancel.token, || stopping.forwarded_to(&cancel.token, work))
}

fn record(mut transaction: Transaction, pipeline: Id, update: &Update, events: Vec<Event>) -> Result<()> {
    let batch = transaction.base().cursor(pipeline).batch + 1;
    transaction.change([Change::Advance(
        pipeline,
        Arc::new(Cursor { batch, update: Some(update.clone()), ..Cursor::default() }),
    )]);
    transaction.staged.events.extend(events);
    transaction.commit()
}

fn begin(datasets: &Arc<Datasets>, tag: &UpdateTag, update: &Update) -> Result<()> {
    let (mut transaction, mut events) = (datasets.transactions.begin(), Vec::new());
    if let Some(last) =
        transaction.base().cursor(tag.pipeline).update.as_ref().filter(|last| last.state == UpdateState::Running)
    {
        let failure = Failure::from(&error!(AdminShutdown, "the update was cut short when the server stopped"));
        let event_maker = EventMaker { update: &UpdateTag { id: last.id, ..tag.clone() }, time: update.started };
        events.push(event_maker.update_is(UpdateState::Failed.name(), Some(failure)));
    }
    let cause = match update.cause {
        Cause::User => "USER_ACTION",
        Cause::Schedule => "JOB_TASK",
        Cause::Continuous => "API_CALL",
        Cause::Recovery => "RETRY_ON_FAILURE",
    };
    let (event_maker, Selection { only, full }) = (EventMaker { update: tag, time: update.started }, &update.selection);
    let details =
        json!({ "full_refresh": only.is_none() && !full.is_empty(), "continuous": update.cause == Cause::Continuous });
    events.extend([event_maker.created(cause, details), event_maker.update_is("INITIALIZING", None)]);
    transaction.staged.scheduled_run =
        (update.cause == Cause::Schedule).then(|| (tag.pipeline, datasets.runtime.clock.now()));
    record(transaction, tag.pipeline, update, events)
}

/// Binds as the pipeline's owner, until no lock that the binding needs has had to be waited for. The files that
/// an error of the binding may quote are added to `sources`.
pub(super) fn bind_locked<T>(
    datasets: &Arc<Datasets>,
    transaction: &mut Transaction,
    pipeline: &Object,
    cancel: &Cancel,
    sources: &mut SourcesRead,
    bind: impl Fn(Context<'_>) -> Result<Bound<T>>,
) -> Result<(T, Arc<Execution>)> {
    loop {
        let base = transaction.base();
        let (bound, execution) = as_owner(datasets, transaction, pipeline, cancel, sources, &bind)?;
        if !transaction.lock(&bound.locks, cancel)? || Arc::ptr_eq(&base, &transaction.base()) {
            return Ok((bound.authorize(&*transaction.grants()?, execution.clone())?, execution));
        }
    }
}

fn as_owner<T>(
    datasets: &Arc<Datasets>,
    transaction: &mut Transaction,
    pipeline: &Object,
    cancel: &Cancel,
    sources: &mut SourcesRead,
    bind: impl Fn(Context<'_>) -> Result<T>,
) -> Result<(T, Arc<Execution>)> {
    let mut followed = Vec::new();
    loop {
        let snapshot = transaction.snapshot()?;
        let root = snapshot.root.clone();
        let (caller, settings) =
            acting_as(datasets, &snapshot, &root, pipeline.owner, pipeline, "UTC", transaction.started)?;
        let host = BindingHost::new(&datasets.transactions, &snapshot, &settings, cancel);
        let bound = bind(Context { root: &root, grants: &root, caller: &caller, host: &host });
        sources.add_paths(&root, &host.inferred.take());
        if !transaction.follow(host.attached.into_inner(), &mut followed, cancel)? {
            return Ok((bound?, Execution::new(&datasets.executor, snapshot, cancel.clone(), caller.env)));
        }
    }
}

/// Checks everything, and only then makes the schemas.
fn prepare(
    datasets: &Arc<Datasets>,
    pipeline: &Object,
    update: &Update,
    tag: UpdateTag,
    claim: &Claim,
    cancel: &Cancel,
    report: &Arc<UpdateReport>,
) -> Result<Run> {
    let (outline, selection, mut transaction) =
        (Outline::read(pipeline)?, update.selection.clone(), datasets.transactions.begin());
    let starts_over = |node: usize| selection.full.contains(&outline.nodes[node].key);
    let mut sources = SourcesRead::default();
    let checked = as_owner(datasets, &mut transaction, pipeline, cancel, &mut sources, |context| {
        validate(context, &outline, Some(&starts_over))
    });
    let (Graph { order, inputs, root, relations }, _) =
        checked.inspect_err(|_| report.error_sources.lock().add(&sources))?;
    let (setup, _) = bind_locked(datasets, &mut transaction, pipeline, cancel, &mut sources, |context| {
        bind_setup(context, &outline)
    })?;
    transaction.change(setup);

    let is_chosen = |node: &usize| selection.only.as_ref().is_none_or(|only| only.contains(&outline.nodes[*node].key));
    let chosen: Vec<usize> = order.iter().copied().filter(is_chosen).collect();
    let event_maker = EventMaker { update: &tag, time: datasets.runtime.now_micros() };
    let mut events =
        vec![event_maker.update_is(if selection.full.is_empty() { "SETTING_UP_TABLES" } else { "RESETTING" }, None)];
    let mut nodes = Vec::new();
    for (node, relation) in relations.iter().enumerate() {
        let object = relation.and_then(|id| root.get(id)).ok_or_else(|| Error::internal("a node has no relation"))?;
        // A view is made for whatever reads it.
        let runs = chosen.contains(&node)
            || !object.kind().is_dataset() && chosen.iter().any(|reader| inputs[*reader].contains(&node));
        let (name, status) = (root.full_name(object.id), if runs { Status::Queued } else { Status::Excluded });
        events.extend(event_maker.definitions(&root, object));
        events.extend(object.kind().is_dataset().then(|| event_maker.flow_is(&name, status.name(), None)));
        let (position, (technique, counts, spent, since, error)) =
            (order.iter().position(|each| *each == node).unwrap_or(0), Default::default());
        let read = root.sources_of(object.id).into_iter();
        let read = read.filter(|id| relations.contains(&Some(*id)) && root.kind_of(*id).is_dataset());
        let inputs = read.map(|id| root.full_name(id)).collect();
        nodes.push(Progress {
            name,
            inputs,
            kind: object.kind(),
            position,
            status,
            technique,
            counts,
            spent,
            since,
            error,
            sources: SourcesRead::default(),
        });
    }
    transaction.staged.events.extend(events.into_iter().chain([event_maker.update_is("RUNNING", None)]));
    transaction.commit()?;
    claim.activity.datasets.lock().1 = nodes;
    Ok(Run {
        datasets: datasets.clone(),
        tag,
        selection,
        outline,
        inputs,
        order,
        activity: claim.activity.clone(),
        cancel: cancel.clone(),
        report: report.clone(),
        is_continuous: update.cause == Cause::Continuous,
    })
}

impl Run {
    pub fn progress<T>(&self, node: usize, with: impl FnOnce(&mut Progress) -> T) -> T {
        with(&mut self.activity.datasets.lock().1[node])
    }

    /// Tells the log of a status that no refresh has recorded. A failure comes with the sources that it may quote.
    pub fn tell(&self, node: usize, status: Status, failure: Option<(Failure, SourcesRead)>) {
        let event_maker = EventMaker { update: &self.tag, time: self.datasets.runtime.now_micros() };
        let mut transaction = self.datasets.transactions.begin();
        let (failure, sources) = failure.unzip();
        let event = self.progress(node, |progress| event_maker.flow_is(&progress.name, status.name(), failure));
        transaction.staged.events.push_back(Event { sources, ..event });
        if let Err(error) = transaction.commit() {
            tracing::warn!("could not record an event: {error}");
        }
    }

    /// Adds the foreign keys between the datasets that have been made.
    pub fn link_foreign_keys(&self) -> Result<()> {
        let mut transaction = self.datasets.transactions.begin();
        let (changes, _) = bind_locked(
            &self.datasets,
            &mut transaction,
            &self.outline.object,
            &self.cancel,
            &mut SourcesRead::default(),
            |context| bind_foreign_keys(context, &self.outline),
        )?;
        transaction.change(changes);
        transaction.commit()
    }

    fn once(self: &Arc<Self>) -> Result<()> {
        let mut failures = self.pass(|node| self.progress(node, |progress| progress.status == Status::Queued));
        self.cancel.check()?;
        let linked = self.link_foreign_keys();
        failures.sort_by_key(|(node, _)| self.progress(*node, |progress| progress.position));
        let named = |status| -> Vec<String> {
            let datasets = &self.activity.datasets.lock().1;
            datasets.iter().filter(|each| each.status == status).map(|each| each.name.clone()).collect()
        };
        let Some((node, first)) = failures.into_iter().next() else { return linked };
        let sources = self.progress(node, |progress| progress.sources.clone());
        self.report.error_sources.lock().add(&sources);
        let skipped = Some(named(Status::Skipped))
            .filter(|names| !names.is_empty())
            .map(|names| format!(" Skipped: {}.", names.join(", ")));
        let summary = format!("Failed: {}.{}", named(Status::Failed).join(", "), skipped.unwrap_or_default());
        let detail = first.detail().map_or(summary.clone(), |detail| format!("{detail}\n{summary}"));
        Err(first.with_detail(detail))
    }
}
