//! DataFusion computes a join's keys as columns named for their text. That text shows no types, so two keys such as
//! `x::int` and `x::text` would get one name.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use lakewire_values::Result;

use crate::bind::plan;
use crate::{IntoDataFusion, IntoSql};

pub(super) fn tell_keys_apart(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rename = |node| match node {
        LogicalPlan::Join(join) if has_namesakes(&join) => with_named_keys(join).map(Transformed::yes).external(),
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up(rename).sql()?.data)
}

fn has_namesakes(join: &Join) -> bool {
    let mut by_name = HashMap::new();
    let mut keys = join.on.iter().flat_map(|(left, right)| [left, right]);
    join.on.len() > 1
        && keys.any(|key| by_name.insert(key.schema_name().to_string(), key).is_some_and(|other| other != key))
}

fn with_named_keys(join: Join) -> Result<LogicalPlan> {
    let columns = join.schema.columns().into_iter().map(Expr::Column).collect();
    let (left_keys, right_keys) = join.on.into_iter().unzip();
    let (left, left_keys) = computing(join.left, left_keys, "left")?;
    let (right, right_keys) = computing(join.right, right_keys, "right")?;
    let on = left_keys.into_iter().zip(right_keys).collect();
    let Join { filter, join_type, join_constraint, null_equality, null_aware, .. } = join;
    let named = Join::try_new(left, right, on, filter, join_type, join_constraint, null_equality, null_aware).sql()?;
    plan::project(LogicalPlan::Join(named), columns)
}

/// The input with a column for each key, and those columns.
fn computing(input: Arc<LogicalPlan>, keys: Vec<Expr>, side: &str) -> Result<(Arc<LogicalPlan>, Vec<Expr>)> {
    let ids = Vec::from_iter((0..keys.len()).map(|number| format!("{side}_key@{number}")));
    let columns = ids.iter().map(|id| plan::column(id)).collect();
    Ok((Arc::new(plan::extend(Arc::unwrap_or_clone(input), keys.into_iter().zip(ids))?), columns))
}
