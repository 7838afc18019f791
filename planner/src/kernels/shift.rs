//! `lag` and `lead` by an offset that differs from row to row, which DataFusion's own do not take.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{Field, FieldRef, Int32Type};
use datafusion::common::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl};

use super::any_signature;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shift {
    forward: bool,
    signature: Signature,
}

impl Shift {
    pub fn udwf(forward: bool) -> Arc<WindowUDF> {
        Arc::new(WindowUDF::new_from_impl(Self { forward, signature: any_signature(Volatility::Immutable) }))
    }
}

impl WindowUDFImpl for Shift {
    fn name(&self) -> &str {
        if self.forward { "lead_by" } else { "lag_by" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(args.name(), args.input_fields()[0].data_type().clone(), true)))
    }
}

impl PartitionEvaluator for Shift {
    fn evaluate_all(&mut self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let direction = if self.forward { 1 } else { -1 };
        let source = |(row, offset): (i64, Option<i32>)| {
            u64::try_from(row + direction * i64::from(offset?)).ok().filter(|row| *row < rows as u64)
        };
        let sources: UInt64Array = (0..).zip(args[1].as_primitive::<Int32Type>()).map(source).collect();
        Ok(take(&args[0], &sources, None)?)
    }
}
