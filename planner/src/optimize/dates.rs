//! `day < date '2020-01-01' + interval '1 month'` compares timestamps. As a comparison of dates it casts nothing, and can
//! skip files.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use lakewire_values::datetime::MICROS_PER_DAY;
use lakewire_values::{Type, Value};

use crate::kernels::{Call, called};

#[derive(Debug)]
pub(super) struct CompareDates;

impl OptimizerRule for CompareDates {
    fn name(&self) -> &str {
        "compare_dates"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|expr| {
            let name = names.save(&expr);
            let rewritten =
                expr.transform_up(|expr| Ok(as_dates(&expr).map_or(Transformed::no(expr), Transformed::yes)));
            Ok(rewritten?.update_data(|expr| name.restore(expr)))
        })
    }
}

fn as_dates(expr: &Expr) -> Option<Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
    let (cast, op, moment) = match (left.as_ref(), right.as_ref()) {
        (cast, Expr::Literal(ScalarValue::TimestampMicrosecond(Some(moment), _), _)) => (cast, *op, *moment),
        (Expr::Literal(ScalarValue::TimestampMicrosecond(Some(moment), _), _), cast) => (cast, op.swap()?, *moment),
        _ => return None,
    };
    let (call, [day]) = called::<Call>(cast)? else { return None };
    if !call.is_cast() || call.arg_types != [Type::Date] || day.is_volatile() {
        return None;
    }
    // The cast never decreases, and no zone is two days from UTC.
    let near = i32::try_from(moment.div_euclid(MICROS_PER_DAY)).ok()?;
    let midnight = |day| match call.apply(&[Value::Date(day)]) {
        Ok(Value::Timestamp(midnight)) => Some((day, midnight)),
        _ => None,
    };
    let midnights = (near - 2..=near + 2).map(midnight).collect::<Option<Vec<_>>>()?;
    let first = |holds: &dyn Fn(i64) -> bool| {
        midnights.iter().find(|(_, midnight)| holds(*midnight)).map(|(day, _)| lit(ScalarValue::Date32(Some(*day))))
    };
    let (reaching, past) = (first(&|midnight| midnight >= moment)?, first(&|midnight| midnight > moment)?);
    let day = || day.clone();
    Some(match op {
        Operator::Lt => day().lt(reaching),
        Operator::LtEq => day().lt(past),
        Operator::Gt => day().gt_eq(past),
        Operator::GtEq => day().gt_eq(reaching),
        Operator::Eq => day().gt_eq(reaching).and(day().lt(past)),
        Operator::NotEq => day().lt(reaching).or(day().gt_eq(past)),
        _ => return None,
    })
}
