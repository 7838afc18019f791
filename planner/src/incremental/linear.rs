//! The change of a plan, and the rule for operators that treat each row alone: they are applied to the change.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableScanBuilder, lit};
use lakewire_catalog::{DataFile, Id};
use lakewire_values::{Error, Result};

use super::rows::{self, RowChange};
use super::stages::{is_linear, scanned_table};
use super::{Maintainer, Step, TableChange};
use crate::bind::plan;
use crate::{IntoSql, Source, SourceKind};

/// A change that is not computed yet. Each added row is among the node's new rows, and each removed one among its old
/// ones, so nothing above ever computes with a row that never was.
#[derive(Default)]
pub(super) struct Delta {
    pub added: Vec<LogicalPlan>,
    pub removed: Vec<LogicalPlan>,
}

impl Delta {
    pub fn of(change: &RowChange, schema: &DFSchema) -> Result<Self> {
        let [added, removed] =
            [&change.added, &change.removed].map(|rows| (rows.num_rows() > 0).then(|| rows::leaf(schema, rows)));
        Ok(Self {
            added: added.into_iter().collect::<Result<_>>()?,
            removed: removed.into_iter().collect::<Result<_>>()?,
        })
    }

    pub fn try_map(self, apply: impl Fn(LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        let all = |plans: Vec<LogicalPlan>| plans.into_iter().map(&apply).collect::<Result<_>>();
        Ok(Self { added: all(self.added)?, removed: all(self.removed)? })
    }

    pub fn extend(&mut self, other: Self) {
        self.added.extend(other.added);
        self.removed.extend(other.removed);
    }
}

impl Maintainer<'_> {
    pub(super) fn change(&mut self, node: &LogicalPlan) -> Step<Delta> {
        if !self.is_affected(node) {
            return Ok(Delta::default());
        }
        let mut delta = Delta::default();
        match (node, scanned_table(node)) {
            (LogicalPlan::TableScan(scan), Some(table)) => return self.table_change(scan, table),
            (LogicalPlan::Join(join), _) => return self.join_change(node, join),
            (LogicalPlan::Union(union), _) => {
                for input in &union.inputs {
                    delta.extend(self.change(input)?.try_map(|rows| renamed(rows, &union.schema))?);
                }
            }
            _ if is_linear(node) => {
                delta = self.change(node.inputs()[0])?.try_map(|input| rows::with_inputs(node, [input]))?;
            }
            _ => return Err(Error::internal("a change reached an operator that has no rule").into()),
        }
        Ok(delta)
    }

    pub(super) fn collect(&mut self, delta: Delta, schema: &DFSchema) -> Step<RowChange> {
        let mut all = |plans: Vec<LogicalPlan>| {
            let batches = plans.into_iter().map(|plan| self.evaluator.run(plan, false)).collect::<Step<Vec<_>>>()?;
            Step::Ok(rows::concatenate(&rows::schema_of(schema), &batches.concat())?)
        };
        Ok(RowChange { added: all(delta.added)?, removed: all(delta.removed)? })
    }

    /// Cancels the rows that both come and go.
    pub(super) fn netted(&mut self, delta: Delta, schema: &DFSchema) -> Step<Delta> {
        if delta.added.is_empty() || delta.removed.is_empty() {
            return Ok(delta);
        }
        Ok(Delta::of(&self.collect(delta, schema)?.net()?, schema)?)
    }

    fn table_change(&mut self, scan: &TableScan, table: Id) -> Step<Delta> {
        let schema = &scan.projected_schema;
        if let Some(change) = self.states.get(&table) {
            let read =
                |rows: &RecordBatch| scan.projection.as_ref().map_or(Ok(rows.clone()), |read| rows.project(read).sql());
            return Ok(Delta::of(&change.try_map(read)?, schema)?);
        }
        let TableChange { added, removed, mixed } = &self.tables[&table];
        let mut delta = Delta::default();
        for (plans, whole, adds) in [(&mut delta.added, added, true), (&mut delta.removed, removed, false)] {
            plans.extend((!whole.is_empty()).then(|| whole_files(scan, table, whole)));
            plans.extend((!mixed.is_empty()).then(|| change_files(scan, table, mixed, adds)).transpose()?);
        }
        self.netted(delta, schema)
    }
}

/// Without the filters that skip pages, or a row's coming might be read and its going not.
fn whole_files(scan: &TableScan, table: Id, files: &[Arc<DataFile>]) -> LogicalPlan {
    let source = Source {
        kind: SourceKind::TableFiles { table, files: files.to_vec(), then: None },
        schema: scan.source.schema(),
    };
    LogicalPlan::TableScan(TableScan { source: Arc::new(source), filters: Vec::new(), ..scan.clone() })
}

/// The rows that came, or those that went.
fn change_files(scan: &TableScan, table: Id, files: &[Arc<DataFile>], adds: bool) -> Result<LogicalPlan> {
    let (mut fields, name) = (scan.source.schema().fields().to_vec(), Source::CHANGE_COLUMNS[0]);
    let mut read = scan.projection.clone().unwrap_or_else(|| (0..fields.len()).collect());
    read.push(fields.len());
    fields.push(Arc::new(Field::new(name, DataType::Utf8View, true)));
    let kind = SourceKind::TableFiles { table, files: files.to_vec(), then: None };
    let source = Arc::new(Source { kind, schema: Arc::new(Schema::new(fields)) });
    let changes = TableScanBuilder::new(scan.table_name.clone(), source).with_projection(Some(read)).build().sql()?;
    let kinds = ["insert", "update_postimage"].map(|kind| lit(ScalarValue::Utf8View(Some(kind.into()))));
    let is_wanted = Expr::Column(Column::new(Some(scan.table_name.clone()), name)).in_list(kinds.into(), !adds);
    renamed(plan::filter(LogicalPlan::TableScan(changes), is_wanted)?, &scan.projected_schema)
}

/// The first of a plan's columns, under the names of `schema`.
pub(super) fn renamed(input: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    if input.schema().columns() == schema.columns() {
        return Ok(input);
    }
    let names = plan::all_columns(&input).into_iter().zip(schema.columns());
    plan::project(input, names.map(|(old, new)| old.alias_qualified(new.relation, new.name)).collect())
}
