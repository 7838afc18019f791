//! DataFusion's filter pushdown, less one unsound step, and stopping at fences.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::bind::plan;
use crate::kernels::can_fail;
use crate::{Fence, IntoDataFusion};

/// An aggregate without keys makes its row from no input too, so even a constant condition must stay above it.
#[derive(Debug, Default)]
pub(super) struct PushDownFilters(PushDownFilter);

impl OptimizerRule for PushDownFilters {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let (mut below, mut conditions) = (&plan, Vec::new());
        while let LogicalPlan::Filter(filter) = below {
            conditions.splice(..0, split_conjunction(&filter.predicate));
            below = &filter.input;
        }
        match below {
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => Ok(Transformed::no(plan)),
            _ if let Some(fence) = Fence::of(below) => {
                Ok(cross(fence, conditions)?.map_or(Transformed::no(plan), Transformed::yes))
            }
            _ => self.0.rewrite(plan, config),
        }
    }
}

/// Moves below the fence the conditions that cannot fail, if there are any.
fn cross(fence: &Fence, conditions: Vec<&Expr>) -> Result<Option<LogicalPlan>> {
    let (held, safe): (Vec<_>, Vec<_>) =
        conditions.into_iter().cloned().partition(|condition| can_fail_over(&fence.input, condition));
    if safe.is_empty() {
        return Ok(None);
    }
    let filter = |input, conditions| plan::filter(input, plan::balanced(conditions, Operator::And)).external();
    let fenced = fence.over(filter(fence.input.clone(), safe)?).into_plan();
    if held.is_empty() { Ok(Some(fenced)) } else { filter(fenced, held).map(Some) }
}

/// As a condition sinks, each column in it is replaced by what the column is computed from.
fn can_fail_over(input: &LogicalPlan, expr: &Expr) -> bool {
    can_fail(expr) || expr.column_refs().into_iter().any(|column| column_can_fail(input, column))
}

fn column_can_fail(node: &LogicalPlan, column: &Column) -> bool {
    let Some(index) = node.schema().maybe_index_of_column(column) else { return false };
    match node {
        LogicalPlan::Projection(projection) => can_fail_over(&projection.input, &projection.expr[index]),
        LogicalPlan::Aggregate(aggregate) => {
            aggregate.group_expr.iter().any(|key| can_fail_over(&aggregate.input, key))
        }
        LogicalPlan::Union(_) | LogicalPlan::SubqueryAlias(_) => (node.inputs().into_iter())
            .any(|input| column_can_fail(input, &input.schema().qualified_field(index).into())),
        _ => node.inputs().into_iter().any(|input| column_can_fail(input, column)),
    }
}
