//! A hash join that goes on in files when its build side outgrows memory. DataFusion's would fail.
//!
//! The build side is gathered first. If it fits, DataFusion's join runs as planned. If not, both sides are dealt into files
//! by their keys, and that same join runs on each pair of files, so no kind of join needs a rule of its own.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result as DfResult;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::spill::{SpillManager, get_record_batch_memory_size};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use datafusion_distributed::NetworkBoundaryExt;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use lakewire_planner::{IntoDataFusion, IntoSql};
use lakewire_values::{Error, Result};

use super::paced::Paced;
use super::sideways::{Awaited, await_keys};
use super::streams::Streams;
use super::table::KeyFilter;
use crate::rows::Batches;

type Plan = Arc<dyn ExecutionPlan>;
type Choice = Shared<BoxFuture<'static, Result<(Plan, Size)>>>;

const FILES: usize = 32;
/// Rows that still do not fit after being dealt this often mostly share one key.
const MOST_DEALS: u64 = 3;
const HASH_TABLE_BYTES_PER_ROW: usize = 40;

/// The last step before a plan runs. It leaves alone what other processes run.
pub(crate) fn prepare_joins(mut node: Plan) -> DfResult<Plan> {
    if node.is_network_boundary() {
        return Ok(node);
    }
    let mut awaited = None;
    if let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
        let (left, (right, keys)) = (join.left().clone(), await_keys(join)?);
        (node, awaited) = (replace_children_if_necessary(node, vec![left, right])?, Some(keys));
    }
    node = node.map_children(|child| prepare_joins(child).map(Transformed::yes))?.data;
    let drops_pairs = node.is::<HashJoinExec>() || node.is::<NestedLoopJoinExec>();
    if drops_pairs {
        let sides = vec![node.children()[0].clone(), Paced::over(node.children()[1].clone())];
        node = replace_children_if_necessary(node, sides)?;
    }
    let is_join = drops_pairs || node.is::<CrossJoinExec>();
    let node = awaited.into_iter().fold(node, SpillingJoin::over);
    // A join can make batches for hours from one of its input's. Its task ends on a cancel only where it yields.
    Ok(if is_join { Arc::new(CooperativeExec::new(node)) } else { node })
}

struct SpillingJoin {
    planned: Plan,
    awaited: Vec<Awaited>,
    /// What all partitions run, once the build side has been seen.
    chosen: OnceLock<Choice>,
    metrics: ExecutionPlanMetricsSet,
}

/// Of a build side.
#[derive(Clone, Copy, PartialEq)]
enum Size {
    Small,
    Large,
    TooLarge,
}

#[derive(Clone)]
struct Join {
    planned: Plan,
    context: Arc<TaskContext>,
    spilled: SpillMetrics,
}

fn partitions(plan: &Plan, context: &Arc<TaskContext>) -> Result<Vec<Batches>> {
    let rows = |partition| Ok(plan.execute(partition, context.clone()).sql()?.map(IntoSql::sql).boxed());
    (0..plan.output_partitioning().partition_count()).map(rows).collect()
}

impl Join {
    fn hash(&self) -> Result<&HashJoinExec> {
        self.planned.downcast_ref().ok_or_else(|| Error::internal("a join is none"))
    }

    /// Reads the partitions as far as they fit, and hands on their keys if they all do. They are given back whole.
    async fn gather(&self, mut partitions: Vec<Batches>, awaited: &[Awaited]) -> Result<(Vec<Batches>, Size)> {
        let pool = self.context.memory_pool();
        let limit = if let MemoryLimit::Finite(limit) = pool.memory_limit() { limit } else { usize::MAX };
        let (room, mut held) = (MemoryConsumer::new("JoinInput").register(pool), vec![Vec::new(); partitions.len()]);
        let numbered =
            partitions.iter_mut().enumerate().map(|(number, rows)| rows.map_ok(move |batch| (number, batch)));
        let (mut arriving, mut size) = (stream::select_all(numbered), Size::Small);
        while size != Size::TooLarge
            && let Some((number, batch)) = arriving.try_next().await?
        {
            let bytes = get_record_batch_memory_size(&batch) + batch.num_rows() * HASH_TABLE_BYTES_PER_ROW;
            held[number].push(batch);
            size = match room.try_grow(bytes) {
                Ok(()) if room.size() < limit / 64 => Size::Small,
                // The rest of the memory is for other operators and other queries.
                Ok(()) if room.size() < limit / 4 && pool.reserved() < limit / 4 * 3 => Size::Large,
                _ => Size::TooLarge,
            };
        }
        drop(arriving);
        for (key, slot) in awaited {
            let keys = held.iter().flatten().map(|batch| key.evaluate(batch)?.into_array(batch.num_rows()));
            let nulls = self.hash()?.null_equality();
            slot.fill(if size == Size::TooLarge {
                None
            } else {
                keys.collect::<DfResult<_>>().and_then(|keys| KeyFilter::new(keys, nulls)).sql()?
            });
        }
        Ok((
            held.into_iter()
                .zip(partitions)
                .map(|(held, rest)| stream::iter(held).map(Ok).chain(rest).boxed())
                .collect(),
            size,
        ))
    }

    async fn choose(self, awaited: Vec<Awaited>) -> Result<(Plan, Size)> {
        let (left, right) = (self.hash()?.left().clone(), self.hash()?.right().clone());
        let build = partitions(&left, &self.context)?.into_iter().map(|rows| rows.fuse().boxed()).collect();
        let (build, size) = self.gather(build, &awaited).await?;
        if size != Size::TooLarge {
            let children = vec![Streams::once(left.schema(), build), right];
            let join = self.hash()?.builder().with_new_children(children).sql()?;
            return Ok((join.reset_state().build_exec().sql()?, size));
        }
        let probe = stream::select_all(partitions(&right, &self.context)?).boxed();
        let rows = self.clone().in_files(stream::select_all(build).boxed(), probe, 0);
        Ok((self.as_planned(rows)?, size))
    }

    /// What is above may count on the join's limit, partitioning and order.
    fn as_planned(&self, rows: Batches) -> Result<Plan> {
        let planned = &self.planned;
        let mut plan = Streams::once(planned.schema(), vec![rows]);
        plan = match planned.output_partitioning() {
            hashed @ Partitioning::Hash(keys, _)
                if keys.iter().all(|key| key.downcast_ref::<UnKnownColumn>().is_none()) =>
            {
                Arc::new(RepartitionExec::try_new(plan, hashed.clone()).sql()?)
            }
            other => {
                let mut all = partitions(&plan, &self.context)?;
                all.resize_with(other.partition_count(), || stream::empty().boxed());
                Streams::once(planned.schema(), all)
            }
        };
        if let Some(order) = planned.output_ordering() {
            plan = Arc::new(SortExec::new(order.clone(), plan).with_preserve_partitioning(true));
        }
        Ok(planned.fetch().into_iter().fold(plan, |plan, fetch| Arc::new(LocalLimitExec::new(plan, fetch))))
    }

    fn in_files(self, build: Batches, probe: Batches, deals: u64) -> Batches {
        let dealt = async move {
            let join = self.hash()?;
            let (left, right): (Vec<_>, Vec<_>) = join.on().iter().cloned().unzip();
            let builds = self.deal(build, join.left().schema(), &left, deals).await?;
            let probes = self.deal(probe, join.right().schema(), &right, deals).await?;
            let pairs = stream::iter(builds.into_iter().zip(probes));
            Ok::<_, Error>(pairs.then(move |(build, probe)| self.clone().pair(build, probe, deals + 1)).try_flatten())
        };
        dealt.try_flatten_stream().boxed()
    }

    async fn pair(self, build: Batches, probe: Batches, deals: u64) -> Result<Batches> {
        let (build, size) = self.gather(vec![build.fuse().boxed()], &[]).await?;
        if size == Size::TooLarge && deals < MOST_DEALS {
            return Ok(self.in_files(stream::select_all(build).boxed(), probe, deals));
        }
        let join = self.hash()?;
        let probe = Paced::over(Streams::once(join.right().schema(), vec![probe]));
        let children = vec![Streams::once(join.left().schema(), build), probe];
        let single = join
            .builder()
            .with_partition_mode(PartitionMode::CollectLeft)
            .with_fetch(None)
            .with_new_children(children)
            .sql()?;
        let single = single.reset_state().recompute_properties().build_exec().sql()?;
        Ok(single.execute(0, self.context).sql()?.map(IntoSql::sql).boxed())
    }

    async fn deal(
        &self,
        mut rows: Batches,
        schema: SchemaRef,
        keys: &[Arc<dyn PhysicalExpr>],
        deals: u64,
    ) -> Result<Vec<Batches>> {
        let spills = SpillManager::new(self.context.runtime_env(), self.spilled.clone(), schema);
        let mut files =
            (0..FILES).map(|_| spills.create_in_progress_file("a join")).collect::<DfResult<Vec<_>>>().sql()?;
        while let Some(batch) = rows.try_next().await? {
            for (file, places) in
                files.iter_mut().zip(hands(&batch, keys, deals).sql()?).filter(|(_, places)| !places.is_empty())
            {
                file.append_batch(&take_record_batch(&batch, &UInt32Array::from(places)).sql()?).sql()?;
            }
        }
        let mut dealt = Vec::new();
        for mut file in files {
            let (written, spills) = (file.finish().sql()?, spills.clone());
            let read =
                stream::iter(written).map(move |file| spills.read_spill_as_stream_unbuffered(file, None)).try_flatten();
            dealt.push(read.map(IntoSql::sql).boxed());
        }
        Ok(dealt)
    }
}

/// The rows of the batch that go to each file.
fn hands(batch: &RecordBatch, keys: &[Arc<dyn PhysicalExpr>], deals: u64) -> DfResult<Vec<Vec<u32>>> {
    let values =
        keys.iter().map(|key| key.evaluate(batch)?.into_array(batch.num_rows())).collect::<DfResult<Vec<_>>>()?;
    let (mut hashes, mut hands) = (vec![0; batch.num_rows()], vec![Vec::new(); FILES]);
    create_hashes(&values, &RandomState::with_seed(0x5eed), &mut hashes)?;
    // Each deal goes by other bits of the hash.
    (0..)
        .zip(hashes)
        .for_each(|(row, hash)| hands[(hash >> (32 + deals * u64::from(FILES.ilog2()))) as usize % FILES].push(row));
    Ok(hands)
}

/// A join's strings point into the whole build side, all of which a sort would count for each batch.
fn with_own_text(batch: RecordBatch) -> DfResult<RecordBatch> {
    let own =
        |column: &ArrayRef| column.as_string_view_opt().map_or_else(|| column.clone(), |text| Arc::new(text.gc()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), batch.columns().iter().map(own).collect(), &options)?)
}

impl SpillingJoin {
    fn over(planned: Plan, awaited: Vec<Awaited>) -> Plan {
        Arc::new(Self { planned, awaited, chosen: OnceLock::new(), metrics: ExecutionPlanMetricsSet::new() })
    }
}

impl fmt::Debug for SpillingJoin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.planned.fmt(out)
    }
}

impl DisplayAs for SpillingJoin {
    fn fmt_as(&self, format: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        self.planned.fmt_as(format, out)
    }
}

impl ExecutionPlan for SpillingJoin {
    fn name(&self) -> &str {
        self.planned.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.planned.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.planned.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        self.planned.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> DfResult<Plan> {
        let join =
            self.planned.downcast_ref::<HashJoinExec>().ok_or_else(|| Error::internal("a join is none")).external()?;
        Ok(Self::over(join.builder().with_new_children(children)?.reset_state().build_exec()?, self.awaited.clone()))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut all = self.chosen.get()?.peek()?.as_ref().ok()?.0.metrics().unwrap_or_default();
        self.metrics
            .clone_inner()
            .iter()
            .filter(|metric| metric.value().as_usize() > 0)
            .for_each(|metric| all.push(metric.clone()));
        Some(all)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let chosen = self.chosen.get_or_init(|| {
            let spilled = SpillMetrics::new(&self.metrics, partition);
            Join { planned: self.planned.clone(), context: context.clone(), spilled }
                .choose(self.awaited.clone())
                .boxed()
                .shared()
        });
        let run = move |chosen: Result<(Plan, Size)>| {
            let (plan, size) = chosen.external()?;
            DfResult::Ok(
                plan.execute(partition, context)?
                    .map(move |batch| if size == Size::Small { batch } else { with_own_text(batch?) }),
            )
        };
        let rows = chosen.clone().map(run).try_flatten_stream();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
