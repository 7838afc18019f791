//! Finding the aggregates that a plan has more than once, and that are better computed once.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;

use super::calls_subqueries;
use super::estimate::{Facts, going_up};
use crate::kernels::{Subquery, called, outer_references};

/// The rows are held in memory that nothing counts.
const MOST_ROWS: f64 = 200_000.0;

/// Only a common table is repeated under the same names, so no two aggregates that are merely alike are among them.
pub fn repeated_aggregates(plan: &LogicalPlan, facts: Facts<'_>) -> Vec<LogicalPlan> {
    let (mut seen, mut repeated) = (Vec::new(), Vec::new());
    note_aggregates(plan, &mut seen, &mut repeated);
    repeated.retain(|plan| {
        let is_volatile =
            plan.exists(|node| Ok(node.expressions().iter().any(|expr| expr.is_volatile()))).unwrap_or(true);
        let is_small =
            going_up(plan.clone(), facts, &|node, _| Ok(node)).is_ok_and(|(_, estimate)| estimate.rows <= MOST_ROWS);
        is_small && !is_volatile && !calls_subqueries(plan) && outer_references(plan).is_empty()
    });
    repeated
}

fn note_aggregates(plan: &LogicalPlan, seen: &mut Vec<LogicalPlan>, repeated: &mut Vec<LogicalPlan>) {
    let note = |node: &LogicalPlan| {
        if let LogicalPlan::Aggregate(_) = node {
            if seen.contains(node) {
                repeated.extend((!repeated.contains(node)).then(|| node.clone()));
                return Ok(TreeNodeRecursion::Jump);
            }
            seen.push(node.clone());
        }
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                called::<Subquery>(expr)
                    .iter()
                    .for_each(|(subquery, _)| note_aggregates(&subquery.plan, seen, repeated));
                Ok(TreeNodeRecursion::Continue)
            })
        })
    };
    plan.apply(note).expect("the visitor cannot fail");
}
