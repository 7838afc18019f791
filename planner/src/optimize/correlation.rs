//! Lifting the conditions that tie a subquery to its outer query out of its plan.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator};
use lakewire_values::Result;

use crate::IntoSql;
use crate::bind::plan;
use crate::kernels::{Subquery, outer_references};

pub(super) fn is_correlated(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(matches!(expr, Expr::OuterReferenceColumn(..)))).unwrap_or(true)
}

/// A plan that uses no outer value, and the conditions on its rows that did. `None` if they cannot be parted.
pub(super) fn pull_up(node: &LogicalPlan) -> Result<Option<(LogicalPlan, Vec<Expr>)>> {
    if outer_references(node).is_empty() {
        return Ok(Some((node.clone(), Vec::new())));
    }
    let Some((input, mut pulled)) = node.inputs().first().map(|input| pull_up(input)).transpose()?.flatten() else {
        return Ok(None);
    };
    let mut local = |condition: Option<&Expr>| {
        let conjuncts = condition.cloned().map(split_conjunction_owned).unwrap_or_default();
        let (correlated, local): (Vec<_>, Vec<_>) = conjuncts.into_iter().partition(is_correlated);
        pulled.extend(correlated);
        (!local.is_empty()).then(|| plan::balanced(local, Operator::And))
    };
    let parted = match node {
        LogicalPlan::Filter(filter) => local(Some(&filter.predicate)).into_iter().try_fold(input, plan::filter)?,
        LogicalPlan::Projection(projection) if !projection.expr.iter().any(is_correlated) => {
            plan::project_with(input, projection.expr.clone(), &pulled)?
        }
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
            let Some((right, more)) = pull_up(&join.right)? else { return Ok(None) };
            let on = local(join.filter.as_ref());
            pulled.extend(more);
            plan::join(input, right, JoinType::Inner, on)?
        }
        LogicalPlan::Join(join)
            if join.join_type == JoinType::Left
                && outer_references(&join.right).is_empty()
                && !join.filter.iter().any(is_correlated) =>
        {
            plan::join(input, join.right.as_ref().clone(), JoinType::Left, join.filter.clone())?
        }
        _ => return Ok(None),
    };
    Ok(Some((parted, pulled)))
}

/// Puts the call's arguments in place of the outer references that they stand for.
pub(super) fn bring_in(expr: Expr, subquery: &Subquery, args: &[Expr]) -> Result<Expr> {
    let replace = |expr| match &expr {
        Expr::OuterReferenceColumn(_, column) => {
            match subquery.parameters.iter().position(|parameter| parameter == column) {
                Some(index) => Ok(Transformed::yes(args[index].clone())),
                None => Ok(Transformed::no(expr)),
            }
        }
        _ => Ok(Transformed::no(expr)),
    };
    Ok(expr.transform_up(replace).sql()?.data)
}

/// The inner and the outer side of an equality between the two queries.
pub(super) fn sides(condition: &Expr) -> Option<(Expr, Expr)> {
    let Expr::BinaryExpr(equality) = condition else { return None };
    let orders = [(&equality.left, &equality.right), (&equality.right, &equality.left)];
    let (inner, outer) = orders.into_iter().find(|(inner, outer)| !is_correlated(inner) && !outer.any_column_refs())?;
    (equality.op == Operator::Eq).then(|| (inner.as_ref().clone(), outer.as_ref().clone()))
}
