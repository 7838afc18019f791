//! Spark's casts, and where it applies them unasked. Most of that is text taking the type that it meets.

use lakewire_values::cast::{self, Context};
use lakewire_values::functions::databricks::{cast as spark_cast, cast_differs};
use lakewire_values::functions::{Function, Param, Table};
use lakewire_values::{Result, Type, Value};

use super::{is_number, is_time};
use crate::bind::Binder;
use crate::bind::expr::call::types_of;
use crate::bind::expr::{constant, literal};
use crate::bind::scope::Typed;

/// To Spark, a quoted literal is text like any other.
pub(super) fn is_text(value: &Typed) -> bool {
    value.ty.is_string() || value.ty == Type::Unknown && matches!(constant(value), Some(Value::Text(_)))
}

/// How unwilling Spark is to pass a value of one type for a parameter of another, if it does so at all.
pub(in crate::bind::expr) fn promotion_cost(from: &Type, to: &Type) -> Option<u32> {
    let is_plain = |ty: &Type| is_number(ty) || is_time(ty) || *ty == Type::Bool;
    Some(match to {
        _ if from.base() == to.base() || *from == Type::Unknown && *to == Type::Text => 0,
        Type::Float8 | Type::Timestamptz(_) if from.is_string() || *from == Type::Unknown => 2,
        _ if *from == Type::Unknown || from.is_string() && is_plain(to) => 3,
        _ if cast::is_allowed(from, to, Context::Implicit) => 1,
        _ if is_number(from) && is_number(to) || is_time(from) && is_time(to) => 4,
        Type::Text if is_plain(from) => 5,
        _ => return None,
    })
}

/// The cost of a call of one overload, and the type that each argument is to be given.
fn fit(function: &'static Function, args: &[Typed]) -> Option<(u32, Vec<Option<&'static Type>>)> {
    if !function.defaults.get(args.len()..).map_or(function.variadic, |rest| rest.iter().all(Option::is_some)) {
        return None;
    }
    let (mut total, mut types) = (0, Vec::new());
    for (index, arg) in args.iter().enumerate() {
        types.push(match function.params.get(index).or(function.params.last())? {
            Param::Exact(ty) => {
                total += promotion_cost(&arg.ty, ty)?;
                Some(ty).filter(|ty| ty.base() != arg.ty.base())
            }
            _ => None,
        });
    }
    Some((total, types))
}

impl Binder<'_> {
    pub(in crate::bind::expr) fn spark_cast(&mut self, value: Typed, ty: &Type) -> Result<Typed> {
        self.spark_cast_or_null(value, ty, false)
    }

    pub(in crate::bind::expr) fn spark_cast_or_null(
        &mut self,
        value: Typed,
        ty: &Type,
        or_null: bool,
    ) -> Result<Typed> {
        // A length is checked only when a value is stored.
        let ty = if matches!(ty, Type::Varchar(_) | Type::Bpchar(_)) { &Type::Text } else { ty };
        let value = if is_text(&value) && cast_differs(&Type::Text, ty) { self.settle(value)? } else { value };
        if !cast_differs(&value.ty, ty) {
            return self.written_cast(value, ty, or_null);
        }
        match constant(&value).and_then(|known| spark_cast(known, &value.ty, ty, &self.text.env).ok()) {
            Some(folded) => literal(folded, ty.clone()),
            None => {
                Ok(self.internal_call(if or_null { "try_spark_cast" } else { "spark_cast" }, vec![value], ty.clone()))
            }
        }
    }

    /// Values that are to have one type. Text follows the others: an integer as `bigint`, and other numbers as `double`.
    pub(in crate::bind::expr) fn promoted(&mut self, values: Vec<Typed>) -> Result<Vec<Typed>> {
        if !self.is_databricks() || !values.iter().any(is_text) {
            return if self.is_databricks() { self.typed_empty_arrays(values) } else { Ok(values) };
        }
        let others: Vec<Typed> =
            values.iter().filter(|value| !is_text(value) && value.ty != Type::Unknown).cloned().collect();
        let wanted = match self.common_type("", &others) {
            _ if others.is_empty() => return Ok(values),
            Ok(ty) if ty.is_integer() => Type::Int8,
            Ok(ty) if is_number(&ty) => Type::Float8,
            Ok(ty) if is_time(&ty) || ty == Type::Bool => ty.base(),
            _ => return Ok(values),
        };
        // A literal that is no such value fails only if it is reached.
        let cast = |value: Typed| match is_text(&value) {
            true => self.settle(value).and_then(|value| self.spark_cast(value, &wanted)),
            false => Ok(value),
        };
        values.into_iter().map(cast).collect()
    }

    pub(in crate::bind::expr) fn promoted_pair(&mut self, pair: [Typed; 2]) -> Result<[Typed; 2]> {
        if !self.is_databricks() {
            return Ok(pair);
        }
        Ok(self.promoted(pair.to_vec())?.try_into().unwrap_or(pair))
    }

    pub(in crate::bind::expr) fn promoted_for_storage(&mut self, value: Typed, ty: &Type) -> Result<Typed> {
        let is_plain = |ty: &Type| is_number(ty) || is_time(ty) || *ty == Type::Bool;
        match ty {
            _ if is_text(&value) && is_plain(ty) || is_number(&value.ty) && ty.is_integer() => {
                self.spark_cast(value, ty)
            }
            _ if ty.is_string() && is_plain(&value.ty) => self.spark_cast(value, &Type::Text),
            _ => Ok(value),
        }
    }

    /// Casts the arguments to the overload that asks least of them, if PostgreSQL's rules find none.
    pub(in crate::bind::expr) fn promoted_arguments(
        &mut self,
        table: &'static Table,
        name: &str,
        args: Vec<Typed>,
    ) -> Result<Vec<Typed>> {
        if !self.is_databricks() || table.resolve_function(name, &types_of(&args)).is_ok() {
            return Ok(args);
        }
        self.fitted(table, name, &args).map(|fitted| fitted.unwrap_or(args))
    }

    pub(super) fn fitted(&mut self, table: &'static Table, name: &str, args: &[Typed]) -> Result<Option<Vec<Typed>>> {
        let best =
            table.overloads(name).iter().filter_map(|function| fit(function, args)).min_by_key(|(cost, _)| *cost);
        let Some((_, types)) = best else { return Ok(None) };
        let cast =
            |(arg, ty): (&Typed, Option<&Type>)| ty.map_or(Ok(arg.clone()), |ty| self.spark_cast(arg.clone(), ty));
        args.iter().zip(types).map(cast).collect::<Result<_>>().map(Some)
    }
}
