//! Reading only those rows of a plan that have certain keys.
//!
//! The keys sink as far as they can, and become bounds by which a scan skips files and pages. At a join they go to one
//! side, whose rows then give the keys for the other.

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, TableScan};

use super::join::{is_padded, side_keys};
use super::keys::{Key, Keys};
use super::stages::is_linear;
use super::{Maintainer, Step, rows};
use crate::bind::plan;
use crate::kernels::can_fail;

/// Whether it can be computed for the rows of `input`, even those that the plan would go on to drop.
fn can_sink(expr: &Expr, input: &LogicalPlan) -> bool {
    !can_fail(expr)
        && expr.any_column_refs()
        && expr.column_refs().iter().all(|column| input.schema().has_column(column))
}

impl Maintainer<'_> {
    pub(super) fn matching(&mut self, node: &LogicalPlan, keys: &Keys) -> Step<LogicalPlan> {
        match keys.0.first() {
            None => return Ok(node.clone()),
            Some(key) if key.values.is_empty() => {
                return Ok(rows::leaf(node.schema(), &RecordBatch::new_empty(rows::schema_of(node.schema())))?);
            }
            Some(_) => {}
        }
        let (narrowed, is_exact) = match node {
            LogicalPlan::TableScan(scan) => {
                self.seeks_few_keys = keys.are_few()?;
                let filters = [scan.filters.clone(), keys.bounds()?].concat();
                (LogicalPlan::TableScan(TableScan { filters, ..scan.clone() }), false)
            }
            LogicalPlan::Projection(projection) => {
                let input = self.matching(&projection.input, &keys.through(node.schema(), &projection.expr)?)?;
                (rows::with_inputs(node, [input])?, true)
            }
            LogicalPlan::Union(union) => {
                let branch = |input: &_| self.matching(input, &keys.through(node.schema(), &plan::all_columns(input))?);
                let branches = union.inputs.iter().map(AsRef::as_ref).map(branch).collect::<Step<Vec<_>>>()?;
                (rows::with_inputs(node, branches)?, true)
            }
            LogicalPlan::Join(join) => self.matching_pairs(node, join, keys)?,
            _ if is_linear(node) => {
                let lists = if let LogicalPlan::Unnest(unnest) = node { &unnest.exec_columns[..] } else { &[] };
                let is_listed = |expr: &Expr| expr.column_refs().iter().any(|column| lists.contains(column));
                let sunk = keys.only(|Key { expr, .. }| can_sink(expr, node.inputs()[0]) && !is_listed(expr));
                (rows::with_inputs(node, [self.matching(node.inputs()[0], &sunk)?])?, keys.are_all_in(&sunk))
            }
            _ => (node.clone(), false),
        };
        Ok(if is_exact { narrowed } else { keys.filter(narrowed)? })
    }

    /// With whether it has only rows that match.
    fn matching_pairs(&mut self, node: &LogicalPlan, join: &Join, keys: &Keys) -> Step<(LogicalPlan, bool)> {
        let sides = [join.left.as_ref(), join.right.as_ref()];
        // On a side that may be padded with NULLs, a key must be one that no padded row can have.
        let sunk = [0, 1].map(|side| {
            keys.only(|Key { expr, values, reach }| {
                can_sink(expr, sides[side])
                    && (!is_padded(join, side)
                        || matches!(expr, Expr::Column(_)) && reach.is_none() && values.null_count() == 0)
            })
        });
        let first = usize::from(sunk[1].0.len() > sunk[0].0.len());
        if sunk[first].0.is_empty() {
            return Ok((node.clone(), false));
        }
        let found = self.fetch(sides[first], &sunk[first])?;
        let values = rows::evaluate(&side_keys(join, first), sides[first].schema(), &found)?;
        let partners = self.matching(sides[1 - first], &Keys::new(&side_keys(join, 1 - first), &[values])?)?;
        let mut inputs = [rows::leaf(sides[first].schema(), &found)?, partners];
        inputs.swap(0, first);
        Ok((rows::with_inputs(node, inputs)?, keys.are_all_in(&sunk[first]) && !is_padded(join, first)))
    }

    pub(super) fn fetch(&mut self, node: &LogicalPlan, keys: &Keys) -> Step<RecordBatch> {
        let plan = self.matching(node, keys)?;
        self.rows(plan)
    }
}
