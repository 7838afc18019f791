//! EXPLAIN of CREATE MATERIALIZED VIEW and of REFRESH.

use std::sync::Arc;

use lakewire_catalog::Change;
use lakewire_planner::bind_recompute;
use lakewire_planner::incremental::PlanDependencies;
use lakewire_values::{Error, Result, SqlState};

use super::choice::{RefreshPlan, obstacle};
use crate::datasets::Datasets;
use crate::datasets::refresh::{Request, Run};
use crate::runtime::Cancel;
use crate::transaction::Transaction;

/// What the refresh would do after these changes, which it leaves unmade.
pub(crate) fn explain_refresh(
    datasets: &Arc<Datasets>,
    transaction: &mut Transaction,
    cancel: &Cancel,
    request: Request,
    changes: Vec<Change>,
) -> Result<Vec<String>> {
    let before = transaction.savepoint();
    transaction.change(changes);
    let lines = Run::new(datasets, transaction, cancel, request).explain();
    transaction.roll_back_to(&before);
    lines
}

impl Run<'_> {
    fn explain(&mut self) -> Result<Vec<String>> {
        let view = self.request.dataset;
        let bound = self.bind(view, |context| bind_recompute(context, view))?;
        let (root, write) = (&bound.snapshot.root, bound.plan.writes.first());
        let plan = &write.ok_or_else(|| Error::internal("a view has no plan"))?.plan;
        let mut lines = vec![format!("Policy: {}", root.relation(view)?.policy.name())];
        match self.choose(&bound, plan) {
            Ok(choice) => {
                lines.push(match choice.way {
                    RefreshPlan::Skip => "This refresh: NO_OP, since no source has changed".into(),
                    RefreshPlan::Incremental => "This refresh: INCREMENTAL".into(),
                    RefreshPlan::Full(reason) => format!("This refresh: FULL, since {reason}"),
                });
                let (sources, is_known) = (&choice.sources, choice.sources.gap.is_none() && !bound.plan.conceals);
                for table in sources.versions.iter().map(|source| source.table).filter(|_| is_known) {
                    let changed =
                        sources.changes.get(&table).map(|change| change.files().map(|file| file.rows).sum::<i64>());
                    lines.extend(changed.map(|rows| format!("  {}: rows changed: {rows}", root.full_name(table))));
                }
            }
            Err(error)
                if matches!(error.state(), SqlState::FeatureNotSupported | SqlState::ObjectNotInPrerequisiteState) =>
            {
                lines.push(format!("This refresh: fails, since {}", error.message()));
            }
            Err(error) => return Err(error),
        }
        if let Some(reason) = PlanDependencies::of(plan).untracked {
            lines.push(format!("Can be incremental: no, since {reason}"));
            return Ok(lines);
        }
        let strategy = self.strategy(&bound, plan)?;
        let is_hopeless = strategy.is_hopeless(&bound.plan.tables);
        let verdict = match strategy.obstacles.is_empty() {
            true => "yes",
            false if is_hopeless => "no",
            false => "yes, until one of these tables changes",
        };
        lines.push(format!("Can be incremental: {verdict}"));
        lines.extend(strategy.obstacles.iter().map(|(table, reason)| format!("  {}", obstacle(root, *table, reason))));
        let steps = (1..).zip(&strategy.stages).filter(|_| !is_hopeless);
        lines.extend(steps.map(|(number, stage)| format!("  Step {number}: {}", stage.method())));
        Ok(lines)
    }
}
