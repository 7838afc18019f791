//! Means of floats, variances, and linear regression.

use bigdecimal::{BigDecimal, Zero};

use super::{count, exact_sum};
use crate::functions::{Group, Table};
use crate::{Digits, Result, Value, bail, numeric};

pub(super) fn register(table: &mut Table) {
    for signature in ["avg(float4) float8", "avg(float8) float8"] {
        table.aggregate(signature, |g| super::unless_empty(g, || Ok(moments(g)?.0 / count(g) as f64)));
    }
    register_spreads(table);
    register_regression(table);
}

fn register_spreads(table: &mut Table) {
    macro_rules! spread {
        ($name:literal, $lost:expr, $measure:expr) => {
            spread!($name, "numeric", ["int2", "int4", "int8", "numeric"], |g| exact_spread(g, $lost, $measure));
            spread!($name, "float8", ["float4", "float8"], |g| float_spread(g, $lost, $measure));
        };
        ($name:literal, $result:literal, [$($ty:literal),+], $body:expr) => {
            for signature in [$(concat!($name, "(", $ty, ") ", $result)),+] {
                table.aggregate(signature, $body);
            }
        };
    }
    spread!("variance", SAMPLE, Measure::Variance);
    spread!("var_samp", SAMPLE, Measure::Variance);
    spread!("var_pop", POPULATION, Measure::Variance);
    spread!("stddev", SAMPLE, Measure::Deviation);
    spread!("stddev_samp", SAMPLE, Measure::Deviation);
    spread!("stddev_pop", POPULATION, Measure::Deviation);
}

fn register_regression(table: &mut Table) {
    macro_rules! regression {
        ($name:literal, $formula:expr) => {
            table.aggregate(concat!($name, "(float8, float8) float8"), |g| regress(g, $formula))
        };
    }
    table.aggregate("regr_count(float8, float8) int8", |g| Ok(count(g).into()));
    regression!("regr_avgx", |s| Some(s.x / s.n));
    regression!("regr_avgy", |s| Some(s.y / s.n));
    regression!("regr_sxx", |s| Some(s.xx));
    regression!("regr_syy", |s| Some(s.yy));
    regression!("regr_sxy", |s| Some(s.xy));
    regression!("regr_slope", |s| (s.xx != 0.0).then(|| s.xy / s.xx));
    regression!("regr_intercept", |s| (s.xx != 0.0).then(|| (s.y - s.x * s.xy / s.xx) / s.n));
    regression!("regr_r2", |s| (s.xx != 0.0).then(|| if s.yy == 0.0 { 1.0 } else { s.xy * s.xy / (s.xx * s.yy) }));
    regression!("covar_pop", |s| Some(s.xy / s.n));
    regression!("covar_samp", |s| (s.n > 1.0).then(|| s.xy / (s.n - 1.0)));
    regression!("corr", |s| (s.xx != 0.0 && s.yy != 0.0).then(|| s.xy / (s.xx * s.yy).sqrt()));
}

/// The degrees of freedom that are lost.
const SAMPLE: i64 = 1;
const POPULATION: i64 = 0;

#[derive(Clone, Copy, PartialEq)]
enum Measure {
    Variance,
    Deviation,
}

/// An infinity is an error unless one of the operands was infinite too.
pub(super) fn unless_overflow(result: f64, operands: &[f64]) -> Result<f64> {
    if result.is_infinite() && !operands.iter().any(|operand| operand.is_infinite()) {
        bail!(NumericValueOutOfRange, "value out of range: overflow");
    }
    Ok(result)
}

fn exact_spread(group: &Group<'_>, lost: i64, measure: Measure) -> Result<Value<'static>> {
    let n = count(group);
    if n <= lost {
        return Ok(Value::Null);
    }
    let squares = group.iter().map(|row| match row.values[0] {
        Value::Int(int) => BigDecimal::from(i128::from(int).pow(2)),
        _ => square(row.numeric(0)),
    });
    let numerator = times(&squares.sum(), n) - square(&exact_sum(group));
    let denominator = times(&n.into(), n - lost);
    if numerator.is_zero() {
        return Ok(BigDecimal::zero().into());
    }
    let variance = numeric::divide(&numerator, &denominator);
    if measure == Measure::Variance {
        return variance.map(Value::from);
    }
    // A variance that is too large or too small for a numeric may have a root that is not.
    let variance =
        variance.or_else(|_| numeric::truncated_quotient(&numerator, &denominator, 3 * i64::from(Digits::MAX)))?;
    // PostgreSQL gives the root the scale of the variance.
    let scale = variance.fractional_digit_count();
    let root = variance.with_scale(2 * (scale + 1)).into_bigint_and_scale().0.sqrt();
    Ok(numeric::fit_free(numeric::round(&BigDecimal::new(root, scale + 1), scale))?.into())
}

/// The scales of these products are exact, which those of `BigDecimal`'s operators are not when a factor is 1.
fn square(value: &BigDecimal) -> BigDecimal {
    let (unscaled, scale) = value.as_bigint_and_scale();
    BigDecimal::new(unscaled.pow(2), 2 * scale)
}

fn times(value: &BigDecimal, factor: i64) -> BigDecimal {
    let (unscaled, scale) = value.as_bigint_and_scale();
    BigDecimal::new(unscaled.as_ref() * factor, scale)
}

fn float_spread(group: &Group<'_>, lost: i64, measure: Measure) -> Result<Value<'static>> {
    if count(group) <= lost {
        return Ok(Value::Null);
    }
    let variance = moments(group)?.1 / (count(group) - lost) as f64;
    Ok(if measure == Measure::Variance { variance } else { variance.sqrt() }.into())
}

/// The sum, and the sum of squared deviations by the method of Youngs and Cramer, which does not cancel.
fn moments(group: &Group<'_>) -> Result<(f64, f64)> {
    let (mut n, mut sum, mut squares) = (0.0, 0.0, 0.0);
    for x in group.iter().map(|row| row.float(0)) {
        n += 1.0;
        sum = unless_overflow(sum + x, &[sum, x])?;
        let deviation = x * n - sum;
        squares = accumulate(squares, n, deviation * deviation / (n * (n - 1.0)), &[sum])?;
    }
    Ok((sum, squares))
}

/// Adds the term of row `n` to a sum of products of deviations, which has no meaning once a plain sum is not finite.
fn accumulate(total: f64, n: f64, term: f64, sums: &[f64]) -> Result<f64> {
    match sums.iter().all(|sum| sum.is_finite()) {
        false => Ok(f64::NAN),
        true if n == 1.0 => Ok(0.0),
        true => unless_overflow(total + term, &[]),
    }
}

/// The count, the sums, and the sums of products of deviations.
#[derive(Default)]
struct Sums {
    n: f64,
    x: f64,
    y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}

fn regress(group: &Group<'_>, formula: fn(&Sums) -> Option<f64>) -> Result<Value<'static>> {
    let mut s = Sums::default();
    for (y, x) in group.iter().map(|row| (row.float(0), row.float(1))) {
        s.n += 1.0;
        s.x = unless_overflow(s.x + x, &[s.x, x])?;
        s.y = unless_overflow(s.y + y, &[s.y, y])?;
        let (dx, dy, weight) = (x * s.n - s.x, y * s.n - s.y, 1.0 / (s.n * (s.n - 1.0)));
        s.xx = accumulate(s.xx, s.n, dx * dx * weight, &[s.x])?;
        s.yy = accumulate(s.yy, s.n, dy * dy * weight, &[s.y])?;
        s.xy = accumulate(s.xy, s.n, dx * dy * weight, &[s.x, s.y])?;
    }
    Ok(formula(&s).filter(|_| s.n > 0.0).into())
}
