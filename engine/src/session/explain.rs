//! EXPLAIN.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use futures::{StreamExt, TryStreamExt};
use lakewire_catalog::Id;
use lakewire_planner::Fence;
use lakewire_planner::optimize::Expected;
use lakewire_values::Result;

use crate::execute::{Execution, FenceExec, Planned, SpreadExec, extension};
use crate::runtime::Row;

/// The logical plan, or with `analyze` or `verbose` the physical one.
pub(super) fn rows(
    execution: &Execution,
    plan: LogicalPlan,
    views: &[Id],
    analyze: bool,
    verbose: bool,
) -> Result<Vec<Row>> {
    let (logical, physical) = execution.plan(plan)?;
    let physical = if analyze {
        let mut running = execution.start(physical)?;
        execution.cancel.wait(running.by_ref().try_for_each(async |_| Ok(())))??;
        running.plan().clone()
    } else {
        execution.prepared(physical)?
    };
    let rewrite = |view: &Id| {
        vec![format!("Rewritten to read the materialized view {}", execution.snapshot.root.full_name(*view)).into()]
    };
    let mut lines = Vec::from_iter(views.iter().map(rewrite));
    if analyze || verbose {
        let step = |node: &Arc<dyn ExecutionPlan>| {
            let shown = if analyze { DisplayableExecutionPlan::with_metrics } else { DisplayableExecutionPlan::new };
            let is_opaque = node.downcast_ref::<FenceExec>().is_some_and(|fence| fence.opaque);
            let inputs = node.children().into_iter().chain(node.downcast_ref().map(SpreadExec::stages));
            (shown(node.as_ref()).one_line().to_string(), inputs.filter(|_| !is_opaque).cloned().collect())
        };
        outline(&physical, 0, &step, &mut lines);
    } else {
        let step = |node: &LogicalPlan| {
            let is_opaque = Fence::of(node).is_some_and(|fence| fence.opaque);
            let inputs = node.inputs().into_iter().chain(extension(node).map(|part: &Planned| &part.logical));
            // An estimate may tell of rows that the reader cannot see.
            let inputs = inputs.map(|input| extension::<Expected>(input).map_or(input, |_| input.inputs()[0]));
            (node.display().to_string(), inputs.filter(|_| !is_opaque).cloned().collect())
        };
        outline(&logical, 0, &step, &mut lines);
    }
    Ok(lines)
}

/// `step` gives a node's text, and those of its inputs that the reader may see.
fn outline<N>(node: &N, depth: usize, step: &impl Fn(&N) -> (String, Vec<N>), lines: &mut Vec<Row>) {
    let (text, inputs) = step(node);
    lines.extend(text.lines().map(|line| vec![format!("{}{line}", "  ".repeat(depth)).into()]));
    inputs.iter().for_each(|input| outline(input, depth + 1, step, lines));
}
