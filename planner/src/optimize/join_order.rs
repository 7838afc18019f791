//! The order of inner and semi joins: again and again, the one with the smallest result.
//!
//! A join whose condition can fail stays where it was written, since elsewhere it would see other rows.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, NullEquality, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Join, JoinConstraint, JoinType, LogicalPlan, Operator};

use super::estimate::{Estimate, Facts, going_up, without_bounds};
use crate::bind::plan;
use crate::kernels::can_fail;
use crate::{Fence, IntoDataFusion};

/// The search takes the cube of this.
const MOST_PARTS: usize = 32;
/// A semi join that keeps more than this share is not worth doing before the others.
const SELECTIVE: f64 = 0.5;

pub(super) fn order_joins(plan: LogicalPlan, facts: Facts<'_>) -> Result<LogicalPlan> {
    let reorder = |node: LogicalPlan| {
        let mut written = Written::default();
        match &node {
            LogicalPlan::Join(join) if is_movable(join) => written.gather(&node),
            _ if Fence::of(&node).is_some_and(|fence| fence.opaque) => {
                let ordered =
                    node.map_children(|input| order_joins(input, &without_bounds(facts)).map(Transformed::yes))?;
                return Ok(Transformed::new(ordered.data, true, TreeNodeRecursion::Jump));
            }
            _ => return Ok(Transformed::no(node)),
        }
        if !written.can_be_ordered() {
            return Ok(Transformed::no(node));
        }
        let ordered = plan::project(written.order(facts)?, plan::all_columns(&node)).external()?;
        Ok(Transformed::new(ordered, true, TreeNodeRecursion::Jump))
    };
    Ok(plan.transform_down(reorder)?.data)
}

fn is_movable(join: &Join) -> bool {
    let is_simple = |key: &Expr| key.column_refs().len() == 1 && !can_fail(key);
    matches!(join.join_type, JoinType::Inner | JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNothing
        && !join.null_aware
        && join.on.iter().all(|(left, right)| is_simple(left) && is_simple(right))
        && !join.filter.iter().any(can_fail)
}

/// A tree of joins, taken apart.
#[derive(Default)]
struct Written {
    inputs: Vec<LogicalPlan>,
    conditions: Conditions,
    /// Semi and anti joins, whose left sides are to be replaced.
    tests: Vec<Join>,
}

#[derive(Default)]
struct Conditions {
    keys: Vec<(Expr, Expr)>,
    others: Vec<Expr>,
}

struct Part {
    plan: LogicalPlan,
    estimate: Estimate,
}

impl Written {
    fn gather(&mut self, node: &LogicalPlan) {
        match node {
            LogicalPlan::Join(join) if is_movable(join) => {
                self.gather(&join.left);
                if join.join_type != JoinType::Inner {
                    return self.tests.push(join.clone());
                }
                self.gather(&join.right);
                self.conditions.keys.extend_from_slice(&join.on);
                self.conditions.others.extend(join.filter.iter().flat_map(split_conjunction).cloned());
            }
            LogicalPlan::Projection(picked) if picked.expr.iter().all(|expr| matches!(expr, Expr::Column(_))) => {
                self.gather(&picked.input)
            }
            _ => self.inputs.push(node.clone()),
        }
    }

    /// Two reads of one common table may share names that a projection had kept apart.
    fn can_be_ordered(&self) -> bool {
        let (sides, mut names) = (self.tests.iter().map(|test| test.right.as_ref()), HashSet::new());
        (3..=MOST_PARTS).contains(&(self.inputs.len() + self.tests.len()))
            && (self.inputs.iter().chain(sides))
                .flat_map(|input| input.schema().fields())
                .all(|field| names.insert(field.name()))
    }

    fn order(self, facts: Facts<'_>) -> Result<LogicalPlan> {
        let Self { inputs, mut conditions, tests } = self;
        let part = |plan| {
            let (plan, estimate) = going_up(order_joins(plan, facts)?, facts, &|node, _| Ok(node))?;
            Result::Ok(Part { plan, estimate })
        };
        let mut parts = inputs.into_iter().map(part).collect::<Result<Vec<_>>>()?;
        let with_side = |test: Join| Ok((part(test.right.as_ref().clone())?, test));
        let mut tests = tests.into_iter().map(with_side).collect::<Result<Vec<_>>>()?;
        while let Some((rows, left, right)) = conditions.best_pair(&parts) {
            match best_test(&parts, &tests).filter(|(kept, ..)| *kept < rows) {
                Some((_, tested, test)) => parts[tested] = parts[tested].tested(tests.remove(test))?,
                None => {
                    let other = parts.remove(right);
                    parts[left] = conditions.join(&parts[left], other)?;
                }
            }
        }
        Ok(tests.into_iter().try_fold(parts.remove(0), |whole, test| whole.tested(test))?.plan)
    }
}

/// The rows that it keeps, the part, and the test.
fn best_test(parts: &[Part], tests: &[(Part, Join)]) -> Option<(f64, usize, usize)> {
    let rated = tests.iter().enumerate().filter_map(|(number, (side, test))| {
        let used = || test.on.iter().map(|(key, _)| key).chain(&test.filter).flat_map(Expr::column_refs);
        let tested = parts.iter().position(|part| used().all(|column| part.has(column) || side.has(column)))?;
        let share = side.estimate.coverage(test);
        (test.join_type == JoinType::LeftSemi && share < SELECTIVE).then_some((
            parts[tested].estimate.rows * share,
            tested,
            number,
        ))
    });
    rated.min_by(|left, right| left.0.total_cmp(&right.0))
}

impl Conditions {
    /// The rows of their join, and the two parts. Those that share a key come before all others.
    fn best_pair(&self, parts: &[Part]) -> Option<(f64, usize, usize)> {
        let pairs = (0..parts.len()).flat_map(|right| (0..right).map(move |left| (left, right)));
        let rated = pairs.map(|(left, right)| {
            let keys: Vec<_> = self.keys.iter().filter_map(|key| parts[left].key_to(&parts[right], key)).collect();
            let is_filtered = self.others.iter().any(|other| parts[left].can_test_with(&parts[right], other));
            let rows = parts[left].estimate.matches(&parts[right].estimate, &keys);
            ((keys.is_empty(), keys.is_empty() && !is_filtered), (rows, left, right))
        });
        rated
            .min_by(|(left, one), (right, other)| left.cmp(right).then(one.0.total_cmp(&other.0)))
            .map(|(_, pair)| pair)
    }

    /// Uses up those that the two can test.
    fn join(&mut self, left: &Part, right: Part) -> Result<Part> {
        let mut on = Vec::new();
        self.keys.retain(|key| left.key_to(&right, key).map(|key| on.push(key)).is_none());
        let others: Vec<_> = self.others.extract_if(.., |other| left.can_test_with(&right, other)).collect();
        let filter = (!others.is_empty()).then(|| plan::balanced(others, Operator::And));
        left.joined(right, on, filter, JoinType::Inner)
    }
}

impl Part {
    fn has(&self, column: &Column) -> bool {
        self.plan.schema().has_column(column)
    }

    fn can_test_with(&self, other: &Self, condition: &Expr) -> bool {
        condition.column_refs().into_iter().all(|column| self.has(column) || other.has(column))
    }

    /// With this part's side first.
    fn key_to(&self, other: &Self, (left, right): &(Expr, Expr)) -> Option<(Expr, Expr)> {
        let is_of = |part: &Self, key: &Expr| key.column_refs().into_iter().all(|column| part.has(column));
        let ways = [(left, right), (right, left)];
        let (own, theirs) = ways.into_iter().find(|(own, theirs)| is_of(self, own) && is_of(other, theirs))?;
        Some((own.clone(), theirs.clone()))
    }

    fn tested(&self, (side, test): (Self, Join)) -> Result<Self> {
        self.joined(side, test.on, test.filter, test.join_type)
    }

    fn joined(&self, right: Self, on: Vec<(Expr, Expr)>, filter: Option<Expr>, kind: JoinType) -> Result<Self> {
        let (sides, nulls) = ((Arc::new(self.plan.clone()), Arc::new(right.plan)), NullEquality::NullEqualsNothing);
        let join = Join::try_new(sides.0, sides.1, on, filter, kind, JoinConstraint::On, nulls, false)?;
        Ok(Self { estimate: self.estimate.joined(&right.estimate, &join), plan: LogicalPlan::Join(join) })
    }
}
