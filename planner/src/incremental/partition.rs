//! The rule for windows, and for aggregates that cannot be merged: each partition with a changed row is computed again.

use datafusion::arrow::array::RecordBatch;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::keys::Keys;
use super::rows::{self, RowChange};
use super::stages::Stage;
use super::{Maintainer, Step};

/// What a stage's rows are partitioned by, over the input of its operator and over its result.
pub(super) struct PartitionKeys {
    pub input: Vec<Expr>,
    pub result: Vec<Expr>,
}

/// A stage may end in a filter, so that the best few rows of each partition are all that it stores.
pub(super) fn operator_input(stage: &LogicalPlan) -> &LogicalPlan {
    match stage {
        LogicalPlan::Filter(filter) => operator_input(&filter.input),
        operator => operator.inputs()[0],
    }
}

fn over(stage: &LogicalPlan, input: LogicalPlan) -> lakewire_values::Result<LogicalPlan> {
    let input = if let LogicalPlan::Filter(filter) = stage { over(&filter.input, input)? } else { input };
    rows::with_inputs(stage, [input])
}

impl Maintainer<'_> {
    pub(super) fn recomputed_partitions(&mut self, stage: &Stage, keys: &PartitionKeys) -> Step<RowChange> {
        let input = operator_input(&stage.plan);
        let delta = self.change(input)?;
        let change = self.collect(delta, input.schema())?.net()?;
        let values = [&change.added, &change.removed].map(|rows| rows::evaluate(&keys.input, input.schema(), rows));
        let values = values.into_iter().collect::<Result<Vec<_>, _>>()?;
        let added = self.recomputed(stage, &Keys::new(&keys.input, &values)?)?;
        let removed = self.fetch(&stage.state.rows, &Keys::new(&keys.result, &values)?)?;
        Ok(RowChange { added, removed }.net()?)
    }

    /// The keys are over the operator's input.
    pub(super) fn recomputed(&mut self, stage: &Stage, keys: &Keys) -> Step<RecordBatch> {
        let input = self.matching(operator_input(&stage.plan), keys)?;
        self.rows(over(&stage.plan, input)?)
    }
}
