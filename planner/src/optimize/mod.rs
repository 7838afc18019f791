//! From a bound plan to one that is cheap to run.
//!
//! The binder has already settled every type, so DataFusion's analyzer never runs, and only the rules listed here do.

mod correlation;
mod filters;
mod guard;
mod subqueries;

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::record_batch::{RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::optimizer::*;
use lakewire_values::Result;

use crate::{IntoDataFusion, IntoSql};

static OPTIMIZER: LazyLock<Optimizer> = LazyLock::new(|| {
    Optimizer::with_rules(vec![
        Arc::new(optimize_unions::OptimizeUnions::new()),
        Arc::new(simplify_expressions::SimplifyExpressions::new()),
        Arc::new(extract_equijoin_predicate::ExtractEquijoinPredicate::new()),
        Arc::new(eliminate_duplicated_expr::EliminateDuplicatedExpr::new()),
        Arc::new(eliminate_filter::EliminateFilter::new()),
        Arc::new(eliminate_cross_join::EliminateCrossJoin::new()),
        Arc::new(eliminate_limit::EliminateLimit::new()),
        Arc::new(propagate_empty_relation::PropagateEmptyRelation::new()),
        Arc::new(eliminate_outer_join::EliminateOuterJoin::new()),
        Arc::new(push_down_limit::PushDownLimit::new()),
        Arc::new(filters::PushDownFilters::default()),
        Arc::new(common_subexpr_eliminate::CommonSubexprEliminate::new()),
        Arc::new(optimize_projections::OptimizeProjections::new()),
    ])
});

/// May run the plan's uncorrelated subqueries, and so may block.
pub fn optimize(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let plan = subqueries::to_joins(plan)?;
    let plan = plan.transform_up(|node| settle_limit(node, state)).sql()?.data;
    let plan = OPTIMIZER.optimize(plan, state, |_, _| {}).sql()?;
    guard::guard_fallible_operands(plan).sql()
}

/// The value of an expression that reads no column.
pub fn evaluate(expr: &Expr, state: &SessionState) -> Result<ScalarValue> {
    if let Expr::Literal(value, _) = expr {
        return Ok(value.clone());
    }
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let batch = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row).sql()?;
    let physical = datafusion::physical_expr::create_physical_expr(
        expr,
        &DFSchema::empty(),
        state.execution_props(),
        &Default::default(),
    )
    .sql()?;
    ScalarValue::try_from_array(&physical.evaluate(&batch).and_then(|value| value.into_array(1)).sql()?, 0).sql()
}

/// DataFusion takes only literals as a limit and an offset.
fn settle_limit(node: LogicalPlan, state: &SessionState) -> datafusion::common::Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Limit(mut limit) = node else { return Ok(Transformed::no(node)) };
    for count in [&mut limit.skip, &mut limit.fetch] {
        *count = match count.as_deref().map(|count| evaluate(count, state)).transpose().external()? {
            // No result is this long, and the sum of two such counts cannot overflow.
            Some(ScalarValue::Int64(Some(rows))) => Some(Box::new(lit(rows.min(1 << 48)))),
            _ => None,
        };
    }
    Ok(Transformed::yes(LogicalPlan::Limit(limit)))
}
