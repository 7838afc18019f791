//! Handing the keys of a join's build side to the scans of its other side.
//!
//! They go down only where dropping all rows of a key changes nothing for the other keys.

use std::sync::Arc;

use datafusion::common::{JoinType, Result};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::UnionExec;

use crate::execute::planning::barrier::Barrier;
use crate::execute::scan::table::{KeySlot, TableScanExec};

type Plan = Arc<dyn ExecutionPlan>;

/// An expression over the build side, and where its values are awaited.
pub(super) type Awaited = (Arc<dyn PhysicalExpr>, KeySlot);

/// The probe side, with its scans waiting for keys.
pub(super) fn await_keys(join: &HashJoinExec) -> Result<(Plan, Vec<Awaited>)> {
    let keeps_unmatched =
        matches!(join.join_type(), JoinType::Right | JoinType::Full | JoinType::RightAnti | JoinType::RightMark);
    let (mut probe, mut awaited) = (join.right().clone(), Vec::new());
    if keeps_unmatched {
        return Ok((probe, awaited));
    }
    for (build, key) in join.on().iter().filter(|(build, _)| !is_volatile(build)) {
        let slot = KeySlot::default();
        if let Some(waiting) =
            column_of(key, &probe).map(|column| hand_down(&probe, column, &slot)).transpose()?.flatten()
        {
            probe = waiting;
            awaited.push((build.clone(), slot));
        }
    }
    Ok((probe, awaited))
}

/// The column of the input that has the expression's value.
fn column_of(expr: &Arc<dyn PhysicalExpr>, input: &Plan) -> Option<usize> {
    match expr.downcast_ref::<CastExpr>() {
        Some(cast) if cast.cast_type().is_integer() && cast.expr().data_type(&input.schema()).ok()?.is_integer() => {
            column_of(cast.expr(), input)
        }
        _ => expr.downcast_ref().map(Column::index),
    }
}

/// `None` if no scan takes them.
fn hand_down(node: &Plan, column: usize, keys: &KeySlot) -> Result<Option<Plan>> {
    if let Some(scan) = node.downcast_ref::<TableScanExec>() {
        return Ok(scan.with_keys(column, keys).map(|scan| Arc::new(scan) as _));
    }
    let (mut children, mut taken) = (Vec::from_iter(node.children().into_iter().cloned()), 0);
    for (child, column) in sources(node, column).into_iter().flatten() {
        if let Some(waiting) = hand_down(&children[child], column, keys)? {
            (children[child], taken) = (waiting, taken + 1);
        }
    }
    // Half of a key's rows could make an expression above fail, as a sum of zero does a division.
    let needed = if node.is::<UnionExec>() { children.len() } else { 1 };
    (taken >= needed).then(|| replace_children_if_necessary(node.clone(), children)).transpose()
}

/// The children that a column comes from, and its place in each.
fn sources(node: &Plan, column: usize) -> Option<Vec<(usize, usize)>> {
    let only = |column: usize| Some(vec![(0, column)]);
    if node.fetch().is_some() {
        None
    } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        let exprs = Some(projection.expr()).filter(|exprs| !exprs.iter().any(|item| is_volatile(&item.expr)))?;
        only(column_of(&exprs[column].expr, projection.input())?)
    } else if let Some(filter) = node.downcast_ref::<FilterExec>().filter(|filter| !is_volatile(filter.predicate())) {
        only(filter.projection().as_ref().map_or(column, |picked| picked[column]))
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let keys =
            Some(aggregate.group_expr()).filter(|keys| keys.is_single() && aggregate.limit_options().is_none())?;
        only(column_of(&keys.expr().get(column)?.0, aggregate.input())?)
    } else if let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
        join_sources(join, join.projection.as_ref().map_or(column, |picked| picked[column]))
    } else if node.is::<UnionExec>() {
        Some((0..node.children().len()).map(|child| (child, column)).collect())
    } else {
        let passes_rows = node.is::<RepartitionExec>()
            || node.is::<CoalescePartitionsExec>()
            || node.is::<CooperativeExec>()
            || node.is::<Barrier>();
        only(column).filter(|_| passes_rows)
    }
}

fn join_sources(join: &HashJoinExec, column: usize) -> Option<Vec<(usize, usize)>> {
    let (sides, width) = ([join.left(), join.right()], join.left().schema().fields().len());
    let (side, column) = match join.join_type() {
        JoinType::Inner | JoinType::Right if column >= width => (1, column - width),
        JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => (0, column),
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => (1, column),
        JoinType::Right | JoinType::Full => return None,
    };
    let mut sources = vec![(side, Some(column).filter(|column| *column < sides[side].schema().fields().len())?)];
    if matches!(join.join_type(), JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi) {
        let keys = join.on().iter().map(|(left, right)| [column_of(left, sides[0]), column_of(right, sides[1])]);
        sources.extend(keys.filter(|key| key[side] == Some(column)).filter_map(|key| Some((1 - side, key[1 - side]?))));
    }
    Some(sources)
}
