//! Runs any aggregate of the signature table, by keeping a group's rows until its result is asked for.

use std::cmp::Ordering;
use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::{DataType, Field as ArrowField, FieldRef};
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use lakewire_values::compare::{compare, write_key};
use lakewire_values::functions::{Body, Function, Group};
use lakewire_values::{Env, Error, Field, Result, Type, Value};
use serde::{Deserialize, Serialize};

use super::{FunctionRef, any_signature};
use crate::{IntoDataFusion, columns};

type Row = Vec<Value<'static>>;

/// Its arguments are the aggregate's, followed by one for each key of its ORDER BY.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fold {
    pub function: FunctionRef,
    pub arg_types: Vec<Type>,
    pub order: Vec<FoldKey>,
    pub distinct: bool,
    /// Whether all the values of a group are the same, so that any will do for good.
    pub is_representative: bool,
    pub result: Type,
    pub env: Env,
    /// The name that a worker knows it by.
    pub label: Option<String>,
    signature: Signature,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct FoldKey {
    pub ty: Type,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Fold {
    pub fn new(function: &'static Function, arg_types: Vec<Type>, result: Type, env: Env) -> Self {
        let signature = any_signature(Volatility::Immutable);
        Self {
            function: FunctionRef(function),
            arg_types,
            order: Vec::new(),
            distinct: false,
            is_representative: false,
            result,
            env,
            label: None,
            signature,
        }
    }

    pub fn into_udaf(self) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::new_from_impl(self))
    }

    fn state_type(&self) -> Type {
        let types = self.arg_types.iter().chain(self.order.iter().map(|key| &key.ty));
        Type::Record(types.map(|ty| Field::new("", ty.clone())).collect()).array()
    }

    fn finish(&self, rows: &VecDeque<Row>) -> Result<ScalarValue> {
        let (Body::Aggregate(body) | Body::OrderedSet(body)) = self.function.body else {
            return Err(Error::internal("a scalar function was called on a group"));
        };
        let arity = self.arg_types.len();
        let counts = |row: &&Row| !self.function.strict || !row[..arity].iter().any(Value::is_null);
        let mut rows: Vec<&Row> = rows.iter().filter(counts).collect();
        if self.distinct {
            // PostgreSQL finds duplicates by sorting, and the order shows in arrays and strings.
            rows.sort_by_cached_key(|row| self.key(row));
            let mut seen = HashSet::new();
            rows.retain(|row| seen.insert(self.key(row)));
        }
        rows.sort_by(|left, right| self.compare(&left[arity..], &right[arity..]));
        let rows: Vec<Row> = rows.into_iter().map(|row| row[..arity].to_vec()).collect();
        let group = Group { rows: &rows, types: &self.arg_types, result: &self.result, env: &self.env };
        columns::scalar(body(&group)?, &self.result)
    }

    fn key(&self, row: &Row) -> Vec<u8> {
        let mut key = Vec::new();
        row.iter().zip(&self.arg_types).for_each(|(value, ty)| write_key(value, ty, &mut key));
        key
    }

    fn compare(&self, left: &[Value], right: &[Value]) -> Ordering {
        let each = self.order.iter().zip(left.iter().zip(right)).map(|(key, (left, right))| {
            let reversed = if left.is_null() || right.is_null() { key.nulls_first } else { key.descending };
            let order = compare(left, right, &key.ty);
            if reversed { order.reverse() } else { order }
        });
        each.into_iter().find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

impl AggregateUDFImpl for Fold {
    fn name(&self) -> &str {
        self.label.as_deref().unwrap_or(self.function.name)
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(columns::arrow_type(&self.result))
    }

    fn accumulator(&self, _: AccumulatorArgs) -> DfResult<Box<dyn Accumulator>> {
        Ok(Box::new(Rows { fold: self.clone(), rows: VecDeque::new(), bytes: 0 }))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> DfResult<Vec<FieldRef>> {
        Ok(vec![Arc::new(ArrowField::new(
            format!("{}[rows]", args.name),
            columns::arrow_type(&self.state_type()),
            true,
        ))])
    }

    fn default_value(&self, _: &DataType) -> DfResult<ScalarValue> {
        self.finish(&VecDeque::new()).external()
    }
}

#[derive(Debug)]
struct Rows {
    fold: Fold,
    rows: VecDeque<Row>,
    bytes: usize,
}

impl Rows {
    fn push(&mut self, row: Row) {
        self.bytes += row_size(&row);
        self.rows.push_back(row);
    }
}

fn row_size(row: &[Value]) -> usize {
    let heap = |value: &Value| match value {
        Value::Text(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Array(values) | Value::Row(values) => row_size(values),
        _ => 0,
    };
    size_of_val(row) + row.iter().map(heap).sum::<usize>()
}

impl Accumulator for Rows {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> DfResult<()> {
        for row in 0..columns[0].len() {
            self.push(columns.iter().map(|column| columns::value(column, row).into_owned()).collect());
        }
        Ok(())
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> DfResult<()> {
        self.bytes -= self.rows.drain(..columns[0].len()).map(|row| row_size(&row)).sum::<usize>();
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> DfResult<Vec<ScalarValue>> {
        self.bytes = 0;
        let rows = Value::Array(self.rows.drain(..).map(Value::Row).collect());
        Ok(vec![columns::scalar(rows, &self.fold.state_type()).external()?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DfResult<()> {
        for index in 0..states[0].len() {
            let Value::Array(rows) = columns::value(&states[0], index).into_owned() else { continue };
            for row in rows {
                if let Value::Row(row) = row {
                    self.push(row);
                }
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> DfResult<ScalarValue> {
        self.fold.finish(&self.rows).external()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.rows.capacity() * size_of::<Row>() + self.bytes
    }
}
