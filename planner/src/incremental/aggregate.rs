//! The rule for aggregates whose results can be merged: the change is aggregated, and folded into the stored groups.
//!
//! Counts and exact sums take rows out as easily as in. A group that loses its least or its greatest value, or any
//! addend of a sum of floats, is stale, and is computed again from its rows.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int8Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DFSchema;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, AggregateUDF, Expr, LogicalPlan, Operator, lit, when};
use lakewire_values::Result;

use super::keys::Keys;
use super::rows::{self, RowChange};
use super::stages::Stage;
use super::{Maintainer, Step, Stop};
use crate::IntoSql;
use crate::bind::{native_aggregate, plan};
use crate::kernels::Fold;

const SIDE: &str = "side@";
const STORED: i8 = 0;
const GAINED: i8 = 1;
const LOST: i8 = -1;

pub(super) struct Merge {
    /// With the counts that merging needs, after its own calls.
    pub aggregate: Aggregate,
    parts: Vec<Part>,
    /// The call that counts a group's rows.
    rows: usize,
}

enum Part {
    Count,
    /// With the call that counts its addends, since a sum of none is NULL.
    Sum {
        addends: usize,
        is_exact: bool,
    },
    /// With how a value that beats another compares with it.
    Extreme(Arc<AggregateUDF>, Operator),
    /// A key that is grouped by another form of itself.
    Representative(Arc<AggregateUDF>),
}

impl Merge {
    /// The error is the name of a call that cannot be merged.
    pub fn new(aggregate: &Aggregate) -> Result<Result<Self, String>> {
        let (mut calls, mut parts) = (aggregate.aggr_expr.clone(), Vec::new());
        let place_of = |calls: &mut Vec<Expr>, count: Expr| {
            calls.iter().position(|call| call.clone().unalias() == count).unwrap_or_else(|| {
                calls.push(count.alias(format!("count@{}", calls.len())));
                calls.len() - 1
            })
        };
        let rows = place_of(&mut calls, native_aggregate(count_udaf(), vec![lit(1i64)], None));
        while let Some(call) = calls.get(parts.len()) {
            let Expr::AggregateFunction(AggregateFunction { func, params }) = call.clone().unalias_nested().data else {
                return Ok(Err(call.to_string()));
            };
            parts.push(match (func.inner().downcast_ref::<Fold>(), func.name()) {
                (Some(fold), _) if fold.is_representative => Part::Representative(func.clone()),
                (None, name) if params.distinct => return Ok(Err(format!("{name}(DISTINCT …)"))),
                (None, "count") => Part::Count,
                (None, "min") => Part::Extreme(func.clone(), Operator::LtEq),
                (None, "max") => Part::Extreme(func.clone(), Operator::GtEq),
                (None, "sum") => {
                    let ty = aggregate.schema.field(aggregate.group_expr.len() + parts.len()).data_type();
                    let count = native_aggregate(count_udaf(), params.args, params.filter.map(|filter| *filter));
                    Part::Sum { addends: place_of(&mut calls, count), is_exact: !ty.is_floating() }
                }
                (_, name) => return Ok(Err(name.to_owned())),
            });
        }
        let aggregate = Aggregate::try_new(aggregate.input.clone(), aggregate.group_expr.clone(), calls).sql()?;
        Ok(Ok(Self { aggregate, parts, rows }))
    }

    /// From partial results and their sides, each group's new row, and then whether it is stale.
    fn combine(&self, partials: LogicalPlan) -> Result<LogicalPlan> {
        let (columns, side) = (plan::all_columns(&partials), |side: i8| plan::column(SIDE).eq(lit(side)));
        let (keys, values) = columns.split_at(self.aggregate.group_expr.len());
        let (mut calls, mut stale) = (Vec::new(), vec![lit(false)]);
        let mut call = |function: &Arc<AggregateUDF>, value: Expr, filter| {
            let name = format!("merged@{}", calls.len());
            calls.push(native_aggregate(function.clone(), vec![value], filter).alias(&name));
            plan::column(&name)
        };
        let mut merged = Vec::new();
        for (part, value) in self.parts.iter().zip(values) {
            let signed = || when(side(LOST), -value.clone()).otherwise(value.clone()).sql();
            merged.push(match part {
                Part::Count | Part::Sum { is_exact: true, .. } => call(&sum_udaf(), signed()?, None),
                Part::Sum { .. } => {
                    stale.push(call(&count_udaf(), value.clone(), Some(side(LOST))).gt(lit(0i64)));
                    call(&sum_udaf(), value.clone(), None)
                }
                Part::Extreme(function, beats) => {
                    let [best, gained, lost] =
                        [!side(LOST), side(GAINED), side(LOST)].map(|side| call(function, value.clone(), Some(side)));
                    let is_best = |value| datafusion::logical_expr::binary_expr(value, *beats, best.clone());
                    stale.push(is_best(lost).is_true().and(is_best(gained).is_not_true()));
                    best
                }
                Part::Representative(function) => call(function, value.clone(), Some(!side(LOST))),
            });
        }
        let mut row = keys.to_vec();
        for (index, part) in self.parts.iter().enumerate() {
            row.push(match part {
                Part::Sum { addends, .. } => {
                    when(merged[*addends].clone().gt(lit(0i64)), merged[index].clone()).end().sql()?
                }
                _ => merged[index].clone(),
            });
        }
        let has_rows = merged[self.rows].clone().gt(lit(0i64));
        let groups = plan::aggregate(partials, keys.to_vec(), calls)?;
        row.push(plan::balanced(stale, Operator::Or));
        let row = row.into_iter().enumerate().map(|(index, expr)| expr.alias(format!("result@{index}"))).collect();
        plan::project(if keys.is_empty() { groups } else { plan::filter(groups, has_rows)? }, row)
    }
}

impl Maintainer<'_> {
    pub(super) fn merged_groups(&mut self, stage: &Stage, merge: &Merge) -> Step<RowChange> {
        let Aggregate { input, group_expr, schema, .. } = &merge.aggregate;
        let delta = self.change(input)?.try_map(|rows| rows::with_inputs(&stage.plan, [rows]))?;
        let partial = self.collect(delta, schema)?;
        if partial.is_empty() {
            return Ok(partial);
        }
        let key_values = |groups: &RecordBatch| groups.columns()[..group_expr.len()].to_vec();
        let key_columns = &plan::all_columns(&stage.plan)[..group_expr.len()];
        let changed = Keys::new(key_columns, &[&partial.added, &partial.removed].map(key_values))?;
        let removed = self.fetch(&stage.state.rows, &changed)?;
        let partials = with_sides([(&removed, STORED), (&partial.added, GAINED), (&partial.removed, LOST)])?;
        let merged = self.rows(merge.combine(partials)?)?;

        let (columns, is_stale) = merged.columns().split_at(schema.fields().len());
        let (groups, is_stale) =
            (rows::batch(&removed.schema(), columns.to_vec(), merged.num_rows())?, is_stale[0].as_boolean());
        let mut added = rows::select(&groups, is_stale.values().iter().map(|is_stale| !is_stale))?;
        if is_stale.true_count() > 0 {
            if group_expr.is_empty() {
                return Err(Stop::Recompute(
                    "an aggregate without GROUP BY lost its minimum, its maximum or part of a sum of floats, and must read its input again".into(),
                ));
            }
            let stale = Keys::new(group_expr, &[key_values(&rows::select(&groups, is_stale.values())?)])?;
            added = rows::concatenate(&removed.schema(), &[added, self.recomputed(stage, &stale)?])?;
        }
        Ok(RowChange { added, removed }.net()?)
    }
}

fn with_sides(parts: [(&RecordBatch, i8); 3]) -> Result<LogicalPlan> {
    let all = rows::concatenate(&parts[0].0.schema(), &parts.map(|(rows, _)| rows.clone()))?;
    let sides = parts.iter().flat_map(|(rows, side)| std::iter::repeat_n(*side, rows.num_rows()));
    let columns = [all.columns(), &[Arc::new(Int8Array::from_iter_values(sides)) as ArrayRef]].concat();
    let field =
        |(index, column): (usize, &ArrayRef)| Field::new(format!("part@{index}"), column.data_type().clone(), true);
    let fields = all.columns().iter().enumerate().map(field).chain([Field::new(SIDE, DataType::Int8, true)]);
    let schema = DFSchema::try_from(Schema::new(Vec::from_iter(fields))).sql()?;
    rows::leaf(&schema, &rows::batch(schema.inner(), columns, all.num_rows())?)
}
