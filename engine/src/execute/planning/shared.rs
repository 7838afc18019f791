//! Computing an aggregate once that a query reads more than once, as through WITH.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use lakewire_planner::IntoSql;
use lakewire_planner::optimize::{Facts, repeated_aggregates};
use lakewire_values::{Error, Result};

use crate::execute::scan::streams::Streams;
use crate::execute::{Execution, Planned};

const LABEL: &str = "Computed once";

impl Execution {
    /// A subquery is planned later by the same execution, and then finds what its query has shared.
    pub(crate) fn share_repeats(&self, plan: LogicalPlan, facts: Facts<'_>) -> Result<LogicalPlan> {
        for repeated in repeated_aggregates(&plan, facts) {
            if self.stand_in(&repeated).is_none() {
                let stand_in = self.once(repeated.clone())?;
                self.shared.lock().push((repeated, stand_in));
            }
        }
        let replace = |node| {
            Ok(self
                .stand_in(&node)
                .map_or(Transformed::no(node), |part| Transformed::new(part, true, TreeNodeRecursion::Jump)))
        };
        Ok(plan.transform_down(replace).sql()?.data)
    }

    fn stand_in(&self, node: &LogicalPlan) -> Option<LogicalPlan> {
        self.shared.lock().iter().find(|(known, _)| known == node).map(|(_, stand_in)| stand_in.clone())
    }

    /// It runs when it is first read, which may be after this execution is gone.
    fn once(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let own = Execution::new(&self.executor, self.snapshot.clone(), self.cancel.clone(), self.env.clone());
        let (logical, physical) = own.plan(plan)?;
        let ((scans, elsewhere), counted) = (own.scans.lock().clone(), &mut *self.scans.lock());
        counted.0.extend(scans);
        counted.1 += elsewhere;
        let schema = physical.schema();
        let rows = async move { own.run(physical)?.try_collect::<Vec<_>>().await }.boxed().shared();
        let read =
            move |_| rows.clone().map_ok(|rows| stream::iter(rows).map(Ok::<_, Error>)).try_flatten_stream().boxed();
        let physical = Arc::new(Streams::new(LABEL.into(), schema, 1, read));
        Ok(Planned { label: LABEL.into(), logical, physical }.into_plan())
    }
}
