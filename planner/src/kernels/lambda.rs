//! Applies an expression to the elements of arrays, for all the rows of a batch at once.

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::create_physical_expr;
use lakewire_values::{Result, Type, Value};

use super::any_signature;
use crate::{IntoDataFusion, IntoSql, columns};

/// Its arguments are one for each parameter, and then the values that the body takes from the row. The body knows each as
/// the column named by its place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lambda {
    pub body: Expr,
    name: String,
    parameters: Vec<Type>,
    /// Whether the first argument is no array but a value, which each result replaces. Otherwise they make an array.
    accumulates: bool,
    result: Type,
    signature: Signature,
}

impl Lambda {
    pub fn new(body: Expr, parameters: Vec<Type>, accumulates: bool, result: Type) -> Self {
        let calls = |wanted| {
            let is_wanted = |expr: &Expr| {
                Ok(matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility == wanted))
            };
            body.exists(is_wanted).unwrap_or(true)
        };
        let volatility = [Volatility::Volatile, Volatility::Stable].into_iter().find(|wanted| calls(*wanted));
        let signature = any_signature(volatility.unwrap_or(Volatility::Immutable));
        Self { name: format!("lambda[{body}]"), body, parameters, accumulates, result, signature }
    }

    pub fn on(self, args: Vec<Expr>) -> Expr {
        ScalarUDF::new_from_impl(self).call(args)
    }

    fn evaluate(&self, args: &[ArrayRef], count: usize) -> Result<ArrayRef> {
        let (own, captured) = args.split_at(self.parameters.len());
        let elements_of = |list: &ArrayRef, row| match columns::value(list, row).into_owned() {
            Value::Array(elements) => Some(elements),
            _ => None,
        };
        let lists = |row| own[usize::from(self.accumulates)..].iter().map(|list| elements_of(list, row)).collect();
        let rows: Vec<Option<Vec<Vec<Value>>>> = (0..count).map(lists).collect();
        let length = |row: usize| rows[row].iter().flatten().map(Vec::len).max().unwrap_or(0);
        let elements = |row: usize, place: usize| {
            rows[row].iter().flatten().map(move |list| list.get(place).cloned().unwrap_or_default())
        };
        let mut results: Vec<Value> = Vec::new();
        if self.accumulates {
            results.extend((0..count).map(|row| rows[row].as_ref().map(|_| columns::value(&own[0], row)).into()));
            for place in 0..(0..count).map(length).max().unwrap_or(0) {
                let going: Vec<usize> = (0..count).filter(|row| place < length(*row)).collect();
                let input =
                    |row: &usize| (*row, [results[*row].clone()].into_iter().chain(elements(*row, place)).collect());
                let next = self.apply(going.iter().map(input).collect(), captured)?;
                going.iter().zip(next).for_each(|(row, value)| results[*row] = value);
            }
        } else {
            let places = (0..count).flat_map(|row| (0..length(row)).map(move |place| (row, place)));
            let inputs = places.map(|(row, place)| (row, elements(row, place).collect())).collect();
            let mut all = self.apply(inputs, captured)?.into_iter();
            let gathered =
                |row: usize| rows[row].as_ref().map(|_| Value::Array(all.by_ref().take(length(row)).collect())).into();
            results.extend((0..count).map(gathered));
        }
        columns::array(results, &self.result)
    }

    /// Each input is a row of the batch, and a value for each parameter.
    fn apply(&self, mut inputs: Vec<(usize, Vec<Value<'_>>)>, captured: &[ArrayRef]) -> Result<Vec<Value<'static>>> {
        if inputs.is_empty() {
            return Ok(Vec::new());
        }
        let mut arrays = Vec::new();
        for (index, ty) in self.parameters.iter().enumerate() {
            arrays.push(columns::array(
                inputs.iter_mut().map(|(_, values)| std::mem::take(&mut values[index])).collect(),
                ty,
            )?);
        }
        let rows = UInt32Array::from_iter_values(inputs.iter().map(|(row, _)| *row as u32));
        for column in captured {
            arrays.push(take(column, &rows, None).sql()?);
        }
        let named = arrays.into_iter().enumerate().map(|(place, array)| (place.to_string(), array, true));
        let batch = RecordBatch::try_from_iter_with_nullable(named).sql()?;
        let schema = DFSchema::try_from(batch.schema()).sql()?;
        let body = create_physical_expr(&self.body, &schema, &ExecutionProps::new(), &Default::default()).sql()?;
        let results = body.evaluate(&batch).and_then(|results| results.into_array(inputs.len())).sql()?;
        Ok((0..inputs.len()).map(|index| columns::value(&results, index).into_owned()).collect())
    }
}

impl ScalarUDFImpl for Lambda {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(columns::arrow_type(&self.result))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let args = call.args.iter().map(|arg| arg.to_array(call.number_rows)).collect::<Result<Vec<_>, _>>()?;
        self.evaluate(&args, call.number_rows).map(ColumnarValue::Array).external()
    }
}
