//! DataFusion's sharing of repeated expressions, kept from those that only look alike.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::bind::plan::has_twin_moments;

#[derive(Debug, Default)]
pub(super) struct ShareCommonParts(CommonSubexprEliminate);

impl OptimizerRule for ShareCommonParts {
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The rule walks the plan itself, so it runs on all of it or on none.
    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let mut exprs = Vec::new();
        plan.apply(|node| {
            node.apply_expressions(|expr| {
                if has_moment(expr) {
                    exprs.push(expr.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        if has_twin_moments(&exprs) { Ok(Transformed::no(plan)) } else { self.0.rewrite(plan, config) }
    }
}

fn has_moment(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::Literal(ScalarValue::TimestampMicrosecond(..), _)))).unwrap_or(true)
}
