//! Choosing the parts of a plan that workers run.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use lakewire_planner::optimize::Expected;
use lakewire_planner::portable::{has_portable_expressions, label_kernels};
use lakewire_planner::{IntoDataFusion, IntoSql, Source, SourceKind};
use lakewire_values::Result;

use super::run::SpreadExec;
use crate::execute::scan::ScanPurpose;
use crate::execute::{Execution, Planned, extension};

impl Execution {
    pub(in crate::execute) fn spread(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let Some(workers) = &self.executor.workers else { return Ok(plan) };
        let mut ready = None;
        let spread = |node: LogicalPlan| {
            // Rows that are only passed on are read as quickly here.
            if !self.has_table_over(&node, workers.least_rows) || !node.exists(|node| Ok(computes(node)))? {
                return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
            }
            if extension::<Expected>(&node).is_some() || node.exists(|node| Ok(!self.is_portable(node)))? {
                return Ok(Transformed::no(node));
            }
            let ready = match &ready {
                Some(ready) => ready,
                None => &*ready
                    .insert(self.cancel.wait(workers.answering(workers.all(), &self.snapshot.notices)).external()?),
            };
            if ready.is_empty() {
                return Ok(Transformed::new(node, false, TreeNodeRecursion::Stop));
            }
            let ((labelled, kernels), counted) = (label_kernels(node.clone()).external()?, self.scans.lock().clone());
            let local = self.physical(&labelled, ScanPurpose::Spread).external()?;
            let planned =
                self.cancel.wait(SpreadExec::plan(self, local, kernels, ready.clone())).flatten().external()?;
            let Some(physical) = planned else {
                *self.scans.lock() = counted;
                return Ok(Transformed::no(node));
            };
            let planned = Planned { label: format!("Workers: {}", ready.len()), logical: node, physical };
            Ok(Transformed::new(planned.into_plan(), true, TreeNodeRecursion::Jump))
        };
        Ok(plan.transform_down(spread).sql()?.data)
    }

    fn is_portable(&self, node: &LogicalPlan) -> bool {
        use LogicalPlan::*;
        let is_in_files = |table| {
            self.snapshot.root.relation(table).is_ok_and(|relation| relation.attachment.is_none())
                && self.snapshot.buffered(table).is_empty()
        };
        match node {
            TableScan(scan) => {
                matches!(scan.source.downcast_ref(), Some(Source { kind: SourceKind::Table { table, row_ids: false }, .. }) if is_in_files(*table))
            }
            Projection(_) | Filter(_) | Join(_) | Aggregate(_) | Sort(_) => has_portable_expressions(node),
            Limit(_) | Union(_) | SubqueryAlias(_) | EmptyRelation(_) => true,
            Extension(_) => extension::<Planned>(node).is_none(),
            _ => false,
        }
    }
}

fn computes(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Sort(_))
}
