//! UNION, INTERSECT and EXCEPT.

use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::{Expr, lit, not};
use lakewire_syntax::ast::SetOperator;
use lakewire_values::{Result, Type, bail};

use super::{Open, refuse_over_stream};
use crate::bind::expr::native_aggregate;
use crate::bind::scope::{Rel, Typed};
use crate::bind::{Binder, plan};

impl Binder<'_> {
    pub(super) fn set_operation(&mut self, op: SetOperator, all: bool, left: Open, right: Open) -> Result<Rel> {
        let keyword = format!("{op:?}").to_uppercase();
        if left.items.len() != right.items.len() {
            bail!(SyntaxError, "each {keyword} query must have the same number of columns");
        }
        let streaming = left.streaming || right.streaming;
        refuse_over_stream(streaming && (op, all) != (SetOperator::Union, true), &keyword)?;
        refuse_over_stream(left.streaming != right.streaming, "UNION ALL with a table")?;

        let (mut columns, mut left_exprs, mut right_exprs) = (Vec::new(), Vec::new(), Vec::new());
        for (left, right) in left.items.into_iter().zip(right.items) {
            let (values, ty) = self.unify(&keyword, vec![left.value, right.value])?;
            let column = columns.push_mut(self.new_column(&left.name, ty));
            for (exprs, value) in [&mut left_exprs, &mut right_exprs].into_iter().zip(values) {
                exprs.push(value.expr.alias(&column.id));
            }
        }
        let is_left = self.unique_name("is_left");
        if op != SetOperator::Union {
            left_exprs.push(lit(true).alias(&is_left));
            right_exprs.push(lit(false).alias(&is_left));
        }
        let both = plan::union(vec![plan::project(left.input, left_exprs)?, plan::project(right.input, right_exprs)?])?;
        if op == SetOperator::Union {
            let plan = if all { both } else { self.distinct(both, &columns, Vec::new())? };
            let exprs = columns.iter().map(|column| column.expr()).collect();
            return Ok(Rel { plan: plan::project(plan, exprs)?, columns, streaming });
        }

        // How often a row is on each side says how often it is in the result.
        let ids = ["left", "right"].map(|side| self.unique_name(side));
        let count = |side: Expr, id: &str| native_aggregate(count_udaf(), vec![lit(1i64)], Some(side)).alias(id);
        let counts = vec![count(plan::column(&is_left), &ids[0]), count(not(plan::column(&is_left)), &ids[1])];
        let counted = self.distinct(both, &columns, counts)?;
        let [left, right] = ids.map(|id| plan::column(&id));
        let plan = match (op, all) {
            (SetOperator::Except, false) => plan::filter(counted, right.eq(lit(0i64)))?,
            (_, false) => plan::filter(counted, left.gt(lit(0i64)).and(right.gt(lit(0i64))))?,
            (_, true) => {
                let copies = match op {
                    SetOperator::Except => left - right,
                    _ => plan::case(None, vec![(left.clone().lt(right.clone()), left)], right, &Type::Int8),
                };
                let copies = self.internal_call("copies", vec![Typed::new(copies, Type::Int8)], Type::Bool.array());
                let id = self.unique_name("copy");
                plan::unnest(plan::extend(counted, [(copies.expr, id.clone())])?, &[id], false)?
            }
        };
        let exprs = columns.iter().map(|column| column.expr()).collect();
        Ok(Rel { plan: plan::project(plan, exprs)?, columns, streaming })
    }
}
