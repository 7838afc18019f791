//! A node that is planned, described and explained as DataFusion's, and runs our own way.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result as DfResult;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use lakewire_planner::{IntoDataFusion, IntoSql};
use lakewire_values::{Error, Result};

use super::Plan;
use crate::runtime::Batches;
use crate::runtime::memory::Spills;

pub(super) type RunPartition = fn(Task<'_>) -> Result<Batches>;

/// One partition of a node, to be run.
pub(super) struct Task<'t> {
    pub planned: &'t Plan,
    pub partition: usize,
    pub context: Arc<TaskContext>,
    /// Whether an operator above makes batches of its rows by count.
    pub is_gathered: bool,
    metrics: &'t ExecutionPlanMetricsSet,
}

impl Task<'_> {
    pub fn planned_as<T: ExecutionPlan>(&self) -> Result<&T> {
        self.planned.downcast_ref().ok_or_else(|| Error::internal("an operator is of another kind than planned"))
    }

    /// The same partition of a node.
    pub fn rows_of(&self, node: &Plan) -> Result<Batches> {
        Ok(node.execute(self.partition, self.context.clone()).sql()?.map(IntoSql::sql).boxed())
    }

    pub fn spills(&self) -> Spills {
        Spills { runtime: self.context.runtime_env(), metrics: SpillMetrics::new(self.metrics, self.partition) }
    }

    pub fn baseline(&self) -> BaselineMetrics {
        BaselineMetrics::new(self.metrics, self.partition)
    }
}

pub(super) struct Overridden {
    planned: Plan,
    way: RunPartition,
    is_gathered: bool,
    metrics: ExecutionPlanMetricsSet,
}

impl Overridden {
    pub fn over(planned: Plan, way: RunPartition, is_gathered: bool) -> Plan {
        Arc::new(Self { planned, way, is_gathered, metrics: ExecutionPlanMetricsSet::new() })
    }
}

impl fmt::Debug for Overridden {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.planned.fmt(out)
    }
}

impl DisplayAs for Overridden {
    fn fmt_as(&self, format: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        self.planned.fmt_as(format, out)
    }
}

impl ExecutionPlan for Overridden {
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
        Ok(Self::over(replace_children_if_necessary(self.planned.clone(), children)?, self.way, self.is_gathered))
    }

    fn reset_state(self: Arc<Self>) -> DfResult<Plan> {
        Ok(Self::over(self.planned.clone().reset_state()?, self.way, self.is_gathered))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut all = self.planned.metrics().unwrap_or_default();
        self.metrics.clone_inner().iter().for_each(|metric| all.push(metric.clone()));
        Some(all)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let Self { planned, is_gathered, metrics, .. } = self;
        let rows = (self.way)(Task { planned, partition, context, is_gathered: *is_gathered, metrics }).external()?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.map(IntoDataFusion::external))))
    }
}
