//! Which pipelines are updating, and how far each dataset has come. None of it outlives the process.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lakewire_catalog::{Counts, Failure, Id, Kind, Right, Root, SourcesRead, Tally, Technique};
use lakewire_planner::system::Record;
use lakewire_values::{Interval, Value};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

#[derive(Default)]
pub(crate) struct Pipelines(Mutex<HashMap<Id, Arc<Activity>>>);

/// The datasets that are being refreshed, and since when, in microseconds.
#[derive(Default)]
pub(crate) struct Refreshing(Mutex<HashMap<Id, i64>>);

pub(crate) struct RefreshGuard<'a>(&'a Refreshing, Id);

impl Refreshing {
    pub fn begin(&self, dataset: Id, now: i64) -> RefreshGuard<'_> {
        self.0.lock().insert(dataset, now);
        RefreshGuard(self, dataset)
    }

    pub fn since(&self, dataset: Id) -> Option<i64> {
        self.0.lock().get(&dataset).copied()
    }
}

impl Drop for RefreshGuard<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

#[derive(Default)]
pub(crate) struct Activity {
    /// Held by the one update that runs.
    pub turn: tokio::sync::Mutex<()>,
    /// How many updates hold that or wait for it.
    pub claims: watch::Sender<usize>,
    /// What cancels all of those.
    cancel: Mutex<CancellationToken>,
    pub datasets: Mutex<(Uuid, Vec<Progress>)>,
}

/// An update's place in its pipeline's queue.
pub(crate) struct Claim {
    pub activity: Arc<Activity>,
    pub cancelled: CancellationToken,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.activity.claims.send_modify(|claims| *claims -= 1);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Queued,
    Running,
    Completed,
    Failed,
    Skipped,
    Stopped,
    Excluded,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "QUEUED",
            Self::Running => "RUNNING",
            Self::Completed => "COMPLETED",
            Self::Failed => "FAILED",
            Self::Skipped => "SKIPPED",
            Self::Stopped => "STOPPED",
            Self::Excluded => "EXCLUDED",
        }
    }
}

/// In a continuous update, the counts and the time add up.
pub(crate) struct Progress {
    pub name: String,
    /// The datasets of its pipeline that it reads, directly or through views.
    pub inputs: Vec<String>,
    pub kind: Kind,
    /// Its place in the order of dependency.
    pub position: usize,
    pub status: Status,
    pub technique: Option<Technique>,
    pub counts: Counts,
    pub spent: Duration,
    pub since: Option<Instant>,
    pub error: Option<Failure>,
    /// What that error may quote.
    pub sources: SourcesRead,
}

impl Pipelines {
    pub fn claim(&self, pipeline: Id) -> Claim {
        let activity = self.0.lock().entry(pipeline).or_default().clone();
        activity.claims.send_modify(|claims| *claims += 1);
        let cancelled = activity.cancel.lock().clone();
        Claim { activity, cancelled }
    }

    pub fn is_busy(&self, pipeline: Id) -> bool {
        self.0.lock().get(&pipeline).is_some_and(|activity| *activity.claims.borrow() > 0)
    }

    /// Stops the update that runs, and those that wait.
    pub fn cancel(&self, pipeline: Id) {
        self.0.lock().get(&pipeline).iter().for_each(|activity| std::mem::take(&mut *activity.cancel.lock()).cancel());
    }

    /// The rows of `system.pipelines.progress`. Counts are for those who manage the pipeline.
    pub fn records(&self, root: &Root, user: Id) -> Vec<Record> {
        let mut records = Vec::new();
        for (id, activity) in self.0.lock().iter() {
            let Some(pipeline) = root.get(*id).filter(|_| root.allows(user, Right::See(*id))) else { continue };
            let (update, datasets) = &*activity.datasets.lock();
            for dataset in datasets.iter().filter(|dataset| dataset.kind.is_dataset() || dataset.error.is_some()) {
                let micros =
                    (dataset.spent + dataset.since.map(|since| since.elapsed()).unwrap_or_default()).as_micros() as i64;
                let record = records.push_mut(vec![
                    ("pipeline", pipeline.name.clone().into()),
                    ("update_id", update.to_string().into()),
                    ("position", (dataset.position as i64 + 1).into()),
                    ("dataset", dataset.name.clone().into()),
                    ("type", dataset.kind.keyword().into()),
                    ("inputs", Value::Array(dataset.inputs.iter().map(|name| name.clone().into()).collect())),
                    ("status", dataset.status.name().into()),
                    ("technique", dataset.technique.map(Technique::name).into()),
                    ("duration", Interval { micros, ..Interval::default() }.into()),
                ]);
                if let Some(failure) = &dataset.error {
                    let message = match root.withheld_about(*id, user, Some(&dataset.sources)) {
                        Some(withheld) => withheld.failure_message(failure),
                        None => failure.message.clone(),
                    };
                    record.push(("error", message.into()));
                }
                if root.allows(user, Right::Manage(*id)) {
                    let Counts { written, dropped, expectations, .. } = &dataset.counts;
                    record.extend(totals(expectations));
                    record.extend([
                        ("rows_written", (*written as i64).into()),
                        ("rows_dropped", (*dropped as i64).into()),
                    ]);
                }
            }
        }
        records
    }
}

pub(crate) fn totals(expectations: &[Tally]) -> Record {
    let total = |of: fn(&Tally) -> u64| expectations.iter().map(|tally| of(tally) as i64).reduce(|a, b| a + b);
    vec![
        ("expectations_passed", total(|tally| tally.passed).into()),
        ("expectations_failed", total(|tally| tally.failed).into()),
    ]
}
