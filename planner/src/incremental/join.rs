//! The rule for joins.
//!
//! Every join but a full one treats each row of one side, its driver, alone. So its change is that of the driver joined to
//! the new other side, plus what the other side's change does to the driver's old rows. For an inner join the second part
//! is a join to that change. Otherwise the changed keys are joined as they were and as they are.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan};
use lakewire_values::Result;

use super::keys::Keys;
use super::linear::Delta;
use super::rows::{self, RowChange};
use super::{Maintainer, Step};

pub(super) fn side_keys(join: &Join, side: usize) -> Vec<Expr> {
    join.on.iter().map(|(left, right)| [left, right][side].clone()).collect()
}

pub(super) fn is_padded(join: &Join, side: usize) -> bool {
    join.join_type == JoinType::Full || join.join_type == [JoinType::Right, JoinType::Left][side]
}

pub(super) fn driver(join: &Join) -> usize {
    usize::from(matches!(
        join.join_type,
        JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark
    ))
}

/// The rows as they were before the change. A changed row of another key than theirs is harmless, since it has no partner.
fn undone(rows: &RecordBatch, change: &RowChange) -> Result<RecordBatch> {
    let added = rows::concatenate(&rows.schema(), &[rows.clone(), change.removed.clone()])?;
    Ok(RowChange { added, removed: change.added.clone() }.net()?.added)
}

impl Maintainer<'_> {
    pub(super) fn join_change(&mut self, node: &LogicalPlan, join: &Join) -> Step<Delta> {
        let (sides, driver) = ([join.left.as_ref(), join.right.as_ref()], driver(join));
        let (other, is_full) = (1 - driver, join.join_type == JoinType::Full);
        let mut changes = Vec::new();
        for side in sides {
            let delta = self.change(side)?;
            changes.push(self.collect(delta, side.schema())?);
        }
        let keys_of = |changed: &[usize], side: usize| {
            let values = |side: &usize| {
                let RowChange { added, removed } = &changes[*side];
                [added, removed].map(|rows| rows::evaluate(&side_keys(join, *side), sides[*side].schema(), rows))
            };
            let values = changed.iter().flat_map(values).collect::<Result<Vec<Vec<ArrayRef>>>>()?;
            Keys::new(&side_keys(join, side), &values)
        };
        let joined = |driving: &RecordBatch, partners: &RecordBatch| -> Result<Option<LogicalPlan>> {
            if !is_full && driving.num_rows() == 0 || join.join_type == JoinType::Inner && partners.num_rows() == 0 {
                return Ok(None);
            }
            let mut inputs =
                [rows::leaf(sides[driver].schema(), driving)?, rows::leaf(sides[other].schema(), partners)?];
            inputs.swap(0, driver);
            rows::with_inputs(node, inputs).map(Some)
        };

        let mut delta = Delta::default();
        if !is_full && !changes[driver].is_empty() {
            let partners = self.fetch(sides[other], &keys_of(&[driver], other)?)?;
            delta.added.extend(joined(&changes[driver].added, &partners)?);
            delta.removed.extend(joined(&changes[driver].removed, &partners)?);
        }
        let changed = if is_full { vec![driver, other] } else { vec![other] };
        if changed.iter().any(|side| !changes[*side].is_empty()) {
            let new_driving = self.fetch(sides[driver], &keys_of(&changed, driver)?)?;
            let old_driving = undone(&new_driving, &changes[driver])?;
            if join.join_type == JoinType::Inner {
                delta.added.extend(joined(&old_driving, &changes[other].added)?);
                delta.removed.extend(joined(&old_driving, &changes[other].removed)?);
            } else if is_full || old_driving.num_rows() > 0 {
                let partners = self.fetch(sides[other], &keys_of(&changed, other)?)?;
                delta.added.extend(joined(if is_full { &new_driving } else { &old_driving }, &partners)?);
                delta.removed.extend(joined(&old_driving, &undone(&partners, &changes[other])?)?);
            }
        }
        self.netted(delta, node.schema())
    }
}
