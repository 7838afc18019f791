//! Percentiles and the mode: PostgreSQL's, which are given sorted rows, and Databricks', which sort their own.

use super::column;
use crate::datetime::interval;
use crate::functions::formatting::general_float;
use crate::functions::{Group, Table};
use crate::{Result, Value, bail, compare};

pub(super) fn register(table: &mut Table) {
    for signature in [
        "percentile_cont(float8, float8) float8",
        "percentile_cont(float8, interval) interval",
        "percentile_cont(float8[], float8) float8[]",
        "percentile_cont(float8[], interval) interval[]",
    ] {
        table.ordered_set(signature, |g| {
            percentiles(column(g, 0).next(), &column(g, 1).collect::<Vec<_>>(), continuous)
        });
    }
    for signature in
        ["percentile_disc(float8, anyelement) anyelement", "percentile_disc(float8[], anyelement) anyarray"]
    {
        table.ordered_set(signature, |g| percentiles(column(g, 0).next(), &column(g, 1).collect::<Vec<_>>(), discrete));
    }
    table.ordered_set("mode(anyelement) anyelement", mode);

    for signature in ["median(float8) float8", "median(interval) interval"] {
        table.aggregate(signature, |g| super::unless_empty(g, || continuous(&sorted(g), 0.5)));
    }
    for signature in [
        "percentile(float8, float8) float8",
        "percentile(interval, float8) interval",
        "percentile(float8, float8[]) float8[]",
        "percentile(interval, float8[]) interval[]",
    ] {
        table.aggregate(signature, |g| percentiles(column(g, 1).next(), &sorted(g), continuous));
    }
}

/// Finds one percentile of values that are sorted and not empty.
type Method = for<'a> fn(&[&Value<'a>], f64) -> Result<Value<'a>>;

fn sorted<'a>(group: &Group<'a>) -> Vec<&'a Value<'a>> {
    let mut values: Vec<_> = column(group, 0).collect();
    values.sort_by(|left, right| compare::compare(left, right, &group.types[0]));
    values
}

/// The result has the shape of `fractions`, which is absent if there are no rows.
fn percentiles<'a>(fractions: Option<&Value<'_>>, values: &[&Value<'a>], method: Method) -> Result<Value<'a>> {
    match fractions {
        Some(Value::Float(fraction @ 0.0..=1.0)) => method(values, *fraction),
        Some(Value::Float(other)) => {
            bail!(NumericValueOutOfRange, "percentile value {} is not between 0 and 1", general_float(*other))
        }
        Some(Value::Array(fractions)) => {
            let results = fractions.iter().map(|fraction| percentiles(Some(fraction), values, method));
            results.collect::<Result<_>>().map(Value::Array)
        }
        _ => Ok(Value::Null),
    }
}

fn discrete<'a>(values: &[&Value<'a>], fraction: f64) -> Result<Value<'a>> {
    let rank = (fraction * values.len() as f64).ceil() as usize;
    Ok(values[rank.saturating_sub(1)].clone())
}

fn continuous<'a>(values: &[&Value<'a>], fraction: f64) -> Result<Value<'a>> {
    let position = fraction * (values.len() - 1) as f64;
    let weight = position.fract();
    Ok(match (values[position as usize], values[position.ceil() as usize]) {
        (Value::Float(low), Value::Float(high)) if weight > 0.0 => (low + weight * (high - low)).into(),
        (Value::Interval(low), Value::Interval(high)) if weight > 0.0 => {
            interval::add(interval::multiply(interval::subtract(*high, *low)?, weight)?, *low)?.into()
        }
        (exact, _) => exact.clone(),
    })
}

/// The first of the longest runs.
fn mode<'a>(group: &Group<'a>) -> Result<Value<'a>> {
    let runs = group.rows.chunk_by(|left, right| compare::compare(&left[0], &right[0], &group.types[0]).is_eq());
    Ok(runs.rev().max_by_key(|run| run.len()).map_or(Value::Null, |run| run[0][0].clone()))
}
