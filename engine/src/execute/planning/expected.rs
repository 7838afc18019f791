//! The planner's estimates, as statistics for DataFusion's choice of each join's build side. They are gone once it has chosen.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_plan::*;
use lakewire_catalog::DataFile;
use lakewire_planner::optimize::TableFacts;

use crate::storage::file_statistics;

/// The bounds of more files would take longer to read than they could save.
const SAMPLED_FILES: usize = 16;

pub(crate) fn table_facts(files: &[Arc<DataFile>], schema: &Schema) -> TableFacts {
    let sample = files.iter().step_by(files.len().div_ceil(SAMPLED_FILES).max(1)).chain(files.last());
    let sample = Vec::from_iter(sample.map(|file| file_statistics(file, schema).column_statistics));
    let bounds = (0..schema.fields().len()).map(|column| {
        let each =
            sample.iter().filter_map(|file| file[column].min_value.get_value().zip(file[column].max_value.get_value()));
        let all = each
            .reduce(|all, one| (if one.0 < all.0 { one.0 } else { all.0 }, if one.1 > all.1 { one.1 } else { all.1 }));
        all.map(|(least, greatest)| (least.clone(), greatest.clone()))
    });
    TableFacts { rows: files.iter().map(|file| file.rows as f64).sum(), bounds: bounds.collect() }
}

#[derive(Debug)]
pub(crate) struct ChooseBuildSides;

impl PhysicalOptimizerRule for ChooseBuildSides {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let forget = |node: Arc<dyn ExecutionPlan>| {
            let input = node.downcast_ref::<ExpectedExec>().map(|expected| expected.input.clone());
            Ok(input.map_or(Transformed::no(node), Transformed::yes))
        };
        Ok(JoinSelection::new().optimize(plan, config)?.transform_up(forget)?.data)
    }

    fn name(&self) -> &str {
        "ChooseBuildSides"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

#[derive(Debug)]
pub(crate) struct ExpectedExec {
    pub input: Arc<dyn ExecutionPlan>,
    pub rows: usize,
}

impl DisplayAs for ExpectedExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl ExecutionPlan for ExpectedExec {
    fn name(&self) -> &str {
        "Expected"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), rows: self.rows }))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(self.rows))))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
