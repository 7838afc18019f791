//! `count(DISTINCT x)` as a grouping by `x`, below a plain count.
//!
//! DataFusion's own count keeps each group's values in a set, which cannot spill. Where several expressions are counted,
//! each row is copied once for each, with the others NULL. Aggregates that cannot be taken of their own results get a copy
//! of their own, in which all are NULL.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, lit, when};
use lakewire_values::{Result, Type, Value};

use crate::bind::{native_aggregate, plan};
use crate::kernels::Fold;
use crate::{IntoDataFusion, IntoSql, columns};

const COPY: &str = "distinct@copy";

pub(super) fn counts_to_groups(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |node| match &node {
        LogicalPlan::Aggregate(aggregate) if let Some(calls) = calls_to_split(aggregate) => {
            in_two_steps(aggregate, calls).map(Transformed::yes).external()
        }
        _ => Ok(Transformed::no(node)),
    };
    Ok(plan.transform_up(rewrite).sql()?.data)
}

fn as_fold(call: &AggregateFunction) -> Option<&Fold> {
    call.func.inner().downcast_ref()
}

/// All its calls, if one counts distinct values.
fn calls_to_split(aggregate: &Aggregate) -> Option<Vec<AggregateFunction>> {
    let known_call = |expr: &Expr| match expr.clone().unalias() {
        Expr::AggregateFunction(call) => {
            (as_fold(&call).is_some() || matches!(call.func.name(), "count" | "sum" | "min" | "max")).then_some(call)
        }
        _ => None,
    };
    let calls = aggregate.aggr_expr.iter().map(known_call).collect::<Option<Vec<_>>>()?;
    calls.iter().any(|call| call.params.distinct).then_some(calls)
}

fn counted_value(call: &AggregateFunction) -> Result<Expr> {
    let value = call.params.args[0].clone();
    match &call.params.filter {
        Some(filter) => when(filter.as_ref().clone(), value).end().sql(),
        None => Ok(value),
    }
}

fn is_copy(number: usize) -> Expr {
    plan::column(COPY).eq(lit(number as i32))
}

fn in_two_steps(aggregate: &Aggregate, calls: Vec<AggregateFunction>) -> Result<LogicalPlan> {
    let (mut values, mut partials, mut totals, mut results) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let (value_id, mut needs_own_copy) = (|number: usize| format!("distinct@{number}"), false);
    for (call, field) in calls.into_iter().zip(&aggregate.schema.fields()[aggregate.group_expr.len()..]) {
        let (name, partial) = (field.name(), plan::column(field.name()));
        if call.params.distinct {
            let value = counted_value(&call)?;
            let number = values.iter().position(|known| *known == value).unwrap_or(values.len());
            values.extend((number == values.len()).then_some(value));
            totals.push(native_aggregate(count_udaf(), vec![plan::column(&value_id(number))], None).alias(name));
            results.push(partial);
            continue;
        }
        // Floats that are added in the order of their rows give PostgreSQL's very digits.
        needs_own_copy |= as_fold(&call).is_some() || field.data_type().is_floating();
        let (function, filter) = match as_fold(&call) {
            Some(fold) => {
                (Fold::named("any_value", fold.result.clone(), fold.result.clone())?.into_udaf(), Some(is_copy(0)))
            }
            None if call.func.name() == "count" => (sum_udaf(), None),
            None => (call.func.clone(), None),
        };
        totals.push(native_aggregate(function, vec![partial.clone()], filter).alias(name));
        // Over no rows, an aggregate such as count is not NULL.
        let of_none = call.func.default_value(field.data_type()).sql()?;
        results.push(match of_none.is_null() || !aggregate.group_expr.is_empty() {
            true => partial,
            false => when(partial.clone().is_null(), lit(of_none)).otherwise(partial).sql()?.alias(name),
        });
        partials.push((call, name));
    }

    let (mut input, mut keys) = (Arc::unwrap_or_clone(aggregate.input.clone()), aggregate.group_expr.clone());
    let copies = usize::from(needs_own_copy) + values.len();
    if copies > 1 {
        input = with_copies(input, copies)?;
        keys.push(plan::column(COPY));
        for (number, value) in (usize::from(needs_own_copy)..).zip(&mut values) {
            *value = when(is_copy(number), value.clone()).end().sql()?;
        }
        for (call, _) in &mut partials {
            let filter = call.params.filter.take().into_iter().fold(is_copy(0), |is_first, own| is_first.and(*own));
            call.params.filter = Some(Box::new(filter));
        }
    }
    let value_ids = Vec::from_iter((0..values.len()).map(value_id));
    keys.extend(value_ids.iter().map(|id| plan::column(id)));
    let partials = partials.into_iter().map(|(call, name)| Expr::AggregateFunction(call).alias(name)).collect();
    let by_value = plan::aggregate(plan::extend(input, values.into_iter().zip(value_ids))?, keys, partials)?;

    let keys = plan::all_columns(&by_value)[..aggregate.group_expr.len()].to_vec();
    plan::project(plan::aggregate(by_value, keys.clone(), totals)?, [keys, results].concat())
}

/// Each row so many times, numbered in a further column.
fn with_copies(input: LogicalPlan, count: usize) -> Result<LogicalPlan> {
    let numbers = columns::scalar(Value::Array((0..count as i64).map(Value::Int).collect()), &Type::Int4.array())?;
    plan::unnest(plan::extend(input, [(lit(numbers), COPY.into())])?, &[COPY.into()], false)
}
