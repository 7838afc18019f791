//! What every session and background task shares.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use chrono::{DateTime, Utc};
use lakewire_catalog::{ColumnId, Home, Id, Reader};
use lakewire_values::{Error, Result, error};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinError;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::activity::Sessions;
use crate::attached::Followed;
use crate::audit::Audit;
use crate::cloud::Cloud;
use crate::execute::{DataCache, Workers};
use crate::memory::Memory;
use crate::metrics::Metrics;
use crate::plans::Plans;
use crate::progress::{Pipelines, Refreshing};
use crate::storage::{FileLists, Folder, Layout, Outbox};
use crate::transaction::{Committer, Locks};

/// The wall clock, which tests replace.
pub trait Clock: Send + Sync {
    fn now(&self) -> DateTime<Utc>;
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> DateTime<Utc> {
        Utc::now()
    }
}

pub(crate) struct Core {
    pub layout: Layout,
    /// The same in a catalog and in its backups, and in no other.
    pub catalog_id: u64,
    pub reader: Reader,
    pub committer: Committer,
    pub outbox: Outbox,
    pub locks: Locks,
    pub sessions: Sessions,
    pub file_lists: FileLists,
    pub cloud: Arc<Cloud>,
    pub data_cache: Arc<DataCache>,
    pub plans: Plans,
    /// A query over a table of more rows uses all cores.
    pub parallel_rows: u64,
    pub workers: Option<Workers>,
    pub audit: Audit,
    pub pipelines: Pipelines,
    pub refreshing: Refreshing,
    /// How long the event logs and the record of refreshes reach back, in microseconds.
    pub event_retention: i64,
    /// How long files are kept after their table has let go of them, in microseconds.
    pub file_retention: i64,
    pub memory: Arc<Memory>,
    /// Where managed tables go that nothing else places, if not in the data directory.
    pub warehouse: Option<String>,
    pub followed: Followed,
    /// The tables whose compaction has fallen behind their writers.
    pub swamped: watch::Sender<BTreeSet<Id>>,
    pub metrics: Metrics,
    /// What `idle_in_transaction_session_timeout` is, unless a session sets it.
    pub idle_in_transaction_timeout: Duration,
    pub clock: Arc<dyn Clock>,
    pub runtime: Handle,
    /// Runs the tasks of large queries, so that timers and small queries never queue behind them.
    pub heavy_runtime: Handle,
    pub last_id: AtomicU32,
    /// How many values of each identity column are given out. As in PostgreSQL, a rollback returns none.
    pub identities: Mutex<HashMap<(Id, ColumnId), u64>>,
    /// Admits the refreshes that no client waits for.
    pub refresh_slots: Semaphore,
    pub background: TaskTracker,
    pub stopping: CancellationToken,
}

impl Core {
    pub fn folder(&self, home: &Home) -> Result<Folder> {
        self.layout.table(home, &self.cloud, &self.committer.root())
    }

    pub fn new_id(&self) -> Result<Id> {
        let next = self.last_id.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |last| last.checked_add(1));
        next.map(|last| Id(last + 1)).map_err(|_| error!(ProgramLimitExceeded, "the server has run out of object ids"))
    }

    /// Runs blocking work on the engine's threads. It goes on to its end even if the future is dropped.
    pub fn run<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        let task = self.runtime.spawn_blocking(work);
        async { task.await.map_err(task_failure)? }
    }
}

pub(crate) fn task_failure(failure: JoinError) -> Error {
    match failure.is_panic() {
        true => Error::internal(failure),
        false => error!(AdminShutdown, "the server is stopping"),
    }
}
