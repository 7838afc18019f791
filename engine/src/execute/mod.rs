//! Running a bound plan over a snapshot.

mod host;
mod operators;
mod planning;
pub(crate) mod plans;
mod run;
pub(crate) mod scan;
mod spool;
mod workers;
mod write;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt};
use lakewire_catalog::{ColumnId, DataFile, Id};
use lakewire_planner::incremental::Strategy;
use lakewire_planner::optimize::{self, Facts};
use lakewire_planner::{IntoSql, KafkaRead, Meters, Source, SourceKind};
use lakewire_values::{Env, Error, Result};
use parking_lot::Mutex;
use tokio::runtime::Handle;

pub(crate) use host::BindingHost;
pub(crate) use planning::fence::FenceExec;
pub(crate) use planning::planned::{Planned, extension};
pub(crate) use planning::states::SERIAL;
pub(crate) use scan::table::DataCache;
pub use workers::{Cluster, WorkerAddress, WorkerConfig, serve_worker};
pub(crate) use workers::{SpreadExec, Workers};
pub(crate) use write::{Target, apply_change, stored_rows, write, write_batches};

use self::planning::expected;
use self::planning::states::{PARALLEL, SPREAD};
use self::plans::Plans;
use self::run::Running;
use self::scan::sources::{Leaves, SystemRead};
use self::scan::{ScanPurpose, table};
use crate::connectors::files::{Growth, InputFile, MarkSurvey};
use crate::connectors::kafka::Span;
use crate::runtime::Runtime;
use crate::runtime::memory::{Batching, Scope, Spills};
use crate::runtime::{Batches, Cancel, Reading};
use crate::transaction::{Snapshot, TableFile, TransactionManager};

/// Below this, spreading a query over the cores costs more than it saves.
pub(crate) const PARALLEL_ROWS: u64 = 100_000;

/// What one batch of a refresh reads from its streams.
#[derive(Clone, Default)]
pub(crate) struct StreamInput {
    pub tables: HashMap<Id, Vec<TableFile>>,
    pub files: Vec<InputFile>,
    pub growth: Arc<Growth>,
    /// By the path that is read.
    pub marks: BTreeMap<String, Arc<MarkSurvey>>,
    /// By the read that takes them.
    pub spans: Vec<(Arc<KafkaRead>, Vec<Span>)>,
    /// Those of the plan that reads them.
    pub meters: Option<Arc<Meters>>,
}

/// This floor's handle.
pub(crate) struct Executor {
    pub runtime: Arc<Runtime>,
    pub transactions: Arc<TransactionManager>,
    pub data_cache: Arc<DataCache>,
    pub plans: Plans,
    /// A query over a table of more rows uses all cores.
    pub parallel_rows: u64,
    pub workers: Option<Workers>,
}

/// One statement's run.
pub(crate) struct Execution {
    pub executor: Arc<Executor>,
    pub snapshot: Snapshot,
    pub cancel: Cancel,
    pub env: Env,
    pub scope: Scope,
    pub stream_input: OnceLock<Arc<StreamInput>>,
    pub copy_input: Mutex<Option<Reading>>,
    /// Its scans of tables, which count their rows, and the rows of those that workers run.
    scans: Mutex<(Vec<Arc<dyn ExecutionPlan>>, usize)>,
    /// Each aggregate that is computed once for all its readers, with what stands for it.
    shared: Mutex<Vec<(LogicalPlan, LogicalPlan)>>,
    is_heavy: AtomicBool,
    ran_subquery: AtomicBool,
    is_copy: AtomicBool,
    /// Kept, since a subquery would compute one again for each outer row.
    system_tables: Mutex<HashMap<SystemRead, RecordBatch>>,
    this: Weak<Execution>,
}

impl Execution {
    pub fn new(executor: &Arc<Executor>, snapshot: Snapshot, cancel: Cancel, env: Env) -> Arc<Self> {
        let (stream_input, copy_input, scans, shared, is_heavy, ran_subquery, is_copy, system_tables) =
            Default::default();
        let scope = Scope::continued(&executor.runtime.memory, &cancel);
        Arc::new_cyclic(|this| Self {
            executor: executor.clone(),
            snapshot,
            cancel,
            env,
            stream_input,
            copy_input,
            scans,
            shared,
            is_heavy,
            ran_subquery,
            is_copy,
            system_tables,
            scope,
            this: this.clone(),
        })
    }

    pub fn plan(&self, plan: LogicalPlan) -> Result<(LogicalPlan, Arc<dyn ExecutionPlan>)> {
        let facts: Facts<'_> = &|source| Some(expected::table_facts(&self.files_of(source)?, &source.schema));
        let is_large = self.has_table_over(&plan, self.executor.parallel_rows);
        self.is_heavy.fetch_or(is_large, Ordering::Relaxed);
        let plan = if is_large { self.share_repeats(plan, facts)? } else { plan };
        let has_large_table = |part: &LogicalPlan| self.has_table_over(part, self.executor.parallel_rows);
        let mut plan = optimize::optimize(plan, &SERIAL, is_large.then_some(facts), &has_large_table)?;
        // A subquery's tables are in the plan only now.
        if is_large || self.has_table_over(&plan, self.executor.parallel_rows) {
            plan = optimize::with_expected_rows(plan, facts)?;
        }
        let plan = self.spread(plan)?;
        self.physical(&plan, ScanPurpose::Query).map(|physical| (plan, physical))
    }

    /// Whether what it has planned is small, and holds no value that was computed from rows.
    pub fn has_reusable_plans(&self) -> bool {
        !self.is_heavy.load(Ordering::Relaxed) && !self.ran_subquery.load(Ordering::Relaxed)
    }

    pub fn strategy(&self, plan: LogicalPlan, state_id: &mut dyn FnMut(usize) -> Result<Id>) -> Result<Strategy> {
        Strategy::new(plan, &SERIAL, state_id)
    }

    /// Runs a plan that the change rules put together, which needs no more optimizing.
    pub fn run_derived(&self, plan: LogicalPlan, seeks_few_keys: bool) -> Result<Batches> {
        let purpose = if seeks_few_keys { ScanPurpose::Lookup } else { ScanPurpose::Query };
        self.run(self.physical(&optimize::guard(plan)?, purpose)?)
    }

    /// Of tables other than states, so far.
    pub fn rows_read(&self) -> u64 {
        let (scans, elsewhere) = &*self.scans.lock();
        let read = |scan: &Arc<dyn ExecutionPlan>| {
            let metrics = scan.metrics()?;
            metrics.sum_by_name(table::ROWS_READ).map(|rows| rows.as_usize()).or(metrics.output_rows())
        };
        (scans.iter().filter_map(read).sum::<usize>() + elsewhere) as u64
    }

    fn physical(&self, plan: &LogicalPlan, purpose: ScanPurpose) -> Result<Arc<dyn ExecutionPlan>> {
        let is_large = purpose == ScanPurpose::Spread || self.has_table_over(plan, self.executor.parallel_rows);
        self.is_heavy.fetch_or(is_large, Ordering::Relaxed);
        let state = match purpose {
            ScanPurpose::Spread => &SPREAD,
            _ if is_large => &PARALLEL,
            _ => &SERIAL,
        };
        let execution = self.this.upgrade().ok_or_else(|| Error::internal("a plan outlived its statement"))?;
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Leaves { execution, purpose })]);
        self.cancel.wait(planner.create_physical_plan(plan, &**state))?.sql()
    }

    fn files_of(&self, source: &Source) -> Option<Arc<Vec<Arc<DataFile>>>> {
        match &source.kind {
            SourceKind::Table { table, .. } => self.snapshot.files(*table).ok(),
            SourceKind::TableFiles { files, .. } => Some(Arc::new(files.clone())),
            _ => None,
        }
    }

    fn has_table_over(&self, plan: &LogicalPlan, rows: u64) -> bool {
        let is_over = |node: &LogicalPlan| {
            let LogicalPlan::TableScan(scan) = node else { return false };
            let files = scan.source.downcast_ref().and_then(|source| self.files_of(source));
            files.is_some_and(|files| files.iter().map(|file| file.rows as u64).sum::<u64>() > rows)
        };
        plan.exists(|node| Ok(is_over(node))).unwrap_or(false)
    }

    pub fn start(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Running> {
        Running::start(self, plan, self.runtime().clone())
    }

    pub fn run(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Batches> {
        self.start(plan).map(StreamExt::boxed)
    }

    /// For rows that go to a client, which may stop reading them.
    pub fn run_for_client(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Batches> {
        Ok(spool::spooled(self.run(plan)?, self.scope.clone(), self.spills(), self.runtime().clone()))
    }

    /// The plan as it would run.
    pub fn prepared(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        operators::prepare(plan, Batching::new(self.executor.runtime.memory.limit).operator_rows).sql()
    }

    pub fn spills(&self) -> Spills {
        Spills::unreported(&self.executor.runtime.memory.runtime)
    }

    fn runtime(&self) -> &Handle {
        let runtime = &self.executor.runtime;
        if self.is_heavy.load(Ordering::Relaxed) { &runtime.heavy_threads } else { &runtime.threads }
    }

    /// What COPY sends can be read only once.
    fn reads_client(&self) -> bool {
        self.is_copy.load(Ordering::Relaxed)
    }

    pub fn stream(&self, plan: LogicalPlan) -> Result<Batches> {
        self.run(self.plan(plan)?.1)
    }
}

impl lakewire_planner::Runtime for Execution {
    fn run_subquery(&self, plan: LogicalPlan) -> Result<Vec<RecordBatch>> {
        self.ran_subquery.store(true, Ordering::Relaxed);
        self.cancel.wait(self.stream(plan)?.try_collect())?
    }

    fn take_identity_values(&self, table: Id, column: ColumnId, count: u64) -> u64 {
        let mut identities = self.executor.transactions.identities.lock();
        let used = identities.entry((table, column)).or_default();
        std::mem::replace(used, *used + count)
    }

    fn sleep(&self, duration: Duration) -> Result<()> {
        self.cancel.wait(tokio::time::sleep(duration))
    }
}
