//! `count(DISTINCT x)` as a grouping by `x`, below a plain count.
//!
//! DataFusion's own count keeps each group's values in a set, which cannot spill. Where several expressions are counted,
//! each row is copied once for each, with the others NULL.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, lit, when};
use lakewire_values::{Result, Type, Value};

use super::IsLarge;
use crate::bind::{native_aggregate, plan};
use crate::kernels::Fold;
use crate::{IntoDataFusion, IntoSql, columns};

const COPY: &str = "distinct@copy";

pub(super) fn counts_to_groups(plan: LogicalPlan, is_large: IsLarge<'_>) -> Result<LogicalPlan> {
    let rewrite = |node| match &node {
        LogicalPlan::Aggregate(aggregate) if let Some(calls) = calls_to_split(aggregate, is_large) => {
            in_two_steps(aggregate, calls).map(Transformed::yes).external()
        }
        _ => Ok(Transformed::no(node)),
    };
    Ok(plan.transform_up(rewrite).sql()?.data)
}

/// All its calls, if one counts distinct values and the others can be taken of their own results.
fn calls_to_split(aggregate: &Aggregate, is_large: IsLarge<'_>) -> Option<Vec<AggregateFunction>> {
    let plain_call = |expr: &Expr| match expr.clone().unalias() {
        Expr::AggregateFunction(call) if call.func.inner().downcast_ref::<Fold>().is_none() => {
            matches!(call.func.name(), "count" | "sum" | "min" | "max").then_some(call)
        }
        _ => None,
    };
    let calls = aggregate.aggr_expr.iter().map(plain_call).collect::<Option<Vec<_>>>()?;
    // Floats that are added in the order of their rows give PostgreSQL's very digits.
    let results = &aggregate.schema.fields()[aggregate.group_expr.len()..];
    let adds_floats = results.iter().any(|result| result.data_type().is_floating());
    (calls.iter().any(|call| call.params.distinct) && (!adds_floats || is_large(&aggregate.input))).then_some(calls)
}

fn counted_value(call: &AggregateFunction) -> Result<Expr> {
    let value = call.params.args[0].clone();
    match &call.params.filter {
        Some(filter) => when(filter.as_ref().clone(), value).end().sql(),
        None => Ok(value),
    }
}

fn in_two_steps(aggregate: &Aggregate, calls: Vec<AggregateFunction>) -> Result<LogicalPlan> {
    let (mut values, mut partials, mut totals, mut results) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let value_id = |number: usize| format!("distinct@{number}");
    let names = aggregate.schema.fields()[aggregate.group_expr.len()..].iter().map(|field| field.name());
    for (call, name) in calls.into_iter().zip(names) {
        let (total, mut result) =
            (|function, of| native_aggregate(function, vec![of], None).alias(name), plan::column(name));
        if call.params.distinct {
            let value = counted_value(&call)?;
            let number = values.iter().position(|known| *known == value).unwrap_or(values.len());
            values.extend((number == values.len()).then_some(value));
            totals.push(total(count_udaf(), plan::column(&value_id(number))));
        } else if call.func.name() == "count" {
            totals.push(total(sum_udaf(), plan::column(name)));
            result = when(result.clone().is_null(), lit(0i64)).otherwise(result).sql()?.alias(name);
            partials.push((call, name));
        } else {
            totals.push(total(call.func.clone(), plan::column(name)));
            partials.push((call, name));
        }
        results.push(result);
    }

    let mut input = Arc::unwrap_or_clone(aggregate.input.clone());
    if values.len() > 1 {
        input = with_copies(input, values.len())?;
        let is_copy = |number: usize| plan::column(COPY).eq(lit(number as i32));
        for (number, value) in values.iter_mut().enumerate() {
            *value = when(is_copy(number), value.clone()).end().sql()?;
        }
        for (call, _) in &mut partials {
            let filter = call.params.filter.take().into_iter().fold(is_copy(0), |is_first, own| is_first.and(*own));
            call.params.filter = Some(Box::new(filter));
        }
    }
    let value_ids = Vec::from_iter((0..values.len()).map(value_id));
    let keys = aggregate.group_expr.iter().cloned().chain(value_ids.iter().map(|id| plan::column(id))).collect();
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
