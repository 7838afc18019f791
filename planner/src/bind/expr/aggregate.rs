//! Aggregate calls, in a group or over a window.
//!
//! The commonest are recast in terms of DataFusion's `count`, `sum`, `min` and `max`, over types in which those
//! cannot wrap or misorder. The rest run as a [`Fold`].

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::{AggregateFunction, Case};
use datafusion::logical_expr::{AggregateUDF, Expr, cast, lit};
use lakewire_syntax::ast::{self, OrderItem};
use lakewire_values::cast::Context;
use lakewire_values::functions::Body;
use lakewire_values::{Digits, Error, Result, SqlState, Type, Value, bail, error};

use super::call::Applied;
use super::coerce::{digits_of, literal};
use super::databricks::{spark_aggregate_name, spark_aggregate_type};
use super::window::Over;
use crate::bind::scope::{Clause, Typed};
use crate::bind::{Binder, plan};
use crate::columns::{FREE_NUMERIC, arrow_type};
use crate::kernels::{Fold, FoldKey, can_fail};

/// Digits of headroom that keep a sum of any practical number of rows from wrapping.
const SUM_HEADROOM: u8 = 12;

pub(crate) fn native_aggregate(function: Arc<AggregateUDF>, args: Vec<Expr>, filter: Option<Expr>) -> Expr {
    Expr::AggregateFunction(AggregateFunction::new_udf(function, args, false, filter.map(Box::new), Vec::new(), None))
}

/// Whether equal values are the same in every way, as `1 month` and `30 days` are not.
fn has_one_form(ty: &Type) -> bool {
    match ty {
        Type::Array(element) => has_one_form(element),
        Type::Struct(fields) | Type::Record(fields) => fields.iter().all(|field| has_one_form(&field.ty)),
        Type::Interval | Type::Jsonb | Type::Float4 | Type::Float8 | Type::Bpchar(None) | Type::Map(..) => false,
        _ => true,
    }
}

/// Takes a window's FILTER into its arguments, where the engine's own operator can see it.
fn filtered(function: &AggregateUDF, mut args: Vec<Expr>, filter: Expr) -> Vec<Expr> {
    if function.inner().downcast_ref::<Fold>().is_some() {
        args.push(filter);
        return args;
    }
    // DataFusion's own aggregates pass over NULLs.
    let or_null = |arg| Expr::Case(Case::new(None, vec![(Box::new(filter.clone()), Box::new(arg))], None));
    args.into_iter().map(or_null).collect()
}

/// The clauses of a call, which apply to each part that it is recast into.
struct Site {
    distinct: bool,
    filter: Option<Expr>,
    over: Option<Over>,
}

impl Binder<'_> {
    pub(super) fn expect_aggregates_allowed(&mut self, what: &str) -> Result<()> {
        match self.frame().clause {
            Clause::Select | Clause::Conditional | Clause::Having | Clause::Qualify | Clause::WindowArgument => Ok(()),
            Clause::AggregateArgument => bail!(GroupingError, "aggregate function calls cannot be nested"),
            clause => Err(clause.refuses(what, SqlState::GroupingError)),
        }
    }

    pub(super) fn aggregate_call(&mut self, name: &str, call: &ast::Call) -> Result<Typed> {
        let ast::Call { name: _, args: _, star, distinct, order_by, within_group, filter, ignore_nulls, over } = call;
        let over = over.as_ref().map(|over| self.over(over)).transpose()?;
        match over {
            Some(_) if *distinct || !order_by.is_empty() || !within_group.is_empty() => {
                return Err(Error::unsupported("DISTINCT, ORDER BY or WITHIN GROUP in a window function's call"));
            }
            _ => {}
        }
        let clause = if over.is_some() { Clause::WindowArgument } else { Clause::AggregateArgument };
        let (mut args, mut filter, mut order) = self.in_clause(clause, |binder| {
            let filter = filter.as_ref().map(|filter| binder.condition(filter, "FILTER")).transpose()?;
            let order =
                order_by.iter().chain(within_group).map(|item| binder.fold_key(item)).collect::<Result<Vec<_>>>()?;
            Ok((binder.arguments(name, call)?, filter, order))
        })?;
        if over.is_none() {
            let inputs = args.iter().chain(order.iter().map(|(key, _)| key)).map(|input| &input.expr).chain(&filter);
            if let Some(level) = self.outer_level(inputs) {
                return self.in_outer_query(level, |binder| binder.aggregate_call(name, call));
            }
            self.expect_aggregates_allowed("aggregate functions")?;
        }
        // DataFusion computes the arguments for all rows, and only then applies the filter.
        if let Some(filter) = filter.as_ref().filter(|filter| !filter.is_volatile()) {
            let inputs = args.iter_mut().chain(order.iter_mut().map(|(key, _)| key));
            for input in inputs.filter(|input| can_fail(&input.expr) && input.expr.any_column_refs()) {
                let branch = (filter.clone(), input.expr.clone());
                input.expr = plan::case(None, vec![branch], plan::null(&input.ty), &input.ty);
            }
        }
        let ignore_nulls = *ignore_nulls || self.is_databricks() && self.spark_aggregate_arguments(name, &mut args)?;
        if ignore_nulls && let Some(first) = args.first() {
            filter = Some(filter.into_iter().fold(first.expr.clone().is_not_null(), Expr::and));
        }
        if *distinct && order.iter().any(|(key, _)| args.iter().all(|arg| arg.expr != key.expr)) {
            bail!(
                InvalidColumnReference,
                "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list"
            );
        }
        if *distinct {
            args.iter().try_for_each(|arg| self.sort_key(arg.clone()).map(drop))?;
        }
        let site = Site { distinct: *distinct, filter, over };
        if name == "count" && within_group.is_empty() {
            return self.count(args, *star, &site);
        }
        args.extend(order.iter().take(within_group.len()).map(|(key, _)| key.clone()));
        if let ("min" | "max", [arg]) = (name, &mut args[..]) {
            match arg.ty {
                Type::Bool if self.is_databricks() => {}
                Type::Bool | Type::Bytea | Type::Uuid | Type::Json | Type::Jsonb | Type::Record(_) => {
                    bail!(UndefinedFunction, "function {name}({}) does not exist", arg.ty)
                }
                Type::Varchar(_) | Type::Name | Type::Char => {
                    *arg = self.cast(arg.clone(), &Type::Text, Context::Assignment)?
                }
                _ => {}
            }
        }
        let name = if self.is_databricks() { spark_aggregate_name(name, &args) } else { name };
        let mut applied = self.resolve_call(name, args)?;
        let spark_type = spark_aggregate_type(&applied).filter(|_| self.is_databricks());
        if name == "avg" && !site.distinct {
            applied.result = spark_type.clone().unwrap_or(applied.result);
        }
        match (matches!(applied.function.body, Body::OrderedSet(_)), within_group.is_empty()) {
            (true, true) => bail!(WrongObjectType, "WITHIN GROUP is required for ordered-set aggregate {name}"),
            (false, false) => {
                bail!(WrongObjectType, "{name} is not an ordered-set aggregate, so it cannot have WITHIN GROUP")
            }
            _ => {}
        }
        let gathers = self.is_databricks() && matches!(name, "collect_list" | "collect_set");
        let result = match self.as_postgres(|binder| binder.recast(&applied, &site))? {
            Some(recast) => recast,
            None => self.fold(applied, order, site),
        };
        match spark_type {
            Some(ty) => self.cast(result, &ty, Context::Assignment),
            None if gathers => self.first_not_null(vec![result.clone(), literal(Value::Array(Vec::new()), result.ty)?]),
            None => Ok(result),
        }
    }

    fn fold_key(&mut self, item: &OrderItem) -> Result<(Typed, FoldKey)> {
        let key = self.expr(&item.expr).and_then(|key| self.settle(key))?;
        self.sort_key(key.clone())?;
        let (descending, nulls_first) = (item.descending, item.nulls_first.unwrap_or(item.descending));
        Ok((key.clone(), FoldKey { ty: key.ty, descending, nulls_first }))
    }

    fn part(&mut self, function: Arc<AggregateUDF>, args: Vec<Expr>, site: &Site) -> Expr {
        let name = function.name().to_owned();
        match &site.over {
            Some(over) => {
                let args = site.filter.iter().fold(args, |args, filter| filtered(&function, args, filter.clone()));
                self.lift_window(function.into(), args, over, false)
            }
            None => {
                let filter = site.filter.clone().map(Box::new);
                let call = AggregateFunction::new_udf(function, args, site.distinct, filter, Vec::new(), None);
                self.lift(&name, Expr::AggregateFunction(call), |lifted| &mut lifted.aggregates)
            }
        }
    }

    fn count(&mut self, mut args: Vec<Typed>, star: bool, site: &Site) -> Result<Typed> {
        let counted = match (args.pop(), args.is_empty()) {
            (None, _) if star => lit(1i64),
            (None, _) => bail!(WrongObjectType, "count(*) must be used to call a parameterless aggregate function"),
            // The two zeros of a float are one value, though their bits differ.
            (Some(arg), true) if site.distinct && arg.ty.is_float() => {
                self.internal_call("sort_key", vec![arg], Type::Bytea).expr
            }
            (Some(arg), true) if site.distinct => self.settle(arg).and_then(|arg| self.sort_key(arg))?,
            (Some(arg), true) => self.settle(arg)?.expr,
            (Some(_), false) => return Err(error!(UndefinedFunction, "function count takes one argument")),
        };
        Ok(Typed::new(self.part(count_udaf(), vec![counted], site), Type::Int8))
    }

    fn recast(&mut self, Applied { function, args, result }: &Applied, site: &Site) -> Result<Option<Typed>> {
        let [arg] = &args[..] else { return Ok(None) };
        let summable = arg.ty.is_integer() || matches!(arg.ty, Type::Numeric(_) | Type::Float8);
        Ok(Some(match function.name {
            "min" | "bool_and" | "every" => return self.least_or_greatest(min_udaf(), arg, result, site),
            "max" | "bool_or" => return self.least_or_greatest(max_udaf(), arg, result, site),
            _ if site.distinct || !summable => return Ok(None),
            // A sliding sum subtracts what leaves its frame, which floats do not undo exactly.
            _ if arg.ty.is_float() && site.over.as_ref().is_some_and(Over::slides) => return Ok(None),
            "sum" => self.sum(arg, site).and_then(|sum| self.cast(sum, result, Context::Assignment))?,
            "avg" => {
                let sum = self.sum(arg, site).and_then(|sum| self.coerce(sum, result))?;
                let count = Typed::new(self.part(count_udaf(), vec![arg.expr.clone()], site), Type::Int8);
                self.operator("/", vec![sum, count])?
            }
            _ => return Ok(None),
        }))
    }

    fn sum(&mut self, arg: &Typed, site: &Site) -> Result<Typed> {
        let (addend, ty) = match (&arg.ty, digits_of(&arg.ty)) {
            (Type::Int2 | Type::Int4, _) => (cast(arg.expr.clone(), DataType::Int64), Type::Int8),
            (Type::Float8, _) => (arg.expr.clone(), Type::Float8),
            (_, Some((whole, scale))) => {
                let ty = Type::Numeric(Digits::Scaled(scale));
                let narrow = whole + scale + SUM_HEADROOM <= Digits::MAX;
                let wide = DataType::Decimal256(2 * Digits::MAX, scale as i8);
                (cast(arg.expr.clone(), if narrow { arrow_type(&ty) } else { wide }), ty)
            }
            _ => {
                let bounded = DataType::Decimal256(2 * Digits::MAX - SUM_HEADROOM, Digits::MAX as i8);
                (cast(cast(arg.expr.clone(), bounded), FREE_NUMERIC), Type::NUMERIC)
            }
        };
        let mut sum = self.part(sum_udaf(), vec![addend], site);
        if site.over.as_ref().is_some_and(Over::slides) {
            // DataFusion's sliding sum is zero, not NULL, once only NULLs are left in the frame.
            let count = self.part(count_udaf(), vec![arg.expr.clone()], site);
            sum = datafusion::logical_expr::when(count.gt(lit(0i64)), sum).end().map_err(Error::internal)?;
        }
        Ok(match ty {
            Type::Numeric(_) => self.internal_call("assign", vec![Typed::new(sum, Type::NUMERIC)], ty),
            // The processor's own NaN has its sign bit set, and Arrow orders that one lowest.
            Type::Float8 => self.internal_call("unsigned_zero", vec![Typed::new(sum, Type::Float8)], ty),
            _ => Typed::new(sum, ty),
        })
    }

    fn least_or_greatest(
        &mut self,
        function: Arc<AggregateUDF>,
        arg: &Typed,
        result: &Type,
        site: &Site,
    ) -> Result<Option<Typed>> {
        let site = &Site { distinct: false, filter: site.filter.clone(), over: site.over.clone() };
        let found = match arg.ty {
            Type::Bpchar(None)
            | Type::Interval
            | Type::Jsonb
            | Type::Json
            | Type::Array(_)
            | Type::Record(_)
            | Type::Struct(_)
            | Type::Map(..) => {
                return self.sort_key(arg.clone()).map(|_| None);
            }
            // DataFusion has no settled place for NaN.
            Type::Float4 | Type::Float8 => {
                let rank = self.internal_call("float_rank", vec![arg.clone()], Type::Int8).expr;
                let rank = Typed::new(self.part(function, vec![rank], site), Type::Int8);
                self.internal_call("ranked_float", vec![rank], arg.ty.clone())
            }
            _ => Typed::new(self.part(function, vec![arg.expr.clone()], site), arg.ty.clone()),
        };
        self.adapt(found, &result.base(), Context::Assignment).map(Some)
    }

    fn fold(&mut self, Applied { function, args, result }: Applied, order: Vec<(Typed, FoldKey)>, site: Site) -> Typed {
        let (mut exprs, types): (Vec<_>, Vec<_>) = args.into_iter().map(|arg| (arg.expr, arg.ty)).unzip();
        let mut fold = Fold::new(function, types, result.clone(), self.text.env.clone());
        fold.distinct = site.distinct;
        for (key, order) in order {
            exprs.push(key.expr);
            fold.order.push(order);
        }
        Typed::new(self.part(fold.into_udaf(), exprs, &Site { distinct: false, ..site }), result)
    }

    /// Any one value of a group, all of whose values are equal.
    pub(in crate::bind) fn representative(&mut self, value: Typed) -> Result<Expr> {
        self.plain_fold("any_value", value.ty.clone(), value)
    }

    /// A group's values, as an array in any order.
    pub(in crate::bind) fn gathered(&mut self, value: Typed) -> Result<Expr> {
        self.plain_fold("array_agg", value.ty.clone().array(), value)
    }

    fn plain_fold(&mut self, name: &str, result: Type, value: Typed) -> Result<Expr> {
        let Applied { function, .. } = self.resolve_call(name, vec![value.clone()])?;
        let is_representative = name == "any_value" && has_one_form(&value.ty);
        let mut fold = Fold::new(function, vec![value.ty], result, self.text.env.clone());
        fold.is_representative = is_representative;
        Ok(native_aggregate(fold.into_udaf(), vec![value.expr], None))
    }
}
