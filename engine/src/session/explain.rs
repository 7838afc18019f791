//! EXPLAIN.

use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use futures::TryStreamExt;
use lakewire_values::Result;

use crate::execute::Execution;
use crate::files::Row;

/// The logical plan, or with `analyze` or `verbose` the physical one.
pub(super) fn rows(execution: &Execution, plan: LogicalPlan, analyze: bool, verbose: bool) -> Result<Vec<Row>> {
    let (logical, physical) = execution.plan(plan)?;
    let text = if analyze {
        execution.cancel.wait(execution.run(physical.clone())?.try_for_each(async |_| Ok(())))??;
        DisplayableExecutionPlan::with_metrics(physical.as_ref()).indent(verbose).to_string()
    } else if verbose {
        DisplayableExecutionPlan::new(physical.as_ref()).indent(false).to_string()
    } else {
        logical.display_indent().to_string()
    };
    Ok(text.lines().map(|line| vec![line.to_owned().into()]).collect())
}
