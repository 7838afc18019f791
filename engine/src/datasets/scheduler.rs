//! Starting what runs by itself: schedules, triggers and continuous pipelines. Also the chores that fall due.
//!
//! The next run of a schedule is its first after the last one began. So however many runs were missed, by a stopped
//! server, a long refresh or a jump of the clock, one makes up for them, and a clock set back repeats none.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use lakewire_catalog::schedule::Schedule;
use lakewire_catalog::{Cause, Id, Kind, Mode, Object, Root, Scheduled, Selection, Trigger};
use lakewire_values::Result;
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;

use super::pipelines::{resume_interrupted, update_in_background};
use super::refresh::refresh_in_background;
use crate::datasets::Datasets;

/// The wall clock may jump, so it is looked at often and never slept on.
const TICK: Duration = Duration::from_millis(100);
const TICKS_BETWEEN_WARNINGS: u64 = 50;
const TICKS_BETWEEN_EXPIRY: u64 = 6000;

/// Of a dataset or of a pipeline.
struct Timer {
    mode: Mode,
    last: Option<DateTime<Utc>>,
    due: Option<DateTime<Utc>>,
    /// The datasets whose sources a trigger follows, and the changes that it last fired for. If that run failed, only a
    /// further change starts another.
    watched: Vec<Id>,
    fired_for: Vec<(Id, i64, u32)>,
}

impl Timer {
    fn fires(&mut self, root: &Root, now: DateTime<Utc>) -> Option<Trigger> {
        let Mode::Scheduled(scheduled) = &self.mode else { return Some(Trigger::Continuous) };
        let Schedule::OnUpdate { at_most_every } = scheduled.schedule else {
            self.due.filter(|due| *due <= now)?;
            self.due = scheduled.run_after(Some(now));
            return Some(Trigger::Schedule);
        };
        let rests =
            |last: DateTime<Utc>| last <= now && now - last < TimeDelta::seconds(at_most_every.unwrap_or(0).into());
        let unread: Vec<_> = self.watched.iter().flat_map(|dataset| root.unread_changes(*dataset)).collect();
        if unread.is_empty() || unread == self.fired_for || self.last.is_some_and(rests) {
            return None;
        }
        (self.last, self.fired_for) = (Some(now), unread);
        Some(Trigger::Update)
    }
}

fn mode_of(object: &Object) -> Option<Mode> {
    match object.pipeline() {
        Some(pipeline) => (!pipeline.paused && pipeline.mode != Mode::Triggered).then(|| pipeline.mode.clone()),
        None => object.relation()?.schedule.clone().map(Mode::Scheduled),
    }
}

#[derive(Default)]
struct Scheduler {
    definitions_seen: Option<u64>,
    timers: HashMap<Id, Timer>,
    running: HashMap<Id, JoinHandle<()>>,
}

pub(crate) fn start(datasets: Arc<Datasets>, runs_unasked: bool) {
    let shared = datasets.clone();
    let work = async move {
        let (mut scheduler, mut commits) = (Scheduler::default(), datasets.transactions.committer.subscribe());
        if runs_unasked {
            scheduler.running.extend(resume_interrupted(&datasets));
        }
        let (mut ticks, mut tick) = (tokio::time::interval(TICK), 0);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let has_triggers = scheduler.timers.values().any(|timer| !timer.watched.is_empty());
            tokio::select! {
                () = datasets.runtime.stopping.cancelled() => break,
                _ = commits.changed(), if has_triggers => {}
                _ = ticks.tick() => {
                    tick += 1;
                    do_chores(&datasets, tick).await;
                }
            }
            if runs_unasked && let Err(error) = scheduler.load(&datasets).map(|()| scheduler.start_due(&datasets)) {
                tracing::warn!("could not load the schedules: {error}");
            }
        }
    };
    shared.runtime.background.spawn_on(work, &shared.runtime.threads);
}

async fn do_chores(datasets: &Arc<Datasets>, tick: u64) {
    let (warns, expires) = (tick.is_multiple_of(TICKS_BETWEEN_WARNINGS), tick % TICKS_BETWEEN_EXPIRY == 1);
    if !expires && !datasets.transactions.audit.has_waiting() {
        return;
    }
    let datasets = datasets.clone();
    let chores = move || {
        if (datasets.transactions.audit.has_waiting() || expires && datasets.transactions.has_expired_audit())
            && let Err(error) = datasets.transactions.settle_audit()
            && warns
        {
            tracing::warn!("could not write the audit log: {error}");
        }
        if expires && let Err(error) = datasets.expire_events() {
            tracing::warn!("could not remove old events: {error}");
        }
    };
    _ = tokio::task::spawn_blocking(chores).await;
}

impl Scheduler {
    fn load(&mut self, datasets: &Datasets) -> Result<()> {
        let changes = Some(datasets.transactions.committer.definitions_changed());
        if self.definitions_seen == changes {
            return Ok(());
        }
        let (mut old, root) = (std::mem::take(&mut self.timers), datasets.transactions.root());
        for (object, mode) in root.objects().filter_map(|object| Some((object, mode_of(object)?))) {
            let mut timer = match old.remove(&object.id).filter(|timer| timer.mode == mode) {
                Some(timer) => timer,
                None => {
                    let last = datasets.storage.reader.last_scheduled_run(object.id)?;
                    let due = if let Mode::Scheduled(scheduled) = &mode { scheduled.run_after(last) } else { None };
                    Timer { mode, last, due, watched: Vec::new(), fired_for: Vec::new() }
                }
            };
            if let Mode::Scheduled(Scheduled { schedule: Schedule::OnUpdate { .. }, .. }) = timer.mode {
                let members = if object.kind() == Kind::Pipeline { root.members(object.id) } else { Vec::new() };
                let active = members.into_iter().map(|member| member.id).filter(|id| root.pipeline_of(*id).is_some());
                timer.watched = active.chain([object.id]).collect();
            }
            self.timers.insert(object.id, timer);
        }
        let sources =
            self.timers.values().flat_map(|timer| &timer.watched).flat_map(|dataset| root.sources_of(*dataset));
        datasets
            .transactions
            .followed
            .watch(sources.filter(|id| root.get(*id).is_some_and(|source| source.attachment().is_some())).collect());
        self.definitions_seen = changes;
        Ok(())
    }

    fn start_due(&mut self, datasets: &Arc<Datasets>) {
        self.running.retain(|_, work| !work.is_finished());
        let (now, root) = (datasets.runtime.clock.now(), datasets.transactions.root());
        for (id, timer) in &mut self.timers {
            if self.running.contains_key(id) || datasets.pipelines.is_busy(*id) {
                continue;
            }
            let work = match (timer.fires(&root, now), root.kind_of(*id)) {
                (None, _) => continue,
                (Some(Trigger::Continuous), _) => {
                    update_in_background(datasets, *id, Cause::Continuous, Selection::default())
                }
                (Some(_), Kind::Pipeline) => update_in_background(datasets, *id, Cause::Schedule, Selection::default()),
                (Some(trigger), _) => refresh_in_background(datasets, *id, false, trigger),
            };
            self.running.insert(*id, work);
        }
    }
}
