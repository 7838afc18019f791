//! The scan of a managed table for a query.
//!
//! It takes the filters above it into itself. For each row `group` it decodes the columns of the first of its `conditions`,
//! then those of the next if any row is left, and so on. Among the conditions are the `keys` of the joins above. Columns stay
//! in a `compact` form, which the `cache` keeps, until the rows that passed are copied out.

mod cache;
mod compact;
mod conditions;
mod file;
mod group;
mod keys;
mod read;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::pruning::PrunableStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result as DfResult, ScalarValue, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::*;
use futures::StreamExt;
use lakewire_catalog::{DataFile, Secrets};
use lakewire_planner::{IntoDataFusion, IntoSql};
use lakewire_values::Result;

pub(crate) use cache::DataCache;
pub(crate) use keys::{KeyFilter, KeySlot};

use crate::runtime::memory::Scope;
use crate::storage::{Folder, ROW_GROUP_ROWS, file_statistics};

/// The metric of the rows in the row groups that were not skipped.
pub(crate) const ROWS_READ: &str = "rows_read";
/// DataFusion's own guess at how many rows there are for each that passes a filter.
const ROWS_PER_MATCH: usize = 5;

pub(crate) struct Table {
    pub name: String,
    pub folder: Folder,
    /// What a worker needs to reach the folder.
    pub credential: Option<Secrets>,
    pub files: Vec<Arc<DataFile>>,
    pub schema: SchemaRef,
    pub cache: Arc<DataCache>,
    pub keeps_columns: bool,
}

/// Its expressions are over all the table's columns.
#[derive(Clone)]
pub(crate) struct TableScanExec {
    pub table: Arc<Table>,
    pub columns: Vec<usize>,
    /// In order.
    pub filters: Vec<Arc<dyn PhysicalExpr>>,
    /// Only to skip row groups.
    pub skipping: Option<Arc<dyn PhysicalExpr>>,
    /// No more rows than this will be asked of a partition.
    pub fetch: Option<usize>,
    /// Which share of the table it reads, and of how many.
    pub task: (usize, usize),
    keys: Vec<(usize, KeySlot)>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

fn properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        partitioning,
        EmissionType::Incremental,
        Boundedness::Bounded,
    ))
}

fn pruning(predicate: &Arc<dyn PhysicalExpr>, schema: &SchemaRef) -> Option<Arc<PruningPredicate>> {
    PruningPredicateBuilder::new().with_file_schema(schema.clone()).build(predicate.clone())
}

impl Table {
    /// Leaves out the files whose bounds rule the predicate out.
    pub fn skip_files(&mut self, predicate: &Arc<dyn PhysicalExpr>) -> Result<()> {
        if let Some(pruning) = pruning(predicate, &self.schema) {
            let of_file = |file: &Arc<DataFile>| {
                let mut statistics = file_statistics(file, &self.schema);
                // One file's missing bound would be of no type, and so make those of all files useless.
                for (column, field) in statistics.column_statistics.iter_mut().zip(self.schema.fields()) {
                    if column.min_value.get_value().is_none() {
                        let unknown = Precision::Exact(ScalarValue::try_new_null(field.data_type()).sql()?);
                        (column.min_value, column.max_value) = (unknown.clone(), unknown);
                    }
                }
                Ok(Arc::new(statistics))
            };
            let statistics = self.files.iter().map(of_file).collect::<Result<_>>()?;
            let mut may_match =
                pruning.prune(&PrunableStatistics::new(statistics, self.schema.clone())).sql()?.into_iter();
            self.files.retain(|_| may_match.next().unwrap_or(true));
        }
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.files.iter().map(|file| file.rows as usize).sum()
    }

    /// How many partitions it can keep busy.
    pub fn parts(&self) -> usize {
        self.rows().div_ceil(ROW_GROUP_ROWS).max(1)
    }
}

impl TableScanExec {
    pub fn new(table: Table, columns: Vec<usize>, schema: SchemaRef, partitions: usize) -> Self {
        let (filters, keys, metrics) = Default::default();
        let (table, properties) = (Arc::new(table), properties(schema, partitions));
        Self { table, columns, filters, skipping: None, fetch: None, task: (0, 1), keys, properties, metrics }
    }

    /// The same scan, less rows whose value in this column of its output is none of the keys.
    pub fn with_keys(&self, column: usize, keys: &KeySlot) -> Option<Self> {
        let (mut scan, column) = (self.clone(), self.columns[column]);
        scan.keys.push((column, keys.clone()));
        let ty = self.table.schema.field(column).data_type();
        (compact::is_whole(ty) && !ty.is_decimal() && self.fetch.is_none()).then_some(scan)
    }

    fn skipping_predicate(&self) -> Option<Arc<PruningPredicate>> {
        pruning(self.skipping.as_ref().filter(|_| self.table.parts() > 1)?, &self.table.schema)
    }
}

/// Runs before any projection has moved into a filter or a scan.
#[derive(Debug)]
pub(crate) struct AbsorbFilters;

impl PhysicalOptimizerRule for AbsorbFilters {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> DfResult<Arc<dyn ExecutionPlan>> {
        let absorb = |node: Arc<dyn ExecutionPlan>| {
            let filter = node.downcast_ref::<FilterExec>().filter(|filter| !is_volatile(filter.predicate()));
            let scan = filter.and_then(|filter| filter.input().downcast_ref::<TableScanExec>());
            let (Some(filter), Some(mut scan)) = (filter, scan.filter(|scan| scan.fetch.is_none()).cloned()) else {
                return Ok(Transformed::no(node));
            };
            let in_table = filter.predicate().clone().transform_up(|expr| {
                let place = expr.downcast_ref::<Column>().map(|column| scan.columns[column.index()]);
                let column =
                    place.map(|place| Arc::new(Column::new(scan.table.schema.field(place).name(), place)) as _);
                Ok(column.map_or(Transformed::no(expr), Transformed::yes))
            });
            scan.filters.push(in_table?.data);
            Ok(Transformed::yes(Arc::new(scan) as _))
        };
        Ok(plan.transform_up(absorb)?.data)
    }

    fn name(&self) -> &str {
        "AbsorbFilters"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl fmt::Debug for TableScanExec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, out)
    }
}

impl DisplayAs for TableScanExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}, files={}", self.name(), self.table.name, self.table.files.len())?;
        let name = |column: usize| self.table.schema.field(column).name().as_str();
        write!(out, ", columns=[{}]", Vec::from_iter(self.columns.iter().copied().map(name)).join(", "))?;
        self.filters.iter().try_for_each(|filter| write!(out, ", filter={filter}"))?;
        self.keys.iter().try_for_each(|(column, _)| write!(out, ", join_keys={}", name(*column)))
    }
}

impl ExecutionPlan for TableScanExec {
    fn name(&self) -> &str {
        "TableScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> DfResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> DfResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { metrics: Default::default(), ..Self::clone(&self) }))
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> DfResult<Option<Arc<dyn ExecutionPlan>>> {
        let picked =
            projection.expr().iter().map(|item| Some(self.columns[item.expr.downcast_ref::<Column>()?.index()]));
        let properties = properties(projection.schema(), self.properties.partitioning.partition_count());
        Ok(picked.collect::<Option<_>>().map(|columns| Arc::new(Self { columns, properties, ..self.clone() }) as _))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> DfResult<Arc<Statistics>> {
        let (rows, bytes) = (self.table.rows(), self.table.files.iter().map(|file| file.bytes as usize).sum::<usize>());
        let fewer = if self.filters.is_empty() { 1 } else { ROWS_PER_MATCH };
        let is_exact = fewer == 1 && self.fetch.is_none() && self.task.1 == 1 && args.partition().is_none();
        let statistics = Statistics::new_unknown(&self.schema())
            .with_num_rows(if is_exact { Precision::Exact(rows) } else { Precision::Inexact(rows.div_ceil(fewer)) })
            .with_total_byte_size(Precision::Inexact(bytes / fewer));
        Ok(Arc::new(statistics))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let own_rows = Scope::current().and_then(|scope| Some(scope.batching()?.source_rows()));
        let batches = self.read(partition, own_rows.unwrap_or(context.session_config().batch_size())).external()?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.map(IntoDataFusion::external))))
    }
}
