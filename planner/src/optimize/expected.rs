//! Telling the physical planner how large each side of a join is, so that it builds on the smaller.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchemaRef, Result as DfResult};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use lakewire_values::Result;

use super::estimate::{Estimate, Facts, going_up};
use crate::IntoSql;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Expected {
    input: LogicalPlan,
    pub rows: usize,
}

pub fn with_expected_rows(plan: LogicalPlan, facts: Facts<'_>) -> Result<LogicalPlan> {
    let mark = |node: LogicalPlan, inputs: &[Estimate]| {
        if !matches!(node, LogicalPlan::Join(_)) {
            return Ok(node);
        }
        let mut rows = inputs.iter().map(|input| input.rows as usize);
        let marked = node.map_children(|input| {
            let node = Arc::new(Expected { input, rows: rows.next().unwrap_or_default() });
            Ok(Transformed::yes(LogicalPlan::Extension(Extension { node })))
        });
        Ok(marked?.data)
    };
    Ok(going_up(plan, facts, &mark).sql()?.0)
}

impl PartialOrd for Expected {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Expected {
    fn name(&self) -> &str {
        "Expected"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        Ok(Self { input: inputs.swap_remove(0), rows: self.rows })
    }
}
