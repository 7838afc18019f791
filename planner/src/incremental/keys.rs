//! The keys that rows are looked up by, and the bounds by which they let a scan skip files and pages.

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat, sort};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, HashSet, ScalarValue};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator, lit};
use lakewire_values::Result;

use super::periods::period_of;
use super::rows;
use crate::IntoSql;
use crate::bind::plan;

/// More would skip more pages, and each costs a comparison for every page.
const MAX_RANGES: usize = 8;
/// More keys than this seldom leave many pages to skip.
const FEW_KEYS: usize = 32;

/// An expression, and the value that it is to have in each row that is sought. NULL matches NULL.
#[derive(Clone)]
pub(super) struct Key {
    pub expr: Expr,
    pub values: ArrayRef,
    /// Makes it a mere hint for scans: the expression is a time, at most this many microseconds after a value.
    pub reach: Option<i64>,
}

/// Without any, every row matches.
#[derive(Clone)]
pub(super) struct Keys(pub Vec<Key>);

impl Keys {
    /// Each of `values` has a column for each expression.
    pub fn new(exprs: &[Expr], values: &[Vec<ArrayRef>]) -> Result<Self> {
        let key = |(index, expr): (usize, &Expr)| {
            let values = concat(&Vec::from_iter(values.iter().map(|part| part[index].as_ref()))).sql()?;
            Ok(Key { expr: expr.clone(), values, reach: None })
        };
        exprs.iter().enumerate().map(key).collect::<Result<_>>().map(Self)
    }

    fn exact(&self) -> impl Iterator<Item = &Key> + Clone {
        self.0.iter().filter(|key| key.reach.is_none())
    }

    /// Whether a row that matches `part` of them matches all.
    pub fn are_all_in(&self, part: &Self) -> bool {
        self.exact().count() == part.exact().count()
    }

    pub fn are_few(&self) -> Result<bool> {
        let columns = Vec::from_iter(self.0.iter().map(|key| key.values.clone()));
        let (encoded, mut seen) = (rows::converter(&columns)?.convert_columns(&columns).sql()?, HashSet::new());
        Ok(encoded.iter().all(|key| !seen.insert(key) || seen.len() <= FEW_KEYS))
    }

    /// A key that is not kept may leave a hint that is.
    pub fn only(&self, is_kept: impl Fn(&Key) -> bool) -> Self {
        let kept = |key: &Key| if is_kept(key) { Some(key.clone()) } else { period_of(key).filter(&is_kept) };
        Self(self.0.iter().filter_map(kept).collect())
    }

    /// Over the input of a node whose columns have these definitions.
    pub fn through(&self, schema: &DFSchema, definitions: &[Expr]) -> Result<Self> {
        let define = |expr| match &expr {
            Expr::Column(column) => {
                Ok(Transformed::yes(definitions[schema.index_of_column(column)?].clone().unalias()))
            }
            _ => Ok(Transformed::no(expr)),
        };
        let key = |key: &Key| Ok(Key { expr: key.expr.clone().transform_up(define).sql()?.data, ..key.clone() });
        self.0.iter().map(key).collect::<Result<_>>().map(Self)
    }

    pub fn filter(&self, input: LogicalPlan) -> Result<LogicalPlan> {
        let named = self.exact().enumerate().map(|(index, key)| (format!("sought@{index}"), key));
        let fields =
            Vec::from_iter(named.clone().map(|(name, key)| Field::new(name, key.values.data_type().clone(), true)));
        if fields.is_empty() {
            return Ok(input);
        }
        let schema = DFSchema::try_from(Schema::new(fields)).sql()?;
        let values = RecordBatch::try_new(schema.inner().clone(), self.exact().map(|key| key.values.clone()).collect());
        let on = named.map(|(name, key)| (plan::column(&name), key.expr.clone())).collect();
        plan::join_on_keys(rows::leaf(&schema, &values.sql()?)?, input, JoinType::RightSemi, on)
    }

    pub fn bounds(&self) -> Result<Vec<Expr>> {
        let keys = self.0.iter().map(|key| period_of(key).unwrap_or_else(|| key.clone()));
        keys.filter_map(|key| key.bounds().transpose()).collect()
    }
}

/// A condition that holds wherever `expr` has one of these values, and by which statistics can rule rows out.
pub fn bounds(expr: Expr, values: &ArrayRef) -> Result<Option<Expr>> {
    Key { expr, values: values.clone(), reach: None }.bounds()
}

impl Key {
    fn bounds(&self) -> Result<Option<Expr>> {
        let Self { expr, values, reach } = self;
        let is_plain = matches!(if let Expr::Cast(cast) = expr { &cast.expr } else { expr }, Expr::Column(_));
        let is_ordered = |ty: &DataType| {
            ty.is_integer()
                || ty.is_decimal()
                || matches!(ty, DataType::Date32 | DataType::Timestamp(..) | DataType::Utf8View)
        };
        if !is_plain || !is_ordered(values.data_type()) {
            return Ok(None);
        }
        // NULLs come first.
        let (sorted, nulls) = (sort(values, None).sql()?, values.null_count());
        let (value, step) =
            (|at| ScalarValue::try_from_array(&sorted, at).sql(), (sorted.len() - nulls).div_ceil(MAX_RANGES));
        let mut ranges: Vec<(ScalarValue, ScalarValue)> = Vec::new();
        for start in (nulls..sorted.len()).step_by(step.max(1)) {
            let (low, mut high) = (value(start)?, value((start + step).min(sorted.len()) - 1)?);
            if let (ScalarValue::TimestampMicrosecond(Some(time), _), Some(reach)) = (&mut high, reach) {
                *time = time.saturating_add(*reach);
            }
            match ranges.last_mut() {
                Some((_, end)) if *end >= low => *end = high,
                _ => ranges.push((low, high)),
            }
        }
        let within = |(low, high)| expr.clone().gt_eq(lit(low)).and(expr.clone().lt_eq(lit(high)));
        let cases = ranges.into_iter().map(within).chain((nulls > 0).then(|| expr.clone().is_null()));
        Ok(Some(plan::balanced(cases.collect(), Operator::Or)))
    }
}
