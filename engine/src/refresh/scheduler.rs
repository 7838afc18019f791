//! Starting each scheduled refresh when it is due.
//!
//! The next run is the schedule's first after the last one began. So however many runs were missed, by a stopped
//! server, a long refresh or a jump of the clock, one makes up for them, and a clock set back repeats none.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use lakewire_catalog::{Id, Scheduled, Trigger};
use lakewire_values::Result;
use tokio::task::JoinHandle;

use super::refresh_in_background;
use crate::core::Core;

/// The wall clock may jump, so it is looked at often and never slept on.
const TICK: Duration = Duration::from_millis(100);
const TICKS_BETWEEN_PUBLISHING: u64 = 50;
const TICKS_BETWEEN_EXPIRY: u64 = 6000;

pub(crate) fn next_run(core: &Core, dataset: Id, scheduled: &Scheduled) -> Result<Option<DateTime<Utc>>> {
    Ok(run_after(scheduled, core.reader.last_scheduled_run(dataset)?))
}

fn run_after(Scheduled { schedule, since }: &Scheduled, last: Option<DateTime<Utc>>) -> Option<DateTime<Utc>> {
    schedule.next_run(*since, last.map_or(*since, |last| last.max(*since)))
}

struct Timer {
    scheduled: Scheduled,
    due: Option<DateTime<Utc>>,
}

#[derive(Default)]
struct Scheduler {
    definitions_seen: Option<u64>,
    timers: HashMap<Id, Timer>,
    running: HashMap<Id, JoinHandle<()>>,
}

pub(crate) fn start_scheduler(core: Arc<Core>) {
    let shared = core.clone();
    let work = async move {
        let mut scheduler = Scheduler::default();
        for tick in 1u64.. {
            if let Err(error) = scheduler.load(&core) {
                tracing::warn!("could not load the schedules: {error}");
            }
            scheduler.start_due(&core);
            if tick.is_multiple_of(TICKS_BETWEEN_PUBLISHING) {
                let core = core.clone();
                _ = tokio::task::spawn_blocking(move || core.outbox.publish_all(&core)).await;
            }
            if core.audit.has_waiting() || tick % TICKS_BETWEEN_EXPIRY == 1 && core.has_expired_audit() {
                let core = core.clone();
                if let Ok(Err(error)) = tokio::task::spawn_blocking(move || core.settle_audit()).await
                    && tick.is_multiple_of(TICKS_BETWEEN_PUBLISHING)
                {
                    tracing::warn!("could not write the audit log: {error}");
                }
            }
            if core.stopping.run_until_cancelled(tokio::time::sleep(TICK)).await.is_none() {
                break;
            }
        }
    };
    shared.background.spawn_on(work, &shared.runtime);
}

impl Scheduler {
    fn load(&mut self, core: &Core) -> Result<()> {
        let changes = Some(core.committer.definitions_changed());
        if self.definitions_seen == changes {
            return Ok(());
        }
        let mut old = std::mem::take(&mut self.timers);
        for object in core.committer.root().objects() {
            let Some(scheduled) = object.relation().and_then(|relation| relation.schedule.as_ref()) else { continue };
            let timer = match old.remove(&object.id).filter(|timer| timer.scheduled == *scheduled) {
                Some(timer) => timer,
                None => Timer { due: next_run(core, object.id, scheduled)?, scheduled: scheduled.clone() },
            };
            self.timers.insert(object.id, timer);
        }
        self.definitions_seen = changes;
        Ok(())
    }

    fn start_due(&mut self, core: &Arc<Core>) {
        self.running.retain(|_, refresh| !refresh.is_finished());
        let now = core.clock.now();
        for (dataset, timer) in &mut self.timers {
            if timer.due.is_some_and(|due| due <= now) && !self.running.contains_key(dataset) {
                timer.due = run_after(&timer.scheduled, Some(now));
                self.running.insert(*dataset, refresh_in_background(core, *dataset, false, Trigger::Schedule));
            }
        }
    }
}
