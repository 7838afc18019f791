//! Running a bound plan over a snapshot.

mod barrier;
mod change;
mod compact;
mod expectations;
mod fence;
mod host;
mod join;
mod live;
mod memory;
mod scan;
mod scan_attached;
mod sources;
mod streams;
mod write;
mod zorder;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, OnceLock, Weak};
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryStreamExt, stream};
use lakewire_catalog::{ColumnId, DataFile, Id};
use lakewire_planner::incremental::Strategy;
use lakewire_planner::{IntoSql, KafkaRead, Runtime, Source, SourceKind};
use lakewire_values::{Env, Error, Result};
use parking_lot::Mutex;

pub(crate) use change::{apply_change, stored_rows};
pub(crate) use compact::{compact, mergeable};
pub(crate) use fence::FenceExec;
pub(crate) use host::BindingHost;
pub(crate) use live::{LiveServer, SettingChanges};
pub(crate) use memory::memory;
pub(crate) use write::{Target, write, write_batches};
pub(crate) use zorder::order_by_z;

use crate::cancel::Cancel;
use crate::files::{Growth, InputFile, Reading};
use crate::history::TableFile;
use crate::kafka::Span;
use crate::rows::Batches;
use crate::transaction::Snapshot;

/// Below this, spreading a query over the cores costs more than it saves.
const PARALLEL_ROWS: i64 = 100_000;

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

static SERIAL: LazyLock<SessionState> = LazyLock::new(|| session_state(1));
static PARALLEL: LazyLock<SessionState> = LazyLock::new(|| session_state(cores()));

fn session_state(partitions: usize) -> SessionState {
    let mut config = SessionConfig::new().with_target_partitions(partitions);
    let options = config.options_mut();
    options.execution.skip_physical_aggregate_schema_check = true;
    // It would shuffle the rows of a sorted subquery, as on their way into an INSERT that numbers them.
    options.optimizer.enable_round_robin_repartition = false;
    // These have no settled place for NULL keys and NaN.
    options.optimizer.enable_dynamic_filter_pushdown = false;
    options.optimizer.enable_topk_aggregation = false;
    // The scan chooses which filters may skip files.
    let rules = PhysicalOptimizer::new().rules.into_iter().filter(|rule| !rule.name().starts_with("FilterPushdown"));
    let rules = std::iter::once(Arc::new(barrier::PlaceBarriers) as _).chain(rules);
    SessionStateBuilder::new().with_config(config).with_physical_optimizer_rules(rules.collect()).build()
}

/// What one batch of a refresh reads from its streams.
#[derive(Clone, Default)]
pub(crate) struct StreamInput {
    pub tables: HashMap<Id, Vec<TableFile>>,
    pub files: Vec<InputFile>,
    pub growth: Arc<Growth>,
    /// By the read that takes them.
    pub spans: Vec<(Arc<KafkaRead>, Vec<Span>)>,
}

/// One statement's run.
pub(crate) struct Execution {
    pub snapshot: Snapshot,
    pub cancel: Cancel,
    pub env: Env,
    pub stream_input: OnceLock<Arc<StreamInput>>,
    pub copy_input: Mutex<Option<Reading>>,
    /// Its scans of tables, which count their rows.
    scans: Mutex<Vec<Arc<dyn ExecutionPlan>>>,
    is_heavy: AtomicBool,
    this: Weak<Execution>,
}

impl Execution {
    pub fn new(snapshot: Snapshot, cancel: Cancel, env: Env) -> Arc<Self> {
        let (stream_input, copy_input, scans, is_heavy) = Default::default();
        Arc::new_cyclic(|this| Self {
            snapshot,
            cancel,
            env,
            stream_input,
            copy_input,
            scans,
            is_heavy,
            this: this.clone(),
        })
    }

    pub fn plan(&self, plan: LogicalPlan) -> Result<(LogicalPlan, Arc<dyn ExecutionPlan>)> {
        let plan = lakewire_planner::optimize::optimize(plan, &SERIAL)?;
        self.physical(&plan).map(|physical| (plan, physical))
    }

    pub fn strategy(&self, plan: LogicalPlan, state_id: &mut dyn FnMut(usize) -> Result<Id>) -> Result<Strategy> {
        Strategy::new(plan, &SERIAL, state_id)
    }

    /// Runs a plan that the change rules put together, which needs no more optimizing.
    pub fn run_derived(&self, plan: LogicalPlan) -> Result<Vec<RecordBatch>> {
        let physical = self.physical(&lakewire_planner::optimize::guard(plan)?)?;
        self.cancel.wait(self.run(physical)?.try_collect())?
    }

    /// Of tables other than states, so far.
    pub fn rows_read(&self) -> u64 {
        self.scans.lock().iter().filter_map(|scan| scan.metrics()?.output_rows()).sum::<usize>() as u64
    }

    fn physical(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let is_large = plan.exists(|node| Ok(self.is_large(node))).sql()?;
        self.is_heavy.fetch_or(is_large, Ordering::Relaxed);
        let state = if is_large { &PARALLEL } else { &SERIAL };
        let this = self.this.upgrade().ok_or_else(|| Error::internal("a plan outlived its statement"))?;
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![this]);
        join::let_joins_spill_and_yield(self.cancel.wait(planner.create_physical_plan(plan, &**state))?.sql()?)
    }

    fn is_large(&self, node: &LogicalPlan) -> bool {
        let LogicalPlan::TableScan(scan) = node else { return false };
        let are_large = |files: &[Arc<DataFile>]| files.iter().map(|file| file.rows).sum::<i64>() > PARALLEL_ROWS;
        match scan.source.downcast_ref::<Source>().map(|source| &source.kind) {
            Some(SourceKind::Table { table, .. }) => self.snapshot.files(*table).is_ok_and(|files| are_large(&files)),
            Some(SourceKind::TableFiles { files, .. }) => are_large(files),
            _ => false,
        }
    }

    pub fn run(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Batches> {
        let Snapshot { core, root, .. } = self.snapshot.clone();
        let config = SERIAL.config().clone().with_batch_size(memory::batch_rows(&core.memory));
        let context = TaskContext::from(&*SERIAL).with_runtime(core.memory.clone()).with_session_config(config);
        // Operators spawn their tasks on whichever runtime is current as they are opened and polled.
        let runtime =
            if self.is_heavy.load(Ordering::Relaxed) { core.heavy_runtime.clone() } else { core.runtime.clone() };
        let mut batches = {
            let _current = runtime.enter();
            execute_stream(plan, context.into()).sql()?
        };
        let poll = move |waker: &mut std::task::Context<'_>| {
            // No file is removed while a root that has it is held.
            let (_current, _held) = (runtime.enter(), &root);
            batches.poll_next_unpin(waker)
        };
        Ok(stream::poll_fn(poll).map(IntoSql::sql).boxed())
    }

    pub fn stream(&self, plan: LogicalPlan) -> Result<Batches> {
        self.run(self.plan(plan)?.1)
    }
}

impl Runtime for Execution {
    fn run_subquery(&self, plan: LogicalPlan) -> Result<Vec<RecordBatch>> {
        self.cancel.wait(self.stream(plan)?.try_collect())?
    }

    fn take_identity_values(&self, table: Id, column: ColumnId, count: u64) -> u64 {
        let mut identities = self.snapshot.core.identities.lock();
        let used = identities.entry((table, column)).or_default();
        std::mem::replace(used, *used + count)
    }

    fn sleep(&self, duration: Duration) -> Result<()> {
        self.cancel.wait(tokio::time::sleep(duration))
    }
}
