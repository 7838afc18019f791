//! Running a part of a plan on workers, and again without those that fail before its first row.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result as DfResult;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::*;
use datafusion_distributed::*;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use lakewire_planner::{IntoDataFusion, IntoSql};
use lakewire_values::{Error, Result, SqlState, error};
use tonic::codegen::http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::codec::Codec;
use super::pool::{Workers, warn};
use super::service::knowing;
use super::{KERNELS, KERNELS_BYTES};
use crate::execute::Execution;
use crate::execute::Executor;
use crate::execute::operators::prepare;
use crate::execute::planning::barrier::Barrier;
use crate::execute::planning::states::SPREAD;
use crate::execute::scan::table::TableScanExec;
use crate::runtime::memory::Batching;
use crate::runtime::{Batches, Notices};

type Plan = Arc<dyn ExecutionPlan>;

pub(crate) struct SpreadExec {
    part: Arc<Part>,
    first: Attempt,
    /// A plan for workers runs once, and a recursive query asks for these rows at each step.
    is_first_used: AtomicBool,
    properties: Arc<PlanProperties>,
}

struct Part {
    executor: Arc<Executor>,
    notices: Notices,
    /// As one machine would run it.
    local: Plan,
    kernels: HeaderValue,
}

#[derive(Clone)]
struct Attempt {
    workers: Vec<Url>,
    plan: Plan,
    context: Arc<TaskContext>,
}

impl SpreadExec {
    /// `None` for a plan that cannot be sent, as when it nests too deeply for its encoding.
    pub(super) async fn plan(
        execution: &Execution,
        local: Plan,
        kernels: Vec<u8>,
        workers: Vec<Url>,
    ) -> Result<Option<Plan>> {
        let (executor, notices) = (execution.executor.clone(), execution.snapshot.notices.clone());
        let Some(kernels) = HeaderValue::from_bytes(&kernels).ok().filter(|kernels| kernels.len() < KERNELS_BYTES)
        else {
            return Ok(None);
        };
        let part = Arc::new(Part { executor, notices, local, kernels });
        if let Err(cause) = part.rehearse() {
            tracing::debug!("a plan cannot be sent to workers: {cause}");
            return Ok(None);
        }
        let (schema, single) = (EquivalenceProperties::new(part.local.schema()), Partitioning::UnknownPartitioning(1));
        let properties =
            Arc::new(PlanProperties::new(schema, single, part.local.pipeline_behavior(), part.local.boundedness()));
        let first = part.attempt(workers).await?;
        Ok(Some(Arc::new(Self { first, is_first_used: AtomicBool::new(false), part, properties })))
    }

    pub fn stages(&self) -> &Plan {
        &self.first.plan
    }
}

impl Part {
    fn workers(&self) -> Result<&Workers> {
        self.executor.workers.as_ref().ok_or_else(|| Error::internal("a plan was spread without workers"))
    }

    fn codec(&self) -> Codec {
        Codec::new(self.executor.transactions.storage.cloud.clone(), self.executor.data_cache.clone())
    }

    /// Encodes the plan, and decodes it as a worker would.
    fn rehearse(&self) -> Result<()> {
        let context =
            knowing(SessionStateBuilder::new().with_default_features(), self.kernels.as_bytes())?.build().task_ctx();
        let bytes = physical_plan_to_bytes_with_extension_codec(self.local.clone(), &self.codec()).sql()?;
        physical_plan_from_bytes_with_extension_codec(&bytes, &context, &self.codec()).map(drop).sql()
    }

    /// Without workers, it runs on the server.
    async fn attempt(&self, workers: Vec<Url>) -> Result<Attempt> {
        let (local, count) = (reset_plan_states(self.local.clone()).sql()?, workers.len());
        let batch_rows = Batching::new(self.executor.runtime.memory.limit).operator_rows;
        let headers = HeaderMap::from_iter([(HeaderName::from_static(KERNELS), self.kernels.clone())]);
        let state = SessionStateBuilder::new()
            .with_config(SPREAD.config().clone().with_batch_size(batch_rows))
            .with_runtime_env(self.executor.runtime.memory.runtime.clone())
            .with_query_planner(Arc::new(Given(local.clone())))
            .with_distributed_planner()
            .with_distributed_worker_resolver(Listed(workers.clone()))
            .with_distributed_channel_resolver(self.workers()?.channels.clone())
            .with_distributed_user_codec(self.codec())
            .with_distributed_desired_task_count_handler(move |node: DesiredTaskCountEvent| {
                tasks_for(node.plan, count).map(Ok)
            })
            .with_distributed_scale_up_leaf_node_handler(share_scan)
            .with_distributed_metrics_collection(false)
            .and_then(|builder| builder.with_distributed_passthrough_headers(headers))
            .sql()?
            .build();
        let plan = match count {
            0 => local,
            _ => state
                .query_planner()
                .create_physical_plan(&LogicalPlanBuilder::empty(false).build().sql()?, &state)
                .await
                .sql()?,
        };
        Ok(Attempt { workers, plan: prepare(plan, batch_rows).sql()?, context: state.task_ctx() })
    }

    async fn run(self: Arc<Self>, mut attempt: Attempt) -> Result<Batches> {
        loop {
            let mut rows = execute_stream(attempt.plan.clone(), attempt.context.clone()).sql()?.map(IntoSql::sql);
            match rows.try_next().await {
                Ok(None) => return Ok(stream::empty().boxed()),
                Ok(Some(first)) => return Ok(stream::iter([Ok(first)]).chain(rows.map_err(with_advice)).boxed()),
                Err(error) if is_of_workers(&error) && !attempt.workers.is_empty() => {
                    drop(rows);
                    let mut left = self.workers()?.answering(&attempt.workers, &self.notices).await;
                    // One answers and cannot work, as without access to the storage or to the others.
                    if left.len() == attempt.workers.len() {
                        warn(&self.notices, error!(Warning, "the server runs the query alone: {}", error.message()));
                        left.clear();
                    }
                    attempt = self.attempt(left).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

/// What fails in the library itself has no state of ours.
fn is_of_workers(error: &Error) -> bool {
    matches!(error.state(), SqlState::ConnectionFailure | SqlState::InternalError)
}

fn with_advice(error: Error) -> Error {
    match error.state() {
        SqlState::ConnectionFailure => {
            error.with_hint("Run it again. It will leave out any worker that does not answer.")
        }
        _ => error,
    }
}

fn tasks_for(node: &Plan, workers: usize) -> Option<DesiredTaskCountEventResponse> {
    if node.downcast_ref::<Barrier>().is_some_and(|barrier| barrier.serial) {
        return Some(DesiredTaskCountEventResponse::maximum(1));
    }
    let table = &node.downcast_ref::<TableScanExec>()?.table;
    Some(DesiredTaskCountEventResponse::desired(table.parts().max(table.files.len()).min(workers)))
}

fn share_scan(leaf: ScaleUpLeafNodeEvent) -> Option<DfResult<ScaleUpLeafNodeEventResponse>> {
    let scan = leaf.plan.downcast_ref::<TableScanExec>()?;
    let share = |task| {
        let mut share = scan.clone();
        share.task = (task, leaf.task_count);
        Arc::new(share) as Plan
    };
    let shared = DistributedLeafExec::try_new(leaf.plan.clone(), (0..leaf.task_count).map(share));
    Some(shared.map(|shared| ScaleUpLeafNodeEventResponse::new(Arc::new(shared))))
}

/// The library distributes what a planner gives it.
#[derive(Debug)]
struct Given(Plan);

#[async_trait]
impl QueryPlanner for Given {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> DfResult<Plan> {
        Ok(self.0.clone())
    }
}

struct Listed(Vec<Url>);

impl WorkerResolver for Listed {
    fn get_urls(&self) -> DfResult<Vec<Url>> {
        Ok(self.0.clone())
    }
}

impl fmt::Debug for SpreadExec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, out)
    }
}

impl DisplayAs for SpreadExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.name(), self.first.workers.len())
    }
}

impl ExecutionPlan for SpreadExec {
    fn name(&self) -> &str {
        "Workers"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> DfResult<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let (part, first) = (self.part.clone(), self.first.clone());
        let is_again = self.is_first_used.swap(true, Ordering::Relaxed);
        let rows = async move {
            let attempt = if is_again { part.attempt(first.workers).await? } else { first };
            part.run(attempt).await
        };
        let rows = rows.try_flatten_stream();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.map(IntoDataFusion::external))))
    }
}
