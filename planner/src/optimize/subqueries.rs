//! The shapes of subquery that become joins. Any other stays a [`Subquery`] call, which is right but runs once for
//! each distinct outer value.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, ExprSchemable, JoinType, Limit, LogicalPlan, Operator, lit};
use lakewire_values::{Env, Result, Type, Value};

use super::correlation::{bring_in, is_correlated, pull_up, sides};
use crate::bind::{native_aggregate, plan};
use crate::kernels::{Call, Fold, Subquery, SubqueryKind, called, can_fail, internal};
use crate::{IntoDataFusion, IntoSql, Source, SourceKind, columns};

/// A subquery that uses no outer value is best run once, as a constant. With `constants_too`, one that aggregates becomes a
/// join as well, so that its changes can be followed.
pub(super) fn to_joins(plan: LogicalPlan, constants_too: bool, is_large: IsLarge<'_>) -> Result<LogicalPlan> {
    Rewriter { names_given: 0, constants_too, is_large, is_shielding: false }.rewrite(plan)
}

/// Whether a plan reads so many rows that its result may not fit in memory.
pub type IsLarge<'f> = &'f dyn Fn(&LogicalPlan) -> bool;

struct Rewriter<'f> {
    names_given: usize,
    constants_too: bool,
    is_large: IsLarge<'f>,
    /// Whether the condition in hand keeps rows from one that can fail.
    is_shielding: bool,
}

pub(super) fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|expr| Ok(called::<Subquery>(expr).is_some())).unwrap_or(false)
}

/// A subquery that uses no outer value fails for all rows or for none.
fn can_fail_by_row(expr: &Expr) -> bool {
    let fails = |part: &Expr| match called::<Subquery>(part) {
        Some((subquery, _)) => !subquery.parameters.is_empty(),
        None => matches!(part, Expr::ScalarFunction(_)) && can_fail(part),
    };
    expr.exists(|part| Ok(fails(part))).unwrap_or(true)
}

impl Rewriter<'_> {
    fn name(&mut self) -> String {
        self.names_given += 1;
        format!("subquery@{}", self.names_given)
    }

    fn rewrite(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let is_shielding = std::mem::take(&mut self.is_shielding);
        let rewrite = |node| match node {
            LogicalPlan::Filter(filter) if has_subquery(&filter.predicate) => {
                self.filter(filter.input.as_ref().clone(), filter.predicate).map(Transformed::yes).external()
            }
            LogicalPlan::Projection(projection) if projection.expr.iter().any(has_subquery) => {
                let mut input = projection.input.as_ref().clone();
                let exprs = projection.expr.into_iter().map(|expr| self.expr(expr, &mut input)).collect::<Result<_>>();
                exprs.and_then(|exprs| plan::project(input, exprs)).map(Transformed::yes).external()
            }
            other => Ok(Transformed::no(other)),
        };
        let rewritten = plan.transform_up(rewrite).sql()?.data;
        self.is_shielding = is_shielding;
        Ok(rewritten)
    }

    fn filter(&mut self, input: LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
        let columns = plan::all_columns(&input);
        let (nested, plain): (Vec<_>, Vec<_>) = split_conjunction_owned(predicate).into_iter().partition(has_subquery);
        // The plain conditions stay next to the input, where they may be those of its joins.
        let mut input = plan::filter(input, plan::balanced(plain, Operator::And))?;
        let last_fallible = nested.iter().rposition(can_fail_by_row);
        for (place, condition) in nested.into_iter().enumerate() {
            // A later condition would be moved below a join, to rows that this one keeps from it.
            self.is_shielding = last_fallible.is_some_and(|last| place < last);
            let (operand, kind) = match &condition {
                Expr::Not(operand) => (operand.as_ref(), JoinType::LeftAnti),
                other => (other, JoinType::LeftSemi),
            };
            if kind == JoinType::LeftAnti
                && let Some(absent) = self.absent_from_many(operand, &input)?
            {
                input = absent;
                continue;
            }
            input = match self.membership(operand, kind)? {
                Some((right, on)) => plan::join(input, right, kind, Some(on))?,
                None => {
                    let condition = self.expr(condition, &mut input)?;
                    plan::filter(input, condition)?
                }
            };
        }
        self.is_shielding = false;
        plan::project(input, columns)
    }

    /// `value NOT IN (subquery)` as a join, which can spill.
    fn absent_from_many(&mut self, call: &Expr, input: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let Some(is_certain) = self.certainty_of_absence(call)? else { return Ok(None) };
        let Some((right, on)) = self.membership(call, JoinType::LeftSemi)? else { return Ok(None) };
        plan::join(plan::filter(input.clone(), is_certain)?, right, JoinType::LeftAnti, Some(on)).map(Some)
    }

    /// `value IN (subquery)` as a column from such a join.
    fn among_many(&mut self, call: &Expr, input: &mut LogicalPlan) -> Result<Option<Expr>> {
        // A join runs even if a CASE would have skipped the subquery for all rows.
        let has_fallible_step = |node: &LogicalPlan| Ok(node.expressions().iter().any(can_fail));
        if called::<Subquery>(call).is_none_or(|(subquery, _)| subquery.plan.exists(has_fallible_step).unwrap_or(true))
        {
            return Ok(None);
        }
        let Some(is_certain) = self.certainty_of_absence(call)? else { return Ok(None) };
        let Some((right, on)) = self.membership(call, JoinType::LeftSemi)? else { return Ok(None) };
        let branches = vec![(self.mark(input, right, on)?, lit(true)), (is_certain, lit(false))];
        Ok(Some(plan::case(None, branches, plan::null(&Type::Bool), &Type::Bool)))
    }

    /// For an IN over many rows that may become a join: whether a value that the join does not find is surely absent.
    /// What NULLs do to that takes two more runs of the subquery.
    fn certainty_of_absence(&self, call: &Expr) -> Result<Option<Expr>> {
        let Some((subquery, [sought])) = called::<Subquery>(call) else { return Ok(None) };
        let rows = &subquery.plan;
        // The value would be computed for rows that an earlier condition keeps from it.
        let is_plain = !sought.is_volatile() && !can_fail(sought);
        let is_membership = matches!(subquery.kind, SubqueryKind::Contains(_));
        if !is_membership || self.is_shielding || !is_plain || !(self.is_large)(rows) || !is_repeatable(rows) {
            return Ok(None);
        }
        let nulls = plan::filter(rows.clone(), plan::all_columns(rows).remove(0).is_null())?;
        let has_no_nulls = sought.clone().is_not_null().and(!subquery.exists_beside(nulls));
        Ok(Some(has_no_nulls.or(!subquery.exists_beside(rows.clone()))))
    }

    /// Gives `input` a column that says whether a row has a partner.
    fn mark(&mut self, input: &mut LogicalPlan, right: LogicalPlan, on: Expr) -> Result<Expr> {
        let joined = plan::join(input.clone(), right, JoinType::LeftMark, Some(on))?;
        let (mut columns, id) = (plan::all_columns(&joined), self.name());
        let mark = columns.pop().map(|mark| mark.alias(&id));
        *input = plan::project(joined, columns.into_iter().chain(mark).collect())?;
        Ok(plan::column(&id))
    }

    /// The right side and the condition of a join that tests EXISTS or IN.
    fn membership(&mut self, call: &Expr, kind: JoinType) -> Result<Option<(LogicalPlan, Expr)>> {
        let Some((subquery, args)) = called::<Subquery>(call).filter(|(subquery, _)| !subquery.is_volatile()) else {
            return Ok(None);
        };
        let sought = &args[subquery.parameters.len()..];
        let suits = match (&subquery.kind, kind) {
            (SubqueryKind::Contains(_), JoinType::LeftSemi) => !sought.iter().any(Expr::is_volatile),
            (SubqueryKind::Exists, _) | (SubqueryKind::Contains(_), JoinType::LeftAnti) => {
                !subquery.parameters.is_empty()
            }
            _ => false,
        };
        let Some((inner, mut conditions)) = (if suits { pull_up(&subquery.plan)? } else { None }) else {
            return Ok(None);
        };
        // New names keep its columns apart from those of the outer query, which may read the same common table.
        let renamed: Vec<(Expr, String)> =
            plan::all_columns(&inner).into_iter().map(|column| (column, self.name())).collect();
        let rename = |expr: Expr| match renamed.iter().find(|(old, _)| *old == expr) {
            Some((_, new)) => Ok(Transformed::yes(plan::column(new))),
            None => Ok(Transformed::no(expr)),
        };
        for condition in &mut conditions {
            *condition = bring_in(condition.clone().transform_up(rename).sql()?.data, subquery, args)?;
        }
        for (sought, (_, found)) in sought.iter().zip(&renamed) {
            let equal = sought.clone().eq(plan::column(found));
            // NOT IN is true only if no row might be equal.
            conditions.push(if kind == JoinType::LeftAnti { equal.is_not_false() } else { equal });
        }
        let right =
            plan::project(self.rewrite(inner)?, renamed.iter().map(|(old, new)| old.clone().alias(new)).collect())?;
        // DataFusion's mark join needs a column of the right side, and a condition that uses none lets it prune them all.
        let uses_right = |condition: &Expr| {
            renamed.iter().any(|(_, id)| condition.column_refs().iter().any(|column| column.name == *id))
        };
        if kind == JoinType::LeftMark && !conditions.iter().any(uses_right) {
            return Ok(None);
        }
        Ok(Some((right, plan::balanced(conditions, Operator::And))))
    }

    /// Joins to `input` whatever lets a subquery in the expression become a column.
    fn expr(&mut self, expr: Expr, input: &mut LogicalPlan) -> Result<Expr> {
        let skip_guarded = |expr: Expr| {
            let next =
                if guards_fallible_subquery(&expr) { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue };
            Ok(Transformed::new(expr, false, next))
        };
        let replace =
            |expr: Expr| Ok(self.as_column(&expr, input).external()?.map_or(Transformed::no(expr), Transformed::yes));
        Ok(expr.transform_down_up(skip_guarded, replace).sql()?.data)
    }

    fn as_column(&mut self, call: &Expr, input: &mut LogicalPlan) -> Result<Option<Expr>> {
        match called::<Subquery>(call) {
            Some((subquery, []))
                if self.constants_too && subquery.kind == SubqueryKind::Scalar && is_one_row(&subquery.plan) =>
            {
                let (id, value) = (self.name(), plan::all_columns(&subquery.plan).remove(0));
                let row = plan::project(self.rewrite(subquery.plan.clone())?, vec![value.alias(&id)])?;
                *input = plan::join(input.clone(), row, JoinType::Inner, None)?;
                Ok(Some(plan::column(&id)))
            }
            Some((subquery, _)) if subquery.is_volatile() => Ok(None),
            Some((subquery, _)) if subquery.parameters.is_empty() => self.among_many(call, input),
            Some((subquery, args)) if subquery.kind == SubqueryKind::Scalar => self.scalar(subquery, args, input),
            Some((subquery, _)) if subquery.kind == SubqueryKind::Exists => {
                let join = self.membership(call, JoinType::LeftMark)?;
                join.map(|(right, on)| self.mark(input, right, on)).transpose()
            }
            Some((subquery, args)) if subquery.kind == SubqueryKind::Array => self.array(subquery, args, input),
            _ => Ok(None),
        }
    }

    /// A scalar subquery that is tied by equalities: its rows are grouped by their inner sides, and joined.
    fn scalar(&mut self, subquery: &Subquery, args: &[Expr], input: &mut LogicalPlan) -> Result<Option<Expr>> {
        let (value, mut below) = below_projections(plan::all_columns(&subquery.plan).remove(0), &subquery.plan)?;
        let first_by = first_row(below);
        if let Some((rows, _)) = first_by {
            below = rows;
        }
        let (rows, calls) = match below {
            _ if first_by.is_some() => (below, None),
            LogicalPlan::Aggregate(whole) if whole.group_expr.is_empty() => {
                (whole.input.as_ref(), Some(&whole.aggr_expr))
            }
            _ => (below, None),
        };
        let Some((rows, conditions)) = pull_up(rows)? else { return Ok(None) };
        let Some(keys) = conditions.iter().map(sides).collect::<Option<Vec<_>>>() else { return Ok(None) };
        if keys.is_empty() || calls.is_some_and(|calls| calls.iter().any(is_correlated)) {
            return Ok(None);
        }
        let (count, rows) = (self.name(), self.rewrite(rows)?);
        let found = plan::column(&count).is_not_null();
        let mut aggregates = vec![native_aggregate(count_udaf(), vec![lit(1i64)], None).alias(&count)];
        let mut results = Vec::new();
        for (index, column) in plan::all_columns(below).into_iter().enumerate() {
            if !value.exists(|expr| Ok(*expr == column)).sql()? {
                continue;
            }
            let (id, call) = (self.name(), calls.map(|calls| calls[index].clone().unalias()));
            let result = match &call {
                // Over no rows, an aggregate such as count is not NULL.
                Some(Expr::AggregateFunction(call)) => {
                    let empty = call.func.default_value(&column.get_type(below.schema()).sql()?).sql()?;
                    datafusion::logical_expr::when(found.clone(), plan::column(&id)).otherwise(lit(empty)).sql()?
                }
                _ => plan::column(&id),
            };
            aggregates.push(
                call.unwrap_or_else(|| {
                    first_value(column.clone(), first_by.map(|(_, keys)| keys.to_vec()).unwrap_or_default())
                })
                .alias(id),
            );
            results.push((column, result));
        }
        self.join_groups(input, (subquery, args), rows, keys, aggregates)?;

        let value = bring_in(substitute(value, &results)?, subquery, args)?;
        if calls.is_some() {
            return Ok(Some(value));
        }
        let is_single = Call::new(internal("is_single"), vec![Type::Int8], Type::Bool, Env::default());
        let is_single = if first_by.is_some() { found } else { is_single.on(vec![plan::column(&count)]) };
        Ok(Some(plan::case(None, vec![(is_single, value)], plan::null(&subquery.result), &subquery.result)))
    }

    /// `ARRAY(subquery)` that is tied by equalities and has no order of its own.
    fn array(&mut self, subquery: &Subquery, args: &[Expr], input: &mut LogicalPlan) -> Result<Option<Expr>> {
        let (value, below) = below_projections(plan::all_columns(&subquery.plan).remove(0), &subquery.plan)?;
        // The value is computed for rows that no outer row asks for. The catalog has none that are unfit.
        let is_safe = !can_fail(&value) || reads_only_the_catalog(below);
        let element = subquery.result.element().filter(|element| element.element().is_none());
        let Some(element) = element.filter(|_| is_safe && !is_correlated(&value)) else { return Ok(None) };
        let Some((rows, conditions)) = pull_up(below)? else { return Ok(None) };
        let keys = conditions.iter().map(sides).collect::<Option<Vec<_>>>();
        let Some(keys) = keys.filter(|keys| !keys.is_empty() && !self.constants_too) else { return Ok(None) };

        let (id, rows) = (self.name(), self.rewrite(rows)?);
        let gather = Fold::named("array_agg", element.clone(), subquery.result.clone())?.into_udaf();
        self.join_groups(
            input,
            (subquery, args),
            rows,
            keys,
            vec![native_aggregate(gather, vec![value], None).alias(&id)],
        )?;
        let empty = lit(columns::scalar(Value::Array(Vec::new()), &subquery.result)?);
        Ok(Some(plan::case(None, vec![(plan::column(&id).is_null(), empty)], plan::column(&id), &subquery.result)))
    }

    /// Groups a subquery's rows by the inner sides of the keys, and joins the groups to `input` by the outer ones.
    fn join_groups(
        &mut self,
        input: &mut LogicalPlan,
        (subquery, args): (&Subquery, &[Expr]),
        rows: LogicalPlan,
        keys: Vec<(Expr, Expr)>,
        aggregates: Vec<Expr>,
    ) -> Result<()> {
        let ids: Vec<String> = keys.iter().map(|_| self.name()).collect();
        let rows = plan::extend(rows, keys.iter().zip(&ids).map(|((inner, _), id)| (inner.clone(), id.clone())))?;
        let groups = plan::aggregate(rows, ids.iter().map(|id| plan::column(id)).collect(), aggregates)?;
        let on = keys
            .into_iter()
            .zip(&ids)
            .map(|((_, outer), id)| Ok(bring_in(outer, subquery, args)?.eq(plan::column(id))));
        *input = plan::join(
            input.clone(),
            groups,
            JoinType::Left,
            Some(plan::balanced(on.collect::<Result<_>>()?, Operator::And)),
        )?;
        Ok(())
    }
}

/// The first node that is no projection, and the value in terms of its columns.
fn below_projections(mut value: Expr, mut below: &LogicalPlan) -> Result<(Expr, &LogicalPlan)> {
    while let LogicalPlan::Projection(projection) = below {
        let definitions =
            plan::all_columns(below).into_iter().zip(projection.expr.iter().map(|expr| expr.clone().unalias()));
        value = substitute(value, &definitions.collect::<Vec<_>>())?;
        below = &projection.input;
    }
    Ok((value, below))
}

fn reads_only_the_catalog(plan: &LogicalPlan) -> bool {
    let reads_more = |node: &LogicalPlan| match node {
        LogicalPlan::TableScan(scan) => {
            !matches!(scan.source.downcast_ref(), Some(Source { kind: SourceKind::System { .. }, .. }))
        }
        _ => node.inputs().is_empty(),
    };
    !plan.exists(|node| Ok(reads_more(node))).unwrap_or(true)
}

/// Whether each run of a plan gives the same rows.
fn is_repeatable(plan: &LogicalPlan) -> bool {
    let may_vary = |node: &LogicalPlan| match node {
        LogicalPlan::Limit(_) | LogicalPlan::Window(_) => true,
        LogicalPlan::TableScan(scan) => {
            !matches!(scan.source.downcast_ref(), Some(Source { kind: SourceKind::Table { .. }, .. }))
        }
        _ => node.expressions().iter().any(Expr::is_volatile),
    };
    !plan.exists(|node| Ok(may_vary(node))).unwrap_or(true)
}

fn is_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => is_one_row(&projection.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        _ => false,
    }
}

/// The input and the order of a plan that is `ORDER BY … LIMIT 1`.
fn first_row(plan: &LogicalPlan) -> Option<(&LogicalPlan, &[Sort])> {
    let LogicalPlan::Limit(limit @ Limit { skip: None, .. }) = plan else { return None };
    let is_one = called::<Call>(limit.fetch.as_deref()?)?.1 == [lit(1i64)];
    is_one.then(|| match limit.input.as_ref() {
        LogicalPlan::Sort(sort) => (sort.input.as_ref(), &sort.expr[..]),
        unsorted => (unsorted, &[][..]),
    })
}

fn substitute(expr: Expr, definitions: &[(Expr, Expr)]) -> Result<Expr> {
    let replace = |expr: Expr| match definitions.iter().find(|(column, _)| *column == expr) {
        Some((_, definition)) => Ok(Transformed::yes(definition.clone())),
        None => Ok(Transformed::no(expr)),
    };
    Ok(expr.transform_up(replace).sql()?.data)
}

/// As a join, a subquery computes on the outer values of all rows, even of those for which a CASE skips it.
fn guards_fallible_subquery(expr: &Expr) -> bool {
    let Expr::Case(case) = expr else { return false };
    let fails_on_outer =
        |part: &Expr| Ok(matches!(part, Expr::ScalarFunction(_)) && can_fail(part) && is_correlated(part));
    let in_node =
        |node: &LogicalPlan| Ok(node.expressions().iter().any(|expr| expr.exists(fails_on_outer).unwrap_or(true)));
    let in_subquery =
        |part: &Expr| called::<Subquery>(part).map_or(Ok(false), |(subquery, _)| subquery.plan.exists(in_node));
    !has_subquery(&case.when_then_expr[0].0) && expr.exists(in_subquery).unwrap_or(true)
}
