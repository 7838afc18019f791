//! A hash join that goes on in files when its build side outgrows memory. DataFusion's would fail.
//!
//! The build side is gathered first. If it fits, DataFusion's join runs as planned. If not, both sides are dealt into files
//! by their keys, and that same join runs on each pair of files, so no kind of join needs a rule of its own. In each
//! pair the smaller file is the build side, so one side may have any number of rows with one key.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::NullEquality;
use datafusion::common::Result as DfResult;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use lakewire_planner::columns::with_own_text;
use lakewire_planner::{IntoDataFusion, IntoSql};
use lakewire_values::{Error, Result};

use super::Plan;
use super::paced::Paced;
use super::sideways::Awaited;
use crate::execute::scan::streams::Streams;
use crate::execute::scan::table::KeyFilter;
use crate::runtime::Batches;
use crate::runtime::memory::{SpillPartition, SpillPartitioner, Spills};

type Choice = Shared<BoxFuture<'static, Result<(Plan, Size)>>>;

const HASH_TABLE_BYTES_PER_ROW: usize = 40;

pub(super) struct SpillingJoin {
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
    spills: Spills,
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

    fn in_files(self, build: Batches, probe: Batches, deals: u32) -> Batches {
        let dealt = async move {
            let (left, right): (Vec<_>, Vec<_>) = self.hash()?.on().iter().cloned().unzip();
            let lefts = self.deal(build, &left, deals).await?;
            let rights = self.deal(probe, &right, deals).await?;
            let all_bytes: usize = lefts.iter().chain(&rights).map(|pile| pile.bytes).sum();
            let join_pair = move |(left, right): (SpillPartition, SpillPartition)| {
                // If nearly all went to one pair, they share a key, and another deal would not part them either.
                let is_undivided = left.bytes + right.bytes > all_bytes / 100 * 99;
                self.clone().pair(left, right, if is_undivided { SpillPartitioner::MOST_DEALS } else { deals + 1 })
            };
            Ok::<_, Error>(stream::iter(lefts.into_iter().zip(rights)).then(join_pair).try_flatten())
        };
        dealt.try_flatten_stream().boxed()
    }

    async fn pair(self, left: SpillPartition, right: SpillPartition, deals: u32) -> Result<Batches> {
        let is_swapped = right.bytes < left.bytes && self.hash()?.join_type().supports_swap();
        let (build, probe) = if is_swapped { (right, left) } else { (left, right) };
        let (build, size) = self.gather(vec![build.into_batches()?.fuse().boxed()], &[]).await?;
        let (build, probe) = (stream::select_all(build).boxed(), probe.into_batches()?);
        let (left, right) = if is_swapped { (probe, build) } else { (build, probe) };
        if size == Size::TooLarge && deals < SpillPartitioner::MOST_DEALS {
            return Ok(self.in_files(left, right, deals));
        }
        let join = self.hash()?;
        let mut sides =
            vec![Streams::once(join.left().schema(), vec![left]), Streams::once(join.right().schema(), vec![right])];
        let probed = usize::from(!is_swapped);
        sides[probed] = Paced::over(sides[probed].clone());
        let single = join.builder().with_partition_mode(PartitionMode::CollectLeft).with_fetch(None);
        let single = single.with_new_children(sides).sql()?.reset_state().recompute_properties().build().sql()?;
        let single = if is_swapped { single.swap_inputs(PartitionMode::CollectLeft).sql()? } else { Arc::new(single) };
        Ok(single.execute(0, self.context).sql()?.map(IntoSql::sql).boxed())
    }

    async fn deal(&self, mut rows: Batches, keys: &[Arc<dyn PhysicalExpr>], deals: u32) -> Result<Vec<SpillPartition>> {
        let scatters_nulls = self.hash()?.null_equality() == NullEquality::NullEqualsNothing;
        let mut dealer = SpillPartitioner::new(&self.spills, deals, scatters_nulls);
        while let Some(batch) = rows.try_next().await? {
            let values = keys.iter().map(|key| key.evaluate(&batch)?.into_array(batch.num_rows()));
            dealer.deal(&batch, &values.collect::<DfResult<Vec<_>>>().sql()?)?;
        }
        Ok(dealer.into_piles())
    }
}

impl SpillingJoin {
    pub fn over(planned: Plan, awaited: Vec<Awaited>) -> Plan {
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
            let spills =
                Spills { runtime: context.runtime_env(), metrics: SpillMetrics::new(&self.metrics, partition) };
            Join { planned: self.planned.clone(), context: context.clone(), spills }
                .choose(self.awaited.clone())
                .boxed()
                .shared()
        });
        let run = move |chosen: Result<(Plan, Size)>| {
            let (plan, size) = chosen.external()?;
            // A join's strings point into the whole build side, all of which a sort would count for each batch.
            let own =
                move |batch: DfResult<_>| if size == Size::Small { batch } else { with_own_text(&batch?).external() };
            DfResult::Ok(plan.execute(partition, context)?.map(own))
        };
        let rows = chosen.clone().map(run).try_flatten_stream();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
